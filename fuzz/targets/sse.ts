import assert from "node:assert";
import { readEvents } from "../../src/net/sse.ts";
import type { Target } from "../campaign.ts";

const MAX_LENGTH = 1024 * 1024;

async function dataIn(input: Buffer, size: number): Promise<string[]> {
  async function* chunks(): AsyncGenerator<Uint8Array> {
    for (let at = 0; at < input.length; at += size) yield input.subarray(at, at + size);
  }
  const found: string[] = [];
  for await (const { data } of readEvents(chunks(), MAX_LENGTH)) found.push(data);
  return found;
}

/** HTML §9.2.6, on the whole stream at once. */
function expectedIn(input: Buffer): string[] {
  const found: string[] = [];
  let data: string[] = [];
  for (const line of new TextDecoder()
    .decode(input)
    .split(/\r\n|\r|\n/)
    .slice(0, -1)) {
    if (line === "data" || line.startsWith("data:")) data.push(line.slice(5).replace(/^ /, ""));
    if (line !== "") continue;
    if (data.length > 0) found.push(data.join("\n"));
    data = [];
  }
  return found;
}

export const sse = (): Target => ({
  samples: [
    'id: 1\nevent: error\ndata: {"a":"é😀"}\n\n:\n\ndata: one\ndata:two\n\n',
    "\ufeffretry: 5\r\ndata: a\r\n\r\ndata\r\rid: 2\rdata: b\r\r",
  ],
  async check(input) {
    const expected = expectedIn(input);
    try {
      for (const size of input.length < 1_000 ? [1, 2, 7, 1_000] : [997])
        assert.deepEqual(await dataIn(input, size), expected, "the events are not those of the standard");
    } catch (error) {
      if ((error as Error).message.endsWith("lines are not of an event stream")) return false;
      throw error;
    }
    return expected.length > 0;
  },
});
