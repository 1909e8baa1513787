import { once } from "node:events";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { Call } from "./call.ts";
import { KEPT_LIMITS, readFrame, TUNNEL_LIMITS, writeFrame } from "./frames.ts";
import { Tunnel } from "./tunnel.ts";

const { windowBytes, payloadBytes, calls } = TUNNEL_LIMITS;
const request = { method: "GET", path: "/", headers: {} };

test("any bytes are read as a frame that can be written again, or as none", () => {
  const payload = fc.oneof(
    fc.uint8Array(),
    fc.json().map((json) => Buffer.from(json)),
  );
  fc.assert(
    fc.property(fc.nat(8), payload, (kind, bytes) => {
      const frame = readFrame(Buffer.from([kind, 0, 0, 0, 0, 0, 1, ...bytes]));
      expect(frame && readFrame(writeFrame(frame))).toEqual(frame);
    }),
  );
});

test.each(["", "a b", "k".repeat(129), 5])("a frame whose key for a kept reply is %j is malformed", (key) => {
  const frames = [
    { kind: "request", call: 1, ...request, keep: key },
    { kind: "request", call: 1, ...request, collect: key },
    { kind: "release", call: 0, key },
  ];
  expect(frames.map((frame) => readFrame(writeFrame(frame)))).toEqual([undefined, undefined, undefined]);
});

test("a body arrives whole, within the limits, however it is written and read", () => {
  const steps = fc.array(fc.record({ size: fc.nat(3 * windowBytes), reads: fc.boolean() }), { maxLength: 8 });
  fc.assert(
    fc.property(steps, (script) => {
      const [wire, got] = [[], []];
      const toward = (peer) => (frame) => void wire.push([peer, frame]);
      const ends = [new Call(1, "caller", toward(1), () => {}), new Call(1, "callee", toward(0), () => {})];
      let [reading, ended] = [true, false];
      const end = () => {
        ended = true;
      };
      ends[1].listener = { data: (bytes) => got.push(bytes) > 0 && reading, end };
      function carry(reads) {
        reading = reads;
        if (reads) ends[1].resume();
        for (const [peer, frame] of wire) {
          expect(frame.bytes?.length ?? 0).toBeLessThanOrEqual(payloadBytes);
          expect(ends[peer].hear(frame)).toBeUndefined();
        }
        wire.length = 0;
      }
      const written = script.map(({ size, reads }, fill) => {
        const bytes = Buffer.alloc(size, fill);
        ends[0].write(bytes);
        carry(reads);
        return bytes;
      });
      ends[0].end();
      carry(true);
      expect([ended, Buffer.concat(got).equals(Buffer.concat(written))]).toEqual([true, true]);
    }),
    { numRuns: 40 },
  );
});

async function sockets() {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  const far = new WebSocket(`ws://127.0.0.1:${server.address().port}`);
  const [[near, { socket }]] = await Promise.all([once(server, "connection"), once(far, "open")]);
  onTestFinished(() => far.terminate() ?? server.close());
  return { far, open: (serve?) => new Tunnel(near, socket, 60_000, serve && { serve }) };
}

const opening = (call) => ({ kind: "request", call, ...request });
const data = { kind: "data", call: 1, bytes: Buffer.alloc(payloadBytes) };

test.each([
  ["data beyond the window", [opening(1), data, data, data]],
  ["credit beyond the window", [opening(1), { kind: "credit", call: 1, amount: 1 }]],
  ["a data frame out of turn", [opening(1), { ...data, kind: "end" }, data]],
  ["a reply frame out of turn", [opening(1), { kind: "reply", call: 1, status: 200, headers: {} }]],
  ["a request out of turn", [opening(1), opening(1)]],
  [`more than ${calls} calls at once`, Array.from({ length: calls + 1 }, (_, at) => opening(at + 1))],
])("%s closes the tunnel", async (violation, frames) => {
  const { far, open } = await sockets();
  const tunnel = open(() => {});
  for (const frame of frames) far.send(writeFrame(frame));
  expect(await tunnel.closed).toEqual({ code: 1002, reason: `the protocol was broken: ${violation}` });
});

test("a frame that cannot be handled closes the tunnel, and not the process", async () => {
  const { far, open } = await sockets();
  const tunnel = open(() => JSON.parse(""));
  far.send(writeFrame(opening(1)));
  expect((await tunnel.closed).reason).toMatch("a frame could not be handled");
});

test("when the socket is lost, only a request that had gone whole may have been delivered", async () => {
  const { far, open } = await sockets();
  const tunnel = open();
  const outcomes = [1, windowBytes + 1].map((size) => {
    const call = tunnel.open(request);
    call.end(Buffer.alloc(size));
    return new Promise((resolve) => Object.assign(call, { listener: { fail: ({ maybeSent }) => resolve(maybeSent) } }));
  });
  while (tunnel.calls < calls) tunnel.open(request);
  expect(() => tunnel.open(request)).toThrow(`has ${calls} calls already`);
  far.terminate();
  expect(await Promise.all(outcomes)).toEqual([true, false]);
});

test("a connector is not taken to keep the reply to a request that it has turned back", async () => {
  const { far, open } = await sockets();
  const tunnel = open();
  for (const maybeSent of [false, true]) {
    const { id } = tunnel.open({ ...request, keep: `sent-${maybeSent}` });
    far.send(writeFrame({ kind: "reset", call: id, reason: "no", maybeSent }));
  }
  await expect.poll(() => tunnel.calls).toBe(0);
  expect([...tunnel.kept]).toEqual(["sent-true"]);
});

test("a connector can name only as many replies as it may keep", async () => {
  const { far, open } = await sockets();
  const tunnel = open();
  for (let at = 0; at <= KEPT_LIMITS.replies; at++) far.send(writeFrame({ kind: "kept", call: 0, key: `k${at}` }));
  far.close();
  await tunnel.closed;
  expect(tunnel.kept.size).toBe(KEPT_LIMITS.replies);
});

test("a connector that is leaving serves only the requests that collect a reply", async () => {
  const { far, open } = await sockets();
  const served = [];
  const tunnel = open(({ call }) => served.push(call));
  void tunnel.leave({ code: 1001, reason: "stopped" }, 0, () => true);
  far.send(writeFrame(opening(1)));
  far.send(writeFrame({ ...opening(2), collect: "key" }));
  await expect.poll(() => served).toEqual([2]);
});
