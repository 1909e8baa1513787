import fc from "fast-check";
import { expect, test } from "vitest";
import { readEvents } from "./sse.ts";

async function read(chunks, limit = 1_000) {
  const events = [];
  for await (const { data, id } of readEvents(chunks, limit)) events.push({ data, id });
  return events;
}

const text = fc.string({ unit: fc.constantFrom(..."a: é😀\u2028\ufeff") });
const event = fc.record({
  lines: fc.array(text, { minLength: 1, maxLength: 3 }),
  id: fc.option(fc.nat().map(String), { nil: undefined }),
  noise: fc.subarray([": comment", ":", "retry: 10", "retry: soon", "unknown: field", "event: message"]),
  tight: fc.boolean(),
});

function field(name, value, tight) {
  if (!tight || value.startsWith(" ")) return `${name}: ${value}`;
  return value === "" ? name : `${name}:${value}`;
}

test("every framing, split at any byte, gives the same events", async () => {
  const endings = fc.infiniteStream(fc.constantFrom("\n", "\r", "\r\n"));
  const sizes = fc.infiniteStream(fc.oneof(fc.constant(1), fc.nat(40)));
  await fc.assert(
    fc.asyncProperty(fc.array(event), endings, sizes, fc.boolean(), async (events, ending, size, mark) => {
      let wire = mark ? "\ufeff" : "";
      for (const { lines, id, noise, tight } of events) {
        const data = lines.map((line) => field("data", line, tight));
        for (const line of [...noise, ...(id ? [field("id", id, tight)] : []), ...data, ""]) {
          const end = ending.next().value;
          // CR and then LF would be one ending, not two.
          wire += line + (line === "" && end === "\n" && wire.endsWith("\r") ? "\r" : end);
        }
      }
      const [bytes, chunks] = [Buffer.from(`${wire}data: unfinished\n`), []];
      for (let at = 0; at < bytes.length; at += chunks.at(-1).length)
        chunks.push(bytes.subarray(at, at + size.next().value));
      expect(await read(chunks)).toEqual(events.map(({ lines, id }) => ({ data: lines.join("\n"), id })));
    }),
    { numRuns: 300 },
  );
});

test("an event that ends in CR is not held back for the next chunk", async () => {
  async function* body() {
    yield Buffer.from("data: one\r\r");
    throw new Error("read too far");
  }
  expect((await readEvents(body(), 100).next()).value.data).toBe("one");
});

test.each([`data: ${"a".repeat(200)}\n\n`, "a".repeat(200), "data: a\n".repeat(200)])(
  "a long event is refused (%#)",
  (wire) => expect(read([Buffer.from(wire)], 100)).rejects.toThrow("longer than 100"),
);

test("lines that are no field are ignored, but not without end", async () => {
  const after = (lines) => readEvents([Buffer.from(`${"junk\n".repeat(lines)}data: a\n\n`)], 100_000).next();
  expect((await after(1_000)).value.data).toBe("a");
  await expect(after(1_001)).rejects.toThrow("more than 1000 lines are not of an event stream");
});
