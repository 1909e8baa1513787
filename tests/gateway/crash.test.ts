import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { serve as serveHttp } from "../support/agents.ts";
import { startLegate } from "../support/cli.ts";
import { newDatabase, onEachDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { caller, chunksOf, wordsOf } from "./caller.ts";

onEachDatabase("a killed hub", (engine) => {
  test("sends what was queued, follows what was sent, and repeats what was in doubt only if that is safe", async () => {
    const [agent, cwd, database] = [await mockAgent(), tempFolder(), await newDatabase(engine)];
    const url = `http://127.0.0.1:${await freePort()}`;
    let release;
    const released = new Promise((resolve) => {
      release = resolve;
    });
    const stock = closeAfter(await stockAgent({ card: { capabilities: {} }, onMessage: () => released }));
    const shared = { url: agent.url, scope: ["work"], auth: { bearer: "agent-s3cr3t" } };
    const agents = [
      { id: "agent", ...shared },
      { id: "safe", ...shared, idempotent: true },
      { id: "stock", url: stock.url, scope: ["work"], pin: { blocking: true } },
    ];
    const users = [{ id: "user", apiKey: secretOf("user"), scope: ["work"] }];
    const config = {
      url,
      database,
      log: "debug",
      outbound: { allow: ["127.0.0.1"] },
      gateway: { patience: "1m" },
      users,
      agents,
    };
    writeFileSync(join(cwd, "legate.yaml"), JSON.stringify(config));
    async function serve() {
      const served = startLegate(["serve"], { cwd });
      await expect.poll(() => served.output.stdout, { timeout: 60_000 }).toContain("listening");
      return served;
    }
    const first = await serve();
    const body = new URLSearchParams({
      grant_type: "client_credentials",
      client_id: "user",
      client_secret: secretOf("user"),
    });
    const { access_token: token } = await (await fetch(`${url}/token`, { method: "POST", body })).json();
    const [user, safe] = [caller({ url }, "agent", token), caller({ url }, "safe", token)];
    const open = async (who, job) => (await who.send(job.message(), { returnImmediately: true })).result.task.id;

    const queued = agent.job(completes, { any: (call) => call.response.writeHead(429).end() });
    const [sending, repeatable] = [agent.job(completes, { any() {} }), agent.job(completes, { any() {} })];
    const sent = agent.job((task) => task.chunk("a"));
    const ids = await Promise.all([open(user, queued), open(user, sending), open(safe, repeatable), open(user, sent)]);
    const blocking = caller({ url }, "stock", token);
    const blocked = await open(blocking, agent.job());
    await expect.poll(() => stock.messages).toHaveLength(1);
    const push = { url: `${await serveHttp((_, response) => response.writeHead(500).end())}/s3cr3t`, token: "s3cr3t" };
    expect(await user.rpc("CreateTaskPushNotificationConfig", { taskId: ids[3], ...push })).toHaveProperty("result");
    const store = closeAfter(await openStore(database));
    const relays = async () => {
      const rows = await store.all(query.selectFrom("tasks").select(["id", "relay"]));
      return ids.map((id) => rows.find((row) => row.id === id).relay);
    };
    // By the fifth try the pause is long, so the kill falls within it.
    await expect.poll(() => queued.calls.length).toBeGreaterThan(4);
    await expect.poll(relays).toEqual(["queued", "sending", "sending", "sent"]);
    first.child.kill("SIGKILL");
    await first.done;

    const refused = queued.calls.length;
    for (const job of [queued, sending, repeatable]) job.on = {};
    sent.task.chunk("b");
    release();
    const second = await serve();
    expect((await blocking.until(blocked, "completed")).artifacts).toHaveLength(1);
    expect(stock.messages).toHaveLength(1);
    await user.until(ids[0], "completed");
    expect(wordsOf(await user.until(ids[1], "failed"))).toMatch(/^outcome unknown/);
    await safe.until(ids[2], "completed");
    await expect.poll(() => sent.callsOf("SubscribeToTask")).toHaveLength(1);
    sent.task.chunk("c");
    sent.task.status("completed");
    expect(chunksOf(await user.until(ids[3], "completed"))).toEqual([..."abc"]);
    expect([queued, sending, repeatable, sent].map((job) => job.callsOf("Send").length)).toEqual([
      refused + 1,
      1,
      2,
      1,
    ]);
    expect(await store.all(query.selectFrom("entries").select("seq").where("type", "=", "task.gap"))).toHaveLength(3);

    second.child.kill("SIGTERM");
    const log = first.output.stderr + (await second.done).stderr;
    expect(log).toContain("the hub is listening");
    expect(log).not.toMatch(/s3cr3t|eyJ/);
  });
});
