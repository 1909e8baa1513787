import assert from "node:assert";
import { type Frame, readFrame, writeFrame } from "../../src/net/tunnel/frames.ts";
import { assertPlain, type Target } from "../campaign.ts";

const SAMPLES: Frame[] = [
  { kind: "request", call: 1, method: "POST", path: "/a?b=c", headers: { accept: "*/*", "a2a-version": "1.0" } },
  { kind: "reply", call: 2, status: 200, headers: { "content-type": "text/event-stream" } },
  { kind: "data", call: 3, bytes: Buffer.from("some") },
  { kind: "end", call: 2 ** 40, bytes: Buffer.alloc(0) },
  { kind: "credit", call: 5, amount: 65_536 },
  { kind: "reset", call: 6, reason: "gone", maybeSent: true },
  { kind: "leaving", call: 0 },
  { kind: "request", call: 7, method: "POST", path: "/", headers: {}, keep: "task/1" },
  { kind: "request", call: 8, method: "GET", path: "/", headers: {}, collect: "task/1" },
  { kind: "release", call: 0, key: "task/1" },
];

export const frames = (): Target => ({
  samples: SAMPLES.map(writeFrame),
  check(input) {
    const frame = readFrame(input);
    if (!frame) return false;
    if (!("bytes" in frame)) assertPlain(frame);
    assert.deepStrictEqual(readFrame(writeFrame(frame)), frame, "a frame changes when it is written again");
    return true;
  },
});
