import { once } from "node:events";
import { connect, createServer } from "node:net";
import { beforeAll, describe, expect, inject, test } from "vitest";
import { postgresClient } from "../../src/hub/platform/store/connection.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { hubOver } from "../gateway/caller.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { findPostgres, startPostgres } from "../support/postgres.ts";
import { readiness } from "./cluster.ts";

async function sql(url, text) {
  const client = await postgresClient(url);
  return (await client.query(text).finally(() => client.end())).rows;
}

/** One address for several servers. Switching it leaves open connections where they are, as a change of DNS does. */
async function address(first) {
  const open = new Map();
  const server = createServer((near) => {
    const far = connect(self.target.port, "127.0.0.1");
    open.set(near, self.target);
    near.pipe(far).pipe(near);
    for (const socket of [near, far])
      socket.on("error", () => {}).on("close", () => [open.delete(near), near.destroy(), far.destroy()]);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const self = {
    target: first,
    url: `postgres://legate@127.0.0.1:${server.address().port}/postgres`,
    to: (cluster) => [...open.keys()].filter((socket) => open.get(socket) === cluster),
    cut: () => [...open.keys()].map((socket) => socket.destroy()),
    close: () => server.close() && self.cut(),
  };
  return closeAfter(self);
}

describe.skipIf(!inject("postgres"))("a failover [postgres]", () => {
  let primary;
  let standby;
  let wire;
  let hub;
  let mock;
  const send = async () => (await hub.to("agent").send(mock.job(completes).message())).result?.task.status.state;
  const untilReady = () => expect.poll(() => readiness(hub)).toMatchObject({ code: 200 });
  const untilUnready = (why) =>
    expect.poll(() => readiness(hub)).toMatchObject({ code: 503, cause: expect.stringContaining(why) });

  beforeAll(async () => {
    primary = await startPostgres(findPostgres());
    closeAfter({ close: primary.stop });
    standby = await startPostgres(findPostgres(), { standbyOf: primary });
    closeAfter({ close: standby.stop });
    [wire, mock] = [await address(primary), await mockAgent()];
    hub = await hubOver({ agent: mock }, { database: wire.url });
  });

  test("a hub does not start on a standby", async () => {
    await expect(testHub({ database: standby.url })).rejects.toThrow("the database is a standby");
  });

  test("a node that is pointed at a standby reads nothing there, says so, and recovers", async () => {
    const admin = await hub.login("lead");
    wire.target = standby;
    wire.cut();
    await untilUnready("the database is a standby");
    expect((await hub.api(admin, "GET", "entries")).status).toBe(503);
    wire.target = primary;
    await untilReady();
    expect(await send()).toBe(state("completed"));
    await expect.poll(() => wire.to(standby).length).toBe(0);
  });

  test("a node whose primary is demoted drops every connection, and goes on at the promoted standby", async () => {
    const before = wire.to(primary);
    expect(before.length).toBeGreaterThanOrEqual(2);
    await sql(primary.url, "alter system set default_transaction_read_only = on");
    await sql(primary.url, "select pg_reload_conf()");
    await untilUnready("the database is read-only");
    await expect.poll(() => before.filter((socket) => !socket.destroyed).length).toBe(0);
    standby.promote();
    wire.target = standby;
    await untilReady();
    expect(await send()).toBe(state("completed"));
    await hub.close();
  });

  test("readers leave a former primary that still answers, once the writer is at another server", async () => {
    await sql(primary.url, "alter system reset default_transaction_read_only");
    await sql(primary.url, "select pg_reload_conf()");
    wire.target = primary;
    await expect.poll(() => wire.to(standby).length).toBe(0);
    const store = closeAfter(await openStore(wire.url));
    const [writer] = wire.to(primary);
    const read = () => store.all(query.selectFrom("nodes").select("id").where("id", "=", "new"));
    expect(await read()).toEqual([]);
    wire.target = standby;
    writer.destroy();
    const write = () =>
      store.write((batch) => batch.all(query.insertInto("nodes").values({ id: "new", lease_until: 0 })));
    await write().catch(write);
    expect(await read()).toEqual([{ id: "new" }]);
  });
});
