import { afterEach, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { caller } from "../gateway/caller.ts";
import { rpcHeaders, toolCall } from "../mcp/client.ts";
import { onEachDatabase } from "../support/databases.ts";
import { secretOf } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { onAgent } from "../support/policies.ts";
import { json, scriptedServer } from "../tools/mcp-servers.ts";
import { mockApi } from "../tools/support.ts";
import { shop } from "./scene.ts";

const POLICY = `${onAgent("payer", '@id("gate") @approval("finance")')}
@id("large") @approval("finance")
forbid (principal, action == Action::"billing/refund", resource) when { context.input.amount > 500 };`;

const object = (properties) => ({ type: "object", properties });
const number = { type: "number" };

function later(ms) {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + ms, shouldAdvanceTime: true });
  onTestFinished(() => vi.useRealTimers());
}

onEachDatabase("work is charged once, and for what runs", (engine) => {
  let hub: Awaited<ReturnType<typeof shop>>;
  let api, tools, agent;
  const spent = async (hop, unit = "usd") => (await hop.view()).budget[unit].spent;
  const add = async (kind, definition) =>
    expect(await hub.apiAs("lead", "POST", kind, { scope: ["*"], ...definition })).toMatchObject({ status: 201 });

  async function post({ token }, path, input, key?) {
    const headers = { ...rpcHeaders(token), ...(key && { "idempotency-key": key }) };
    const response = await fetch(`${hub.url}/resources/${path}`, {
      method: "POST",
      headers,
      body: JSON.stringify(input),
    });
    return { ...(await response.json()), status: response.status };
  }

  /** Starts an attempt at a price of 5, and gives the function that makes the API refuse it without running it. */
  async function attempt(hop, key = "k") {
    const arrived = new Promise((resolve) => Object.assign(api, { answer: (_, response) => resolve(response) }));
    const [reply, held] = [post(hop, "api/keyed", { amount: 5 }, key), await arrived];
    api.reset();
    return async () => {
      held.writeHead(401).end();
      expect((await reply).rule).toBe("resource_credentials");
    };
  }

  beforeAll(async () => {
    let issuer;
    [hub, api, tools, agent, issuer] = await Promise.all([
      shop({ engine, policy: POLICY, calls: { hold: "100ms" }, outbound: { allow: ["127.0.0.1"] } }),
      mockApi(),
      scriptedServer(),
      mockAgent(),
      mockApi(),
    ]);
    issuer.answer = (_, response) =>
      json(response, {
        access_token: `issued-token-${issuer.requests.length}`,
        token_type: "Bearer",
        expires_in: 3600,
      });
    const [flat, nested] = [{ usd: "{amount}" }, { usd: "{order_info.unit_price}" }];
    const operations = {
      keyed: { route: "POST /keyed", charge: flat, idempotentFor: "1m" },
      plain: { route: "POST /plain", charge: flat },
      query: { route: "POST /query", charge: flat, query: ["amount"] },
      nested: { route: "POST /nested", charge: nested },
      map: { route: "POST /map", charge: nested, input: object({ order_info: { type: "object" } }) },
      typo: { route: "POST /typo", charge: { usd: "{total}" }, input: object({ amount: number }) },
      deep: { route: "POST /deep", charge: nested, input: object({ order_info: object({ price: number }) }) },
      dotted: { route: "POST /dotted", charge: { usd: "{a.b}" }, input: object({ "a.b": number, ab: number }) },
    };
    await add("resources", { id: "api", protocol: "http", url: api.url, operations });
    const oauth = { tokenUrl: issuer.url, clientId: "hub", clientSecret: "a-secret-of-the-hub" };
    await add("resources", { id: "renewing", protocol: "http", url: api.url, operations, auth: { oauth } });
    const priced = { work: { charge: { usd: "{n}" } }, spare: { charge: { usd: "{n}" } } };
    await add("resources", { id: "tools", protocol: "mcp", url: tools.url, operations: priced });
    await add("agents", { id: "worker", url: agent.url });
  });
  afterEach(() => void api.reset());

  test("repeats with one Idempotency-Key share a price, even when it was all of the budget", async () => {
    const root = await hub.start({ usd: 5, calls: 9 });
    const replies = await Promise.all([1, 2, 3].map(() => post(root, "api/keyed", { amount: 5, to: "x" }, "k")));
    replies.push(await post(root, "api/keyed", { to: "x", amount: 5 }, "k"));
    expect(replies.map(({ status }) => status)).toEqual([200, 200, 200, 200]);
    expect(api.requests.map(({ headers }) => headers["idempotency-key"])).toEqual(["k", "k", "k", "k"]);
    expect([await spent(root), await spent(root, "calls")]).toEqual([5, 4]);
    const [first, ...rest] = (await hub.calls(root.room)).filter(({ type }) => type === "call.started");
    expect(first.data.charge).toEqual({ usd: "5" });
    expect(rest.map(({ data }) => data.charge ?? data.retryOf)).toEqual(Array(3).fill(first.data.call));
  });

  test("any other repeat is charged again", async () => {
    const root = await hub.start({ usd: 50 });
    const child = await root.hand("specialist");
    const calls = [
      [root, "api/keyed", { amount: 1 }, "k"],
      [root, "api/keyed", { amount: 1 }, "another"],
      [root, "api/keyed", { amount: 1, to: "y" }, "k"],
      [child, "api/keyed", { amount: 1 }, "k"],
      [root, "renewing/keyed", { amount: 1 }, "k"],
      ...Array(2).fill([root, "api/keyed", { amount: 1 }]),
      ...Array(2).fill([root, "api/plain", { amount: 1 }, "k"]),
    ];
    for (const call of calls) await post(...call);
    expect(await spent(root)).toBe(9);
    later(61_000);
    await post(...calls[0]);
    expect(await spent(root)).toBe(10);
  });

  test("a shared price comes back only when no attempt can have run", async () => {
    const root = await hub.start({ usd: 50 });
    const echo = api.answer;
    const refuse = (_, response) => response.writeHead(401).end();
    const refuseFirst = await attempt(root, "ran");
    await post(root, "api/keyed", { amount: 5 }, "ran");
    await refuseFirst();
    expect(await spent(root)).toBe(5);

    api.answer = refuse;
    await post(root, "api/keyed", { amount: 5 }, "ran");
    await Promise.all([1, 2, 3].map(() => post(root, "api/keyed", { amount: 7 }, "never")));
    expect(await spent(root)).toBe(5);
    api.answer = echo;
    await post(root, "api/keyed", { amount: 7 }, "never");
    expect(await spent(root)).toBe(12);
  });

  test("a shared price comes back to the limits that counted it, whichever attempt ends last", async () => {
    const [calls, usd] = ["calls", "usd"].map((unit) => ({ unit, limit: 10, per: "366d" }));
    await add("users", { id: "late", apiKey: secretOf("late"), budgets: [calls] });
    const root = await hub.start({ usd: 50 }, "orchestrator", "late");
    const first = await attempt(root);
    await hub.apiAs("lead", "PATCH", "users/late", { budgets: [calls, usd] });
    const second = await attempt(root);
    await post(root, "api/plain", { amount: 7 });
    for (const refuse of [first, second]) await refuse();
    expect(await root.view()).toMatchObject({ budget: { usd: { spent: 7 } }, budgetLeft: { usd: 3, calls: 9 } });
  });

  test("a price that has come back is paid anew, also at a node whose clock is behind", async () => {
    const root = await hub.start({ usd: 50 });
    const refuse = await attempt(root);
    later(5_000);
    await refuse();
    vi.useRealTimers();
    expect((await post(root, "api/keyed", { amount: 5 }, "k")).status).toBe(200);
    expect(await spent(root)).toBe(5);
  });

  test("a price comes back even after its key has lapsed and been paid for again", async () => {
    const root = await hub.start({ usd: 50 });
    const [first, repeat] = [await attempt(root), await attempt(root)];
    later(61_000);
    const second = await attempt(root);
    const amounts = [];
    for (const refuse of [first, repeat, second]) amounts.push(await refuse().then(() => spent(root)));
    expect(amounts).toEqual([10, 5, 0]);
  });

  test("a call that is sent again with a renewed credential is charged once", async () => {
    const root = await hub.start({ usd: 5 });
    api.answer = (_, response) => json(response, {}, api.requests.length === 1 ? 401 : 200);
    expect((await post(root, "renewing/plain", { amount: 5 })).status).toBe(200);
    expect([api.requests.length, await spent(root)]).toEqual([2, 5]);
  });

  test("an MCP tool is charged, also when it fails, and is then refused", async () => {
    const root = await hub.start({ usd: 10 });
    const call = async (name, n) => (await post(root, "tools/mcp", toolCall(name, { n }))).result;
    await call("work", 4);
    tools.onCall = ({ id }, response) => json(response, { id, result: { isError: true, content: [] } });
    await call("work", "5");
    const refusal = JSON.parse((await call("work", 2)).content[0].text);
    expect(refusal).toMatchObject({ rule: "budget_exceeded", unit: "usd", limit: 10, left: 1 });
    expect((await call("spare", 0)).content[0].text).toContain("charged by n, which its schema lacks");
    expect([tools.of("tools/call").length, await spent(root)]).toEqual([2, 9]);
  });

  test("a held call is charged when it runs, and its approval does not lift the budget", async () => {
    const root = await hub.start({ usd: 1000 });
    const refund = (amount, note) => root.call("refund", { amount, note });
    for (const held of [
      [600, "first-wish"],
      [600, "first-wish"],
      [700, "second-wish"],
    ])
      expect((await refund(...held)).rule).toBe("approval_pending");
    expect(await spent(root)).toBe(0);
    for (const note of ["first-wish", "second-wish"]) await hub.decide((await hub.pending(note)).id, "lead");
    const replies = await Promise.all([1, 2, 3].map(() => refund(600, "first-wish")));
    expect(replies.filter(({ status }) => status === 200)).toHaveLength(1);
    expect([(await refund(700, "second-wish")).rule, await spent(root)]).toEqual(["budget_exceeded", 600]);
  });

  test("a gated handoff counts once while it waits, and comes back only if it is never approved", async () => {
    const root = await hub.start({ handoffs: 1 });
    const ask = (intent, more?) => root.hand("payer", undefined, { intent, ...more });
    const handoffs = () => spent(root, "handoffs");
    await ask("to-deny");
    await ask("to-deny");
    expect([await handoffs(), (await ask("too-many")).rule]).toEqual([1, "budget_exceeded"]);
    await hub.decide((await hub.pending("to-deny")).id, "lead", "deny");
    expect(await handoffs()).toBe(0);

    await ask("to-expire", { delegation_ttl: "1" });
    expect(await handoffs()).toBe(1);
    later(2_000);
    await expect.poll(handoffs, { timeout: 15_000 }).toBe(0);

    await ask("to-approve");
    await hub.decide((await hub.pending("to-approve")).id, "lead");
    const { id } = await ask("to-approve");
    expect((await hub.apiAs("user", "POST", `delegations/${id}/revoke`, {})).status).toBe(200);
    expect(await handoffs()).toBe(1);
  });

  test("a message that is sent to the gateway again is one handoff", async () => {
    const root = await hub.start({ handoffs: 1 });
    const [worker, message] = [caller(hub, "worker", root.token), agent.job(completes).message()];
    const replies = [...(await Promise.all([worker.send(message), worker.send(message)])), await worker.send(message)];
    expect(new Set(replies.map(({ result }) => result.task.id)).size).toBe(1);
    expect(await spent(root, "handoffs")).toBe(1);
  });

  const cheap = { order_info: { unit_price: 1 } };
  test.each([
    ["nested", { order_info: { unit_price: 1, unitPrice: 900 } }, "could read order_info.unitPrice as"],
    ["nested", { order_info: { unit_price: 1, "unit_price[]": 900 } }, "could read order_info.unit_price[] as"],
    ["nested", { ...cheap, orderInfo: { unit_price: 900 } }, "could read orderInfo.unit_price as"],
    ["nested", { ...cheap, "order-info": [{ UnitPrice: 900 }] }, "could read order-info.UnitPrice as"],
    ["nested", { ...cheap, "order_info[unit_price]": 900 }, "could read order_info[unit_price] as"],
    ["nested", { ...cheap, "order_info.unit_price": 900 }, "could read order_info.unit_price as"],
    ["nested", { "order_info.unit_price": 1, order_info: { Unit_Price: 900 } }, "is required"],
    ["map", { order_info: { unit_price: 1, UNIT_PRICE: 900 } }, "could read order_info.UNIT_PRICE as"],
    ["plain", { amount: 1, "amount[0]": 900 }, "could read amount[0] as"],
    ["plain?amount=900", { amount: 1 }, "takes no query parameter"],
    ["query?amount=1", { amount: 900 }, "given twice"],
    ["query?amount=1", { Amount: 900 }, "Amount"],
    ["query?amount=1&amount=900", {}, "must be a number"],
    ["typo", { total: 0, amount: 900 }, "which its schema lacks"],
    ["deep", { order_info: { unit_price: 0, price: 900 } }, "which its schema lacks"],
  ])("%s with %j is refused", async (path, input, cause) => {
    const reply = await post(await hub.start({ usd: 5 }), `api/${path}`, input);
    expect([reply.rule, reply.detail, api.requests]).toEqual(["invalid_input", expect.stringContaining(cause), []]);
  });

  test("names that are declared, or only similar, pass", async () => {
    const root = await hub.start({ usd: 9 });
    await post(root, "api/dotted", { "a.b": 1, ab: 900 });
    await post(root, "api/map", { order_info: { unit_price: 2, unit: "kg" }, order: { id: 7 }, unit_price: 900 });
    await post(root, "api/query?amount=4", { amount: 4, amount_note: "x", tax: { amount: 900 } });
    expect(await spent(root)).toBe(7);
  });

  test("a PATCH keeps every digit of a budget, and what has been spent", async () => {
    const budgets = [{ unit: "usd", limit: 5, per: "366d" }];
    await add("users", { id: "added", apiKey: "added-key-0123456789abcdef", budgets });
    const login = (
      await hub.form("/token", {
        grant_type: "client_credentials",
        client_id: "added",
        client_secret: "added-key-0123456789abcdef",
      })
    ).body.access_token;
    const { body } = await hub.delegate(login, "specialist");
    const hop = { token: (await hub.exchange(body.access_token, { client: "specialist" })).body.access_token };
    const patch = async (text) => {
      const headers = rpcHeaders(await hub.login("lead"));
      return (await fetch(`${hub.url}/api/v1/users/added`, { method: "PATCH", headers, body: text })).json();
    };
    await post(hop, "api/plain", { amount: 4 });
    await patch('{"budgets":[{"unit":"usd","limit":5.00000000000000000001,"per":"8784h"}]}');
    expect((await patch('{"groups":["finance"]}')).budgets[0].limit).toBe("5.00000000000000000001");
    expect((await patch('{"budgets":[{"unit":"usd","per":"1d"}]}')).detail).toContain("limit");
    expect((await post(hop, "api/plain", { amount: 2 })).detail).toContain("has 1.00000000000000000001 usd left");
  });
});
