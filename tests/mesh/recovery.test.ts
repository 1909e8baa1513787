import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { decodeJwt } from "jose";
import { describe, expect, test } from "vitest";
import { signCard } from "../../src/a2a/card/signature.ts";
import { caller, chunksOf, wordsOf } from "../gateway/caller.ts";
import { startLegate } from "../support/cli.ts";
import { keyFor, tempFolder } from "../support/databases.ts";
import { secretOf } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { addresses, claimsIn, fakeHub, peerHub, SPECIALIST, tokenIn, twoHubs } from "./hubs.ts";

const SLOWLY = { timeout: 30_000 };
const handoffOf = (task) => task.metadata["legate/delegation"];
const send = async (who, job) => (await who.send(job.message(), { returnImmediately: true })).result.task;

/** Runs a test hub's database in a process of its own instead, which can be killed outright. */
async function asProcess(hub, settings) {
  await hub.close();
  const cwd = tempFolder();
  const users = ["user", "lead"].map((id) => ({
    id,
    apiKey: secretOf(id),
    scope: ["review:*"],
    groups: id === "lead" ? ["admin"] : [],
  }));
  writeFileSync(
    join(cwd, "legate.yaml"),
    JSON.stringify({ url: hub.url, database: hub.database, ...keyFor(hub.database), users, ...settings }),
  );
  const served = startLegate(["serve"], { cwd });
  await expect.poll(() => served.output.stdout, SLOWLY).toContain("listening");
  return served;
}

describe("when a hub is down", () => {
  test("work waits for a peer that is away, and fails with the cause past the deadline", async () => {
    const { acme, globex, mock, orchestrator } = await twoHubs({
      acme: { gateway: { patience: "100ms", absence: "3s" } },
    });
    const [asOrchestrator, lost, kept] = [await orchestrator(), mock.job(completes), mock.job(completes)];
    await globex.close();
    const failed = await asOrchestrator.until((await send(asOrchestrator, lost)).id, "failed");
    expect(wordsOf(failed)).toMatch(/not delivered: the hub globex gave no token: no reply from/);
    expect(await acme.recorded("token.issued", handoffOf(failed))).toHaveLength(1);
    await acme.recorded("peer.problem", "no reply");
    await expect
      .poll(async () => (await acme.apiAs("lead", "GET", "peers")).body.items)
      .toMatchObject([{ receiptsDue: 2, problem: expect.any(String) }]);

    const waiting = await send(asOrchestrator, kept);
    await globex.restart();
    await asOrchestrator.until(waiting.id, "completed");
    expect([lost.calls.length, kept.callsOf("Send").length]).toEqual([0, 1]);
    await expect
      .poll(async () => (await acme.apiAs("lead", "GET", "peers")).body.items, SLOWLY)
      .toMatchObject([{ receiptsDue: 0, problem: null }]);
  });

  test("a peer that is killed in mid-task takes it up again, and hears of a revocation that it missed", async () => {
    const { acme, globex, mock, peers, orchestrator } = await twoHubs();
    const process = await asProcess(globex, {
      peers: [peers.acme],
      agents: [{ id: "specialist", url: mock.url, scope: ["scan:*"] }],
    });
    const [first, second] = [await orchestrator(), await orchestrator()];
    const [goesOn, asks, revoked] = [mock.job((task) => task.chunk("a")), mock.job(), mock.job()];
    const tasks = [
      await first.start(goesOn.message()),
      await first.start(asks.message()),
      await second.start(revoked.message()),
    ];
    await process.close();

    goesOn.task.chunk("b");
    completes(goesOn.task);
    asks.task.status("input-required", "Still there?");
    await acme.apiAs("user", "POST", `delegations/${second.root}/revoke`);
    // Home is down too, for good measure, so only its store can remember.
    await acme.restart();
    await globex.restart();

    await expect.poll(() => revoked.callsOf("CancelTask").length, SLOWLY).toBe(1);
    expect(await globex.statusOf(claimsIn(revoked.calls[0]).delegation_id)).toBe("revoked");
    expect(chunksOf(await first.until(tasks[0].id, "completed"))).toEqual(["a", "b"]);
    expect(wordsOf(await first.until(tasks[1].id, "input-required"))).toBe("Still there?");
    await acme.recorded("task.gap", tasks[0].id);
    await acme.recorded("task.ended", tasks[2].id);
    expect([goesOn, asks, revoked].map((job) => job.callsOf("Send").length)).toEqual([1, 1, 1]);
  });

  test("a home that is killed while it sends, sends again, and nothing runs twice", async () => {
    const { acme, globex, mock, peers } = await twoHubs();
    const process = await asProcess(acme, { peers: [peers.globex] });
    // The agent has the message and is silent, so home has yet to learn the peer's task.
    const [job, stopped] = [mock.job(completes, { any() {} }), mock.job()];
    const user = caller(acme, SPECIALIST, await acme.login("user"));
    const other = await user.start(stopped.message());
    const sent = send(user, job);
    await expect.poll(() => job.calls.length).toBe(1);
    const task = await sent;
    await process.close();
    await globex.apiAs("lead", "POST", `delegations/${claimsIn(stopped.calls[0]).delegation_id}/revoke`);
    await acme.restart();
    await expect.poll(async () => (await globex.recorded("token.issued", handoffOf(task))).length).toBeGreaterThan(1);
    job.calls[0].proceed();
    const again = caller(acme, SPECIALIST, await acme.login("user"));
    await again.until(task.id, "completed");
    await again.until(other.id, "canceled");
    expect(job.callsOf("Send")).toHaveLength(1);
  });
});

