import { describe, expect, inject, test } from "vitest";
import { postgresClient } from "../../src/hub/platform/store/connection.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { connector } from "../connect/parties.ts";
import { chunksIn } from "../gateway/caller.ts";
import { newDatabase } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { pgbouncer } from "../support/pgbouncer.ts";
import { findPgbouncer } from "../support/postgres.ts";
import { cluster, readiness } from "./cluster.ts";

const scope = ["security-scan:*"];
const pooled = async (mode) => pgbouncer(await newDatabase("postgres"), mode);

describe.skipIf(!inject("postgres") || !findPgbouncer())("behind PgBouncer [postgres]", () => {
  test("two nodes work in transaction mode", async () => {
    const [pooler, mock] = [await pooled("transaction"), await mockAgent()];
    const agents = [
      { id: "agent", url: mock.url, scope },
      { id: "dials", connect: true, scope },
    ];
    const nodes = await cluster({ agents, database: pooler.url });
    const [a, b] = [await nodes.node(), await nodes.node()];
    const sends = Array.from({ length: 40 }, (_, n) => [a, b][n % 2].to("agent").send(mock.job(completes).message()));
    const states = (await Promise.all(sends)).map(({ result, error }) => error ?? result.task.status.state);
    expect(states).toEqual(Array(40).fill(state("completed")));

    const job = mock.job();
    const { id } = await a.to("agent").start(job.message());
    const stream = await b.to("agent").stream("SubscribeToTask", { id });
    await stream.next();
    job.task.chunk("one");
    expect(chunksIn([await stream.next()])).toEqual(["one"]);
    expect((await b.to("agent").rpc("CancelTask", { id })).result.status.state).toBe(state("canceled"));

    await connector(a.as("dials"), mock.url);
    await expect.poll(async () => (await b.apiAs("lead", "GET", "agents/dials")).body.health.status).toBe("healthy");
    const viaOther = await b.to("dials").send(mock.job(completes).message());
    expect(viaOther.error ?? viaOther.result.task.status.state).toBe(state("completed"));
    expect([(await readiness(a)).code, (await readiness(b)).code]).toEqual([200, 200]);
  });

  test.each([
    ["transaction", true],
    ["session", false],
  ])("in %s mode, stores that start together migrate once and hear each other", async (mode, byTable) => {
    const { url } = await pooled(mode);
    const [one, other] = await Promise.all(
      [1, 2].map(async () => closeAfter(await openStore(url, { listening: true }))),
    );
    // No timer gives a turn here. The first is free, and the second comes when the store begins to listen.
    const turns = (store) => store.watch("news", 3_600_000, []);
    const [own, heard] = [turns(one), turns(other)];
    await Promise.all([own, heard].map((watch) => watch.next().then(() => watch.next())));
    for (const _ of [1, 2, 3]) await Promise.all([heard.next(), one.write(async (batch) => batch.notify("news"))]);
    await Promise.all([own.return(), heard.return()]);

    const client = await postgresClient(url);
    closeAfter({ close: () => client.end() });
    const left = async () => (await client.query("select topics from notices")).rows;
    expect((await left()).length > 0).toBe(byTable);
    await client.query("update notices set sent_at = 0");
    await expect.poll(left).toEqual([]);
  });

  test("a hub does not start in statement mode, and names it", async () => {
    await expect(testHub({ database: (await pooled("statement")).url })).rejects.toThrow(/statement pooling mode/);
  });
});
