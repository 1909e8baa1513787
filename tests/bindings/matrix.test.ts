import { randomUUID } from "node:crypto";
import { decodeJwt } from "jose";
import { describe, expect, test } from "vitest";
import { CAST, closeAfter, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { RESULT_PARTS, STOCK_KINDS, stockAgent } from "../support/stock-agents.ts";
import { all, contents, INTERFACES, state, stockClient } from "./stock-clients.ts";

const agents = await Promise.all(STOCK_KINDS.map(async (kind) => ({ ...kind, ...closeAfter(await stockAgent(kind)) })));
const hub = await testHub({
  agents: agents.map(({ id, url }) => ({ id, url, scope: CAST.agents[1].scope })),
  grpc: { listen: `127.0.0.1:${await freePort()}` },
});
const authorization = `Bearer ${await hub.login("user")}`;
const connect = (kind, { id }, headers = {}) =>
  stockClient(kind, `${hub.url}/agents/${id}/`, { authorization, ...headers });

test("the matrix has every interface that the hub advertises", async () => {
  const card = await (
    await fetch(`${hub.url}/agents/rpc-10/.well-known/agent-card.json`, { headers: { "a2a-version": "1.0" } })
  ).json();
  expect(
    card.supportedInterfaces.map(({ protocolVersion: version, protocolBinding: binding }) => ({ version, binding })),
  ).toEqual(INTERFACES);
});

describe.each(agents)("through the hub to $id", (agent) => {
  test.each(INTERFACES)("a stock client in $binding $version sends, streams, gets and cancels", async (kind) => {
    const caller = await connect(kind, agent);
    const sent = await caller.send("go");
    expect([state(sent), contents(sent.artifacts[0].parts)]).toEqual(["completed", contents(RESULT_PARTS)]);
    expect(contents((await caller.send("message")).parts)).toEqual(["hello"]);

    const asked = await caller.send("ask");
    expect(state(asked)).toBe("input-required");
    expect(state(await caller.send("this", { taskId: asked.id, contextId: asked.contextId }))).toBe("completed");

    const events = await all(caller.stream("chunks 3"));
    const streamed = events
      .flatMap((event) => event.artifact ?? event.artifacts ?? [])
      .flatMap(({ parts }) => contents(parts));
    expect([streamed, state(events.at(-1))]).toEqual([["0", "1", "2"], "completed"]);
    expect(contents((await caller.get(events[0].id)).artifacts[0].parts).join("")).toBe("012");

    const before = agent.cancelled.length;
    const { id } = await caller.send("wait", { wait: false });
    await expect.poll(async () => state(await caller.get(id))).toBe("working");
    // The 0.2.5 SDK answers a cancel before it has acted on it, and the hub reports only what the agent has said.
    expect(state(await caller.cancel(id))).toMatch(agent.version === "0.2" ? /^(working|canceled)$/ : /^canceled$/);
    await expect.poll(async () => state(await caller.get(id))).toBe("canceled");
    await expect.poll(() => agent.cancelled.length).toBe(before + 1);
  });

  test("every interface gives the agent the same message and chain, and the journal the same entries", async () => {
    const outcomes = [];
    for (const kind of INTERFACES) {
      const caller = await connect(kind, agent, {
        [kind.version === "1.0" ? "A2A-Extensions" : "X-A2A-Extensions"]: "urn:a",
      });
      const messageId = randomUUID();
      const before = (await hub.entries()).length;
      await caller.send("go", { messageId, metadata: { a_b: [1, null] } });
      const { headers, body } = agent.requests.find((request) =>
        JSON.stringify(request.body ?? "").includes(messageId),
      );
      const { message } = body.params ?? body;
      expect(message.contextId || undefined).toBeUndefined();
      expect(agent.messages.at(-1)).toMatchObject({ messageId, parts: [{ text: "go" }], metadata: { a_b: [1, null] } });
      expect(headers["a2a-version"]).toBe(agent.version === "1.0" ? "1.0" : "0.3");
      expect(headers[agent.version === "1.0" ? "a2a-extensions" : "x-a2a-extensions"].split(",")).toContain("urn:a");
      const { sub, act, aud, scope } = decodeJwt(headers.authorization.slice("Bearer ".length));
      const entries = (await hub.entries()).slice(before).map(({ type, actor }) => ({ type, actor }));
      outcomes.push({ sub, act, aud, scope, entries });
    }
    expect(outcomes[0]).toMatchObject({
      sub: "user",
      entries: expect.arrayContaining([{ type: expect.any(String), actor: "user" }]),
    });
    expect(outcomes).toEqual(INTERFACES.map(() => outcomes[0]));
  });
});