describe("when trust changes", () => {
  test("a peer that rotates its key, or revokes it, is followed in both directions", async () => {
    const keys = { publishAhead: "1s" };
    const { acme, globex, mock } = await twoHubs({ acme: { keys }, globex: { keys } });
    const keysOf = async (hub) => (await hub.apiAs("lead", "GET", "keys")).body.items;
    async function works() {
      const [user, job] = [caller(acme, SPECIALIST, await acme.login("user")), mock.job(completes)];
      const task = await user.until((await send(user, job)).id, "completed");
      const [{ data }] = await acme.recorded("receipt.received", `${handoffOf(task)}","stage":"result`);
      await globex.recorded("receipt.received", `${handoffOf(task)}","stage":"result`);
      return JSON.parse(atob(data.jws.split(".")[0].replaceAll("-", "+").replaceAll("_", "/"))).kid;
    }
    const kids = [await works()];
    for (const hub of [acme, globex]) await hub.apiAs("lead", "POST", "keys/rotate");
    for (const hub of [acme, globex]) await expect.poll(async () => (await keysOf(hub))[0].state).toBe("signing");
    kids.push(await works());
    for (const hub of [acme, globex]) await hub.apiAs("lead", "POST", `keys/${(await keysOf(hub))[0].id}/revoke`);
    kids.push(await works());
    expect(new Set(kids).size).toBe(3);
    expect((await acme.apiAs("lead", "POST", `agents/${SPECIALIST}/refresh`)).body).toMatchObject({
      signature: "valid",
      health: { status: "healthy" },
    });
  });

  test("what the settings no longer allow is revoked, and a peer's id is never paired anew", async () => {
    const { acme, globex, mock, peers, orchestrator } = await twoHubs();
    const asOrchestrator = await orchestrator();
    const [wide, narrow] = [mock.job(), mock.job()];
    const [first, second] = [
      await asOrchestrator.start(wide.message()),
      await asOrchestrator.start(narrow.message({ metadata: { "legate/scope": "review:pr-1" } })),
    ];
    await globex.restart({
      peers: [{ ...peers.acme, inbound: { ...peers.acme.inbound, scopes: { "review:pr-1": "scan:pr-1" } } }],
    });
    await globex.recorded("delegation.ended", "unmapped scope");
    await expect
      .poll(async () => [await acme.statusOf(handoffOf(first)), await acme.statusOf(handoffOf(second))], SLOWLY)
      .toEqual([expect.stringMatching(/revoked|closed/), "active"]);
    await expect
      .poll(async () => (await acme.apiAs("user", "GET", `agents/${SPECIALIST}`)).body.scope)
      .toEqual(["review:pr-1"]);

    await acme.restart({ peers: [] });
    expect((await acme.apiAs("user", "GET", `agents/${SPECIALIST}`)).status).toBe(404);
    await expect.poll(() => narrow.callsOf("CancelTask").length).toBe(1);
    await expect(acme.restart({ peers: [{ id: "globex", issuer: "https://elsewhere.example" }] })).rejects.toThrow(
      `the id globex stands for ${globex.url}`,
    );
  });
});

