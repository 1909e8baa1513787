import { decodeJwt } from "jose";
import { expect, test } from "vitest";
import { CAST, closeAfter, testHub } from "../support/hub.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { state, stockClient } from "./stock-clients.ts";

test.each([
  { first: "1.0", second: "0.3" },
  { first: "0.3", second: "1.0" },
])("user → A on $first → B on $second: B sees the whole chain", async ({ first, second }) => {
  const call = (id, version, authorization) =>
    stockClient({ version, binding: "JSONRPC" }, `${hub.url}/agents/${id}/`, { authorization });
  let handedOn;
  async function onMessage() {
    handedOn = await (await call("b", first, a.requests.at(-1).headers.authorization)).send("a part of it");
  }
  const a = closeAfter(await stockAgent({ version: first, onMessage }));
  const b = closeAfter(await stockAgent({ version: second }));
  const { scope } = CAST.agents[1];
  const hub = await testHub({
    agents: [
      { id: "a", url: a.url, scope, delegatesTo: ["b"] },
      { id: "b", url: b.url, scope },
    ],
  });

  const task = await (await call("a", "1.0", `Bearer ${await hub.login("user")}`)).send("the whole job");

  expect([state(task), state(handedOn)]).toEqual(["completed", "completed"]);
  expect(handedOn.metadata["legate/room"]).toBe(task.metadata["legate/room"]);
  expect(b.messages).toMatchObject([
    {
      parts: [{ text: "a part of it" }],
      metadata: { "legate/chain": ["user", "a", "b"], "legate/intent": "the whole job" },
    },
  ]);
  expect(decodeJwt(b.requests[0].headers.authorization.slice("Bearer ".length))).toMatchObject({
    sub: "user",
    act: { sub: "b", act: { sub: "a" } },
  });
});
