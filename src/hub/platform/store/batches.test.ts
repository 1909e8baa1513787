import Database from "better-sqlite3";
import { expect, onTestFinished, test, vi } from "vitest";
import { batches } from "./batches.ts";
import { DirectoryCache } from "./directory-cache.ts";
import { DiskFull, StoreError } from "./driver.ts";
import { query } from "./sql.ts";

/** Batches over a database in memory. `fault` is thrown in the place of each commit while it is set. */
function open(isShared = false) {
  const db = new Database(":memory:");
  onTestFinished(() => void db.close());
  db.exec(
    "create table journal_head (seq, directory); insert into journal_head values (0, 0); create table principals (id unique)",
  );
  async function execute(sql, parameters) {
    const statement = db.prepare(sql);
    return statement.reader ? statement.all(parameters) : statement.run(parameters) && [];
  }
  const seen = { commits: [], topics: [], fault: undefined };
  async function transaction(work) {
    db.exec("begin");
    try {
      const result = await work({ execute, send: (sql, parameters) => db.prepare(sql).run(parameters), forUpdate: "" });
      if (seen.fault) throw seen.fault;
      db.exec("commit");
      return result;
    } finally {
      if (db.inTransaction) db.exec("rollback");
    }
  }
  const announce = (topics) => seen.topics.push(...topics);
  const store = batches({ engine: "sqlite", transaction }, new DirectoryCache(execute, isShared), announce, (one) =>
    seen.commits.push(one),
  );
  const stored = () => ({
    ids: db.prepare("select id from principals order by rowid").pluck().all(),
    head: db.prepare("select seq from journal_head").pluck().get(),
  });
  return { ...store, seen, stored, db };
}

const adding = (id) => async (batch) => {
  await batch.all(query.insertInto("principals").values({ id }));
  batch.notify(id);
  batch.note({ type: id });
  return batch.nextSeq();
};
const failing = (work) => (batch) => work(batch).then(() => Promise.reject(new Error("refused")));
const counting = (batch) =>
  batch.shared("principals", "count", async () => (await batch.all(query.selectFrom("principals").selectAll())).length);
const outcomes = async (writes) =>
  (await Promise.allSettled(writes)).map(({ value, reason }) => reason?.message ?? value);

test("writes that wait together share a transaction, 256 at most, and are numbered in order", async () => {
  const { write, seen, stored } = open();
  const ids = Array.from({ length: 300 }, (_, at) => `p${at}`);
  expect(await Promise.all(ids.map((id) => write(adding(id))))).toEqual(ids.map((_, at) => at + 1));
  expect(seen.commits.map(({ size }) => size)).toEqual([256, 44]);
  expect(stored()).toEqual({ ids, head: 300 });
});

test("a member that fails leaves no row, position, notice, event or remembered read, and the others commit", async () => {
  const { write, seen, stored } = open();
  const countsItsOwn = (batch) => adding("b")(batch).then(() => counting(batch));
  const members = [adding("a"), failing(countsItsOwn), counting, adding("c")];
  expect(await outcomes(members.map((work) => write(work)))).toEqual([1, "refused", 1, 2]);
  expect(stored()).toEqual({ ids: ["a", "c"], head: 2 });
  expect(seen.topics).toEqual(["a", "c"]);
  expect(seen.commits).toMatchObject([{ size: 4, events: [{ type: "a" }, { type: "c" }] }]);
});

test("a remembered read follows a change, in the same batch and in later ones", async () => {
  const { write } = open();
  expect(await Promise.all([counting, adding("a"), counting].map((work) => write(work)))).toEqual([0, 1, 1]);
  expect(await write(counting)).toBe(1);
});

test("a commit that fails refuses every member and announces nothing, and a full disk is reported", async () => {
  const { write, diskFull, seen, stored } = open();
  expect(diskFull()).toBeUndefined();
  seen.fault = new DiskFull("no space");
  expect(await outcomes([adding("a"), adding("b")].map((work) => write(work)))).toEqual(["no space", "no space"]);
  expect([diskFull(), seen.topics, seen.commits[0].events]).toEqual(["no space", [], undefined]);
  seen.fault = undefined;
  await write(adding("c"));
  expect(stored()).toEqual({ ids: ["c"], head: 1 });
});

test("past 20,000 waiting writes more are refused, but one that goes first still does", async () => {
  const { write, writeFirst, backlog } = open();
  const waiting = Array.from({ length: 20_000 }, () => write((batch) => batch.nextSeq()));
  expect(backlog().writes).toBe(20_000);
  const [refused, first] = [write(adding("late")), writeFirst(adding("lease"))];
  await expect(refused).rejects.toThrow("20000 writes are already waiting");
  expect(await first).toBe(1);
  expect((await Promise.all(waiting)).at(-1)).toBe(20_001);
});

test("`between` runs after the batch that is under way and before the next", async () => {
  const { write, between, stored } = open();
  const writes = Array.from({ length: 257 }, (_, at) => write(adding(`p${at}`)));
  expect(await between(() => stored().head)).toBe(256);
  await Promise.all(writes);
});

test("draining finishes what waits and refuses anything new", async () => {
  const { write, drain, stored } = open();
  write(adding("a"));
  await drain();
  expect(stored().ids).toEqual(["a"]);
  await expect(write(adding("b"))).rejects.toThrow(StoreError);
});

function stopClock() {
  const now = vi.spyOn(performance, "now").mockReturnValue(0);
  onTestFinished(() => now.mockRestore());
  return now;
}

test("with other nodes, a repeat that changes nothing is not acknowledged before the change that it found", async () => {
  stopClock();
  const { write } = open(true);
  const order = [];
  const told = (name, work) => write(work).finally(() => order.push(name));
  const journaling = async (batch) => batch.nextSeq();
  await Promise.allSettled([
    told("change", adding("a")),
    told("repeat", counting),
    told("refused repeat", failing(counting)),
    told("other work", journaling),
  ]);
  expect(order).toEqual(["other work", "change", "repeat", "refused repeat"]);
});

test("a repeat waits as well for a change that another node made", async () => {
  const now = stopClock();
  const { write, db } = open(true);
  await write(counting);
  now.mockReturnValue(1_000);
  db.exec("update journal_head set directory = directory + 1");
  const [repeat, other] = [write(async () => "repeat"), write(async (batch) => batch.nextSeq() && "other work")];
  expect(await Promise.race([repeat, other])).toBe("other work");
  await repeat;
  now.mockReturnValue(2_000);
  expect(await Promise.race([write(async () => "repeat"), write(async (batch) => batch.nextSeq())])).toBe("repeat");
});