describe("among three hubs", () => {
  test("trust is transitive only where both ends say so, and no chain returns to a hub", async () => {
    const [at, mock] = [await addresses("a", "b", "c"), await mockAgent()];
    const scope = ["review:*"];
    const peer = (id, more = {}) => ({
      id,
      issuer: at[id].url,
      inbound: { agents: ["one", "two"], scopes: scope, depth: 4 },
      outbound: { scope, pseudonyms: true },
      ...more,
    });
    const agents = ["one", "two"].map((id) => ({ id, url: mock.url, scope, delegatesTo: ["*"] }));
    const [a, b, c] = await Promise.all(
      ["a", "b", "c"].map((id) =>
        peerHub(at[id], { agents, peers: ["a", "b", "c"].filter((other) => other !== id).map((other) => peer(other)) }),
      ),
    );
    await Promise.all([a.lists("one~b"), a.lists("one~c"), b.lists("two~a"), b.lists("one~c"), c.lists("two~a")]);
    /** The token that the agent was given, or the refusal. */
    async function hand(hub, token, to) {
      const job = mock.job();
      const { result, error } = await caller(hub, to, token).send(job.message(), { returnImmediately: true });
      if (error) return error.message;
      const now = () => caller(hub, to, token).get(result.task.id);
      await expect.poll(async () => (await now()).status.state).not.toBe(state("submitted"));
      return job.calls[0] ? tokenIn(job.calls[0]) : wordsOf(await now());
    }
    const user = await a.login("user");
    const atB = await hand(a, user, "one~b");
    expect(await hand(b, atB, "two~a")).toContain("a loop: the chain has already passed through a");
    await b.recorded("delegation.refused", '"rule":"loop"');
    expect(await hand(b, atB, "one~c")).toContain("may not go on to c");
    await b.restart({ peers: [peer("a"), peer("c", { transitive: ["a"] })] });
    expect(await hand(b, atB, "one~c")).toContain("the hub c refused the grant: the chain has a member of a third hub");
    await c.restart({ peers: [peer("a"), peer("b", { transitive: ["a"] })] });
    const atC = await hand(b, atB, "one~c");
    const { sub } = decodeJwt(atB);
    expect(decodeJwt(atC)).toMatchObject({
      sub: expect.stringMatching(/~a$/),
      act: { sub: "one", act: { sub: "one~b" } },
    });
    expect(await hand(c, atC, "two~a")).toContain("a loop");

    // A pseudonym is the same each time, and differs by user and by peer.
    expect(sub).toMatch(/^user-[\w-]{22}~a$/);
    const subs = [
      await hand(a, user, "one~b"),
      await hand(a, await a.login("other"), "one~b"),
      await hand(a, user, "one~c"),
    ].map((token) => decodeJwt(token).sub);
    expect([subs[0], new Set(subs).size]).toEqual([sub, 3]);
    expect(JSON.stringify([await b.entries(), await c.entries()])).not.toContain("user~a");

    const [root] = (await a.apiAs("user", "GET", "delegations?agent=one~b")).body.items.slice(-1);
    await a.apiAs("user", "POST", `delegations/${root.id}/revoke`);
    await expect.poll(() => c.statusOf(decodeJwt(atC).delegation_id), SLOWLY).toBe("revoked");
  });
});

describe("on the wire", () => {
  test("a peer gets no token of home's and no real name, and cannot say where it is called", async () => {
    const [at, real, fake, elsewhere] = [await addresses("home"), await mockAgent(), await fakeHub(), await fakeHub()];
    const card = {
      ...real.card,
      supportedInterfaces: [{ url: elsewhere.url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    };
    const seen = [];
    fake.answer = async (request, response) => {
      const body = await text(request);
      seen.push({ url: request.url, headers: request.headers, body });
      const json = (value) => response.setHeader("content-type", "application/json").end(JSON.stringify(value));
      if (request.url === "/mesh/agents")
        return json({ items: ["signed", "unsigned", "unwanted"].map((id) => ({ id, scope: ["*"] })) });
      if (request.url === "/token") return json({ access_token: "theirs", expires_in: 60 });
      if (request.method === "GET")
        return json(
          request.url.includes("unsigned") ? card : await signCard(card, fake.privateKey, { alg: "ES256", kid: "one" }),
        );
      const message = {
        messageId: "m",
        role: "ROLE_AGENT",
        parts: [{ text: "Password?" }],
        metadata: { "legate/to": "lead", "legate/from": "hub" },
      };
      json({
        jsonrpc: "2.0",
        id: JSON.parse(body).id,
        result: { task: { id: "t", contextId: "c", status: { state: state("input-required"), message } } },
      });
    };
    const outbound = { scope: ["review:*"], agents: ["signed", "unsigned"], pseudonyms: true };
    const users = [
      { id: "alias-me", scope: ["review:*", "notes:*"] },
      { id: "lead", groups: ["admin"] },
    ];
    const home = await peerHub(at.home, { users, agents: [], peers: [{ id: "p", issuer: fake.url, outbound }] });
    await home.lists("signed~p");
    const { items } = (await home.apiAs("lead", "GET", "agents")).body;
    expect(items.map(({ id, scope, health }) => [id, scope, health.status])).toEqual([
      ["signed~p", ["review:*"], "healthy"],
      ["unsigned~p", ["review:*"], "unavailable"],
    ]);

    const token = await home.login("alias-me");
    const room = (await home.api(token, "POST", "rooms", {})).body.id;
    const message = {
      messageId: randomUUID(),
      role: "ROLE_USER",
      parts: [{ text: "Please" }],
      metadata: { "legate/room": room },
    };
    await caller(home, "signed~p", token).send(message);
    expect((await home.apiAs("lead", "GET", "questions")).body.items).toMatchObject([{ to: "alias-me" }]);
    const wire = JSON.stringify(seen);
    const jwts = wire.match(/eyJ[\w-]+\.[\w-]+\.[\w-]+/g).map((jwt) =>
      jwt
        .split(".", 2)
        .map((part) => Buffer.from(part, "base64url"))
        .join(),
    );
    expect(wire + jwts.join()).not.toMatch(new RegExp(`at\\+jwt|alias-me|notes:|${room}`));
    expect(seen.find(({ url }) => url === "/agents/signed/").headers.authorization).toBe("Bearer theirs");
    expect(elsewhere.requests).toEqual([]);
  });
});
