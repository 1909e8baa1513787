import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { linesOf, MAX_LINE_LENGTH } from "../../src/authority/audit/lines.ts";
import { consistencyRanges } from "../../src/authority/merkle.ts";
import { leafHash } from "../../src/authority/merkle-sha256.ts";
import { append } from "../../src/hub/platform/journal/append.ts";
import { signStatement } from "../../src/hub/platform/journal/checkpoint.ts";
import { lastSealed, seal } from "../../src/hub/platform/journal/seal.ts";
import { StoredTree } from "../../src/hub/platform/journal/tiles.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { onEachDatabase } from "../support/databases.ts";
import { closeAfter } from "../support/hub.ts";
import { journal } from "./journal.ts";

const edit = (lines, at, changes) => lines.with(at, JSON.stringify({ ...JSON.parse(lines[at]), ...changes }));

/** A change by someone who knows to mend the line's own hash. */
function forge(lines, at, changes) {
  const { salt, content, erasedBy, hash, proof, ...leaf } = { ...JSON.parse(lines[at]), ...changes };
  return edit(lines, at, { ...changes, hash: leafHash(JSON.stringify(leaf)) });
}

describe("a tampered export", () => {
  let [log, early, lines, room, kept] = [];
  beforeAll(async () => {
    log = await journal("sqlite", 7);
    early = await log.lines();
    kept = await lastSealed(log.store);
    await log.add(13);
    [lines, room] = [await log.lines(), await log.lines({ room: "r1" })];
  });

  test("verifies as written, and as saved again by other tools", async () => {
    const crlf = `\ufeff${lines.join("\r\n")}\r\n\r\n`;
    for (const file of [lines, crlf, Buffer.from(crlf, "utf16le"), edit(lines, 2, {})])
      expect(await log.verify(file, { checkpoint: kept })).toMatchObject({ entries: 20, size: 20, room: null });
    expect(await log.verify(room)).toMatchObject({ entries: 7, size: 20, room: "r1" });
    expect(lines.join()).not.toContain("\u202e");
  });

  test("names the entry, whichever field was changed or dropped", async () => {
    for (const field of Object.keys(JSON.parse(lines[4])))
      for (const value of ["x", 3, undefined])
        await expect(log.verify(edit(lines, 4, { [field]: value })), field).rejects.toThrow(/^line 5: /);
  });

  const { parse } = JSON;
  test.each([
    ["content changed", () => edit(lines, 4, { content: { text: "x" } }), "content of entry 4 was changed"],
    ["content quoted", () => edit(lines, 4, { content: JSON.stringify(parse(lines[4]).content) }), "entry 4"],
    [
      "content moved into the salt",
      () => edit(lines, 4, { salt: `${parse(lines[4]).salt}{"text":"[`, content: "x" }),
      "entry 4",
    ],
    ["content added", () => edit(lines, 3, { content: {}, salt: parse(lines[4]).salt }), "entry 3"],
    ["content removed", () => edit(lines, 4, { content: null, salt: null }), "entry 4 was removed, and no erasure"],
    ["an erasure invented", () => edit(lines, 4, { content: null, salt: null, erasedBy: 9 }), "entry 4 was removed"],
    ["an erasure of nothing", () => edit(lines, 3, { erasedBy: 9 }), "entry 3 was changed"],
    ["an entry removed", () => lines.toSpliced(4, 1), "entry 4 is missing"],
    ["entries swapped", () => lines.with(4, lines[5]).with(5, lines[4]), "entry 4 is missing or out of order"],
    ["an entry repeated", () => lines.toSpliced(4, 0, lines[4]), "entry 4 is repeated"],
    ["the last entries cut", () => lines.toSpliced(19, 2), "entries 19 to 20 were cut off"],
    ["the end dropped", () => lines.slice(0, -1), "cut off after entry 20"],
    ["an earlier end", () => [...lines.slice(0, 8), early.at(-1)], "different exports"],
    ["an earlier start", () => lines.with(0, early[0]), "entry 8 is beyond"],
    [
      "a checkpoint as the end",
      () => [...early.slice(0, -1), `{"end":"${parse(early[0]).checkpoint}"}`],
      "not of the type",
    ],
    ["a line after the end", () => [...lines, lines[4]], "follows the export's signed end"],
    ["an extra field", () => edit(lines, 4, { approved: true }), "line 5: it is not as the hub writes it"],
    ["an extra field in the start", () => edit(lines, 0, { note: 1 }), "line 1: it is not as"],
    ["an extra field in the end", () => edit(lines, 21, { note: 1 }), "line 22: it is not as"],
    ["a duplicate key", () => lines.with(4, lines[4].replace("{", '{"actor":"b",')), "line 5: it is not as"],
    ["a duplicate key in content", () => lines.with(4, lines[4].replace('"text"', '"text":1,"text"')), "line 5"],
    ["a forged entry", () => forge(lines, 4, { actor: "b" }), "an entry from 1 to 20 was changed"],
    ["no bytes", () => "", "the file is empty"],
    ["bytes that are not text", () => Buffer.of(0xc3, 0x28), "not valid text"],
    ["a room's entry forged", () => forge(room, 2, { actor: "b" }), "entry 4 or its proof was changed"],
    ["a room's entry removed", () => room.toSpliced(2, 1), "has 6 entries, but the hub signed for 7"],
    ["a room renamed", () => edit(room, 0, { room: "r2" }), "entry 1 is of another room"],
    ["an emptied room passed off as the journal", () => [lines[0], room.at(-1)], "different exports"],
  ])("%s", (_, file, message) => expect(log.verify(file())).rejects.toThrow(message));

  test("fails with any byte changed or removed, or cut at any byte", () =>
    fc.assert(
      fc.asyncProperty(
        fc.boolean(),
        fc.noBias(fc.nat()),
        fc.integer({ min: 1, max: 255 }),
        async (whole, place, flip) => {
          const bytes = Buffer.from((whole ? lines : room).join("\n"));
          const at = place % bytes.length;
          const [before, after] = [bytes.subarray(0, at), bytes.subarray(at + 1)];
          for (const parts of [[before], [before, after], [before, Buffer.of(bytes[at] ^ flip), after]])
            await expect(log.verify(Buffer.concat(parts))).rejects.toMatchObject({ name: "BadRecord" });
        },
      ),
    ));

  test("fails under another hub's keys", async () => {
    await expect((await journal("sqlite", 0)).verify(lines)).rejects.toThrow("a key that is not in the key set");
  });

  test("is caught by a kept checkpoint if the hub itself signed another history, or a shorter one", async () => {
    const fork = await journal("sqlite", 20, log.keys);
    expect(await log.verify(await fork.lines())).toMatchObject({ entries: 20 });
    await expect(log.verify(await fork.lines(), { checkpoint: kept })).rejects.toThrow("forks from the kept");
    await expect(log.verify(early, { checkpoint: await lastSealed(log.store) })).rejects.toThrow("ends at entry 7");

    const proofIn = ({ store }) => new StoredTree(store).hashes(consistencyRanges(7, 20));
    expect(await log.verify(room, { checkpoint: kept, proof: await proofIn(log) })).toMatchObject({ entries: 7 });
    await expect(log.verify(room, { checkpoint: kept })).rejects.toThrow("legate audit proof --from 7 --to 20");
    const forked = log.verify(await fork.lines({ room: "r1" }), { checkpoint: kept, proof: await proofIn(fork) });
    await expect(forked).rejects.toThrow("forks from the kept");
  });

  test("a line has a limit", async () => {
    await expect(linesOf([Buffer.alloc(MAX_LINE_LENGTH + 1, "x")]).next()).rejects.toThrow("line 1: it is longer");
  });
});

onEachDatabase("sealing", (engine) => {
  test("in steps of any size, by two processes at once, gives one tree", async () => {
    const log = await journal(engine, 0);
    // Two connections in one process would block each other on SQLite's lock.
    const second = engine === "sqlite" ? log.store : closeAfter(await openStore(log.database));
    expect(await log.verify(await log.lines())).toMatchObject({ entries: 0 });
    for (const more of [1, 254, 1, 1, 800, 1050]) {
      await log.add(more);
      const [one, two] = await Promise.all([seal(log.store, log.keys), seal(second, log.keys)]);
      expect(one).toEqual(two);
    }
    const lines = await log.lines();
    expect(await log.verify(lines)).toMatchObject({ entries: 2107 });
    expect(await log.verify(await log.lines({ room: "r0", since: 1000 }))).toMatchObject({ entries: 369, since: 1000 });
    await expect(log.verify(forge(lines, 1500, { actor: "b" }))).rejects.toThrow("from 1025 to 2048 was changed");
    await expect(log.verify(lines.slice(0, 1026))).rejects.toThrow("cut off after entry 1024");
    await expect(log.verify(lines.toSpliced(1025, 1))).rejects.toThrow("line 1026: the mark");
  });

  test("a change in the database is named by verify, and never sealed over", async () => {
    const { store, keys, ...log } = await journal(engine, 9);
    const { size, root } = await seal(store, keys);
    const run = (statement) => store.write((batch) => batch.all(statement));
    await run(query.updateTable("entries").set({ actor: "b" }).where("seq", "=", 5));
    await expect(log.verify(await log.lines())).rejects.toThrow("entry 5 was changed");
    await run(query.updateTable("entries").set({ erased_seq: 10 }).where("seq", "=", 2));
    await expect(log.lines()).rejects.toThrow("erased while the export was being written");
    await log.add(3);
    await run(query.deleteFrom("entries").where("seq", "=", 11));
    await expect(seal(store, keys)).rejects.toThrow("entry 11 is missing");
    await run(query.updateTable("tiles").set({ hashes: root.repeat(size) }));
    await expect(seal(store, keys)).rejects.toThrow("no longer gives the root");
    await run(query.deleteFrom("tiles"));
    await expect(seal(store, keys)).rejects.toThrow("has lost the hashes");
    await run(query.updateTable("journal_head").set({ seq: 3 }));
    await expect(seal(store, keys)).rejects.toThrow("ends at entry 3, but 9 were sealed");
  });

  test("whatever was written, the export verifies", async () => {
    const log = await journal(engine, 0);
    const token = await signStatement(log.keys, "mark", { size: 0, root: "" });
    const odd = [{ [token]: 1, [`${token}x`]: 2 }, { 2: "\0\ud800", 1: 1e21 }, JSON.parse('{"__proto__":{"end":1}}')];
    await log.store.write(async (batch) => {
      for (const value of [...odd, ...fc.sample(fc.dictionary(fc.string({ unit: "binary" }), fc.jsonValue()), 50)])
        await append(batch, { type: "note.posted", data: value, content: value });
    });
    expect(await log.verify(await log.lines())).toMatchObject({ entries: 53 });
  });
});
