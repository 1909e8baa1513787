import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { onEachDatabase } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { mockApi } from "../tools/support.ts";

const scope = ["api:*"];
const touches = (named) => `when { context.scope.contains("${named}") }`;
const UNRELATED = `@id("no-payroll") forbid (principal, action, resource) ${touches("api:payroll:*")};`;
const SETS = [
  "",
  UNRELATED,
  onAgent("helper", '@approval("leads")') + onAgent("assistant", "", 'when { context.root.id == "other" }'),
  `${onAgent("assistant", '@approval("leads")', touches("api:orders:7"))}
   forbid (principal, action == Action::"access", resource == Resource::"api") when { context.depth > 1 };`,
  `@approval("leads") forbid (principal, action == Action::"access", resource) ${touches("api:orders:42")};
   @approval("leads") forbid (principal, action == Action::"shop/refund", resource) when { context.input.amount > 500 };
   forbid (principal, action == Action::"shop/refund", resource) when { context.input.amount > 5000 };`,
];

onEachDatabase("explain", (engine) => {
  let [hub, tokens, rooms] = [];
  beforeAll(async () => {
    const [policies, { url }] = [policyFolder(), await mockApi()];
    const input = { type: "object", properties: { amount: { type: "integer" } }, required: ["amount"] };
    const refund = { route: "POST /refunds", scope: "api:orders:42", input };
    const settings = {
      users: [
        { id: "user", scope },
        { id: "other", scope: ["api:orders:*"], budgets: [{ unit: "calls", limit: 0, per: "request" }] },
        { id: "lead", groups: ["admin", "leads"] },
        { id: "gone", scope, disabled: true },
      ],
      agents: [
        { id: "assistant", scope, delegatesTo: ["*"] },
        { id: "helper", scope: ["api:orders:*"], delegatesTo: ["assistant"] },
        { id: "retired", scope, disabled: true },
      ],
      resources: [
        { id: "api", scope },
        { id: "closed", scope, disabled: true },
        { id: "shop", scope, protocol: "http", url, operations: { refund } },
      ],
    };
    hub = governed(await testHub({ engine, policies, calls: { hold: "0s" }, ...settings }), policies);
    tokens = Object.fromEntries(
      await Promise.all(["user", "other", "lead"].map(async (id) => [id, await hub.login(id)])),
    );
    const open = async (id) => (await hub.api(tokens[id], "POST", "rooms", { title: id })).body.id;
    rooms = { user: await open("user"), other: await open("other"), none: "no-such-room" };
  });
  const explain = async (asked, by = "lead") => (await hub.api(tokens[by], "POST", "policies/explain", asked)).body;
  const head = async () => (await hub.api(tokens.lead, "GET", "entries?order=newest&limit=1")).body.items[0].id;

  /** Makes the requests, and has every handoff that waits approved. */
  async function really({ chain: [root, ...onward], scope, room, operation, input }) {
    const hops = [];
    let [held, holder] = [tokens[root], undefined];
    const note = ({ error, rule, scope }) =>
      hops.push(
        error === "authorization_pending" || rule === "approval_pending"
          ? { outcome: "wait" }
          : rule
            ? { outcome: "deny", rule }
            : { outcome: "allow", ...(scope && { scope: scope.split(" ") }) },
      );
    for (const to of onward) {
      if (operation && to === "shop") {
        const headers = { authorization: `Bearer ${held}`, "content-type": "application/json" };
        const sent = { method: "POST", headers, body: JSON.stringify(input) };
        note({ rule: (await (await fetch(`${hub.url}/resources/shop/refunds`, sent)).json()).rule });
      } else if (["api", "closed", "shop"].includes(to))
        note((await hub.exchange(held, { client: holder, audience: to, scope: scope?.join(" ") })).body);
      else {
        const fields = { scope: scope?.join(" "), room: holder ? undefined : room, intent: crypto.randomUUID() };
        let { body } = await hub.delegate(held, to, fields);
        note(body);
        if (body.error === "authorization_pending") {
          await hub.decide((await hub.pending(fields.intent)).id, "lead");
          ({ body } = await hub.delegate(held, to, fields));
        }
        if (!body.access_token) break;
        [held, holder] = [(await hub.exchange(body.access_token, { client: to })).body.access_token, to];
      }
    }
    return hops;
  }

  const often = (usual, ...rare) => fc.oneof({ arbitrary: usual, weight: 4 }, fc.constantFrom(...rare));
  const questions = fc
    .record({
      root: often(fc.constant("user"), "other"),
      agents: often(
        fc.constantFrom(["assistant"], ["helper"], ["assistant", "helper"], ["helper", "assistant"]),
        ["retired"],
        ["assistant", "retired"],
        ["assistant", "helper", "assistant"],
      ),
      end: often(fc.constantFrom(undefined, "api", "refund", "refund"), "closed", "shop"),
      scope: often(fc.constantFrom(undefined, "api:orders:42", "api:orders:*"), "api:orders:7", "api:payroll:1", "*"),
      room: often(fc.constantFrom(undefined, "user"), "other", "none"),
      amount: fc.constantFrom(5, 900, 9000, "much"),
    })
    .map(({ root, agents, end, scope, room, amount }) => ({
      chain: [root, ...agents, ...(end ? [end === "refund" ? "shop" : end] : [])],
      scope: scope && [scope],
      room: rooms[room],
      ...(end === "refund" && { operation: "refund", input: { amount } }),
    }));

  test("gives each hop the answer of a real request, and journals nothing", async () => {
    const seen = new Set();
    for (const [seed, set] of SETS.entries()) {
      await hub.use(set);
      for (const asked of fc.sample(questions, { seed, numRuns: 24 })) {
        const before = await head();
        const { hops } = await explain(asked, seed % 2 ? asked.chain[0] : "lead");
        expect(await head()).toBe(before);
        const real = await really(asked);
        expect(hops, JSON.stringify({ set, asked })).toMatchObject(real);
        for (const { outcome, rule } of real) seen.add(rule ?? outcome);
      }
    }
    const kinds =
      "allow wait policy_forbids scope_too_wide unknown_room unknown_delegate unknown_resource invalid_input";
    expect([...seen]).toEqual(expect.arrayContaining(kinds.split(" ")));
  }, 60_000);

  test("a rule about another scope does not refuse a chain", async () => {
    await hub.use(UNRELATED);
    const asked = { chain: ["user", "assistant", "api"], scope: ["api:orders:42"] };
    expect(await really(asked)).toMatchObject([{ outcome: "allow" }, { outcome: "allow" }]);
    expect((await explain(asked)).outcome).toBe("allow");
  });

  test("a call is refused by the user's budget", async () => {
    await hub.use("");
    const asked = { chain: ["other", "assistant", "shop"], operation: "refund", input: { amount: 1 } };
    expect((await really(asked)).at(-1).rule).toBe("budget_exceeded");
    expect((await explain(asked)).hops.at(-1).rule).toBe("budget_exceeded");
  });

  test("a gate leaves no approval, delegation or room behind", async () => {
    await hub.use(onAgent("assistant", '@approval("leads")'));
    const lists = () =>
      Promise.all(
        ["approvals", "delegations", "rooms"].map(async (list) => (await hub.api(tokens.lead, "GET", list)).body),
      );
    const before = await lists();
    const { hops } = await explain({ chain: ["user", "assistant", "helper", "api"] });
    expect(hops.map(({ outcome }) => outcome)).toEqual(["wait", "allow", "allow"]);
    expect(await lists()).toEqual(before);
  });

  test("a room that the caller may not read is answered as one that does not exist", async () => {
    await hub.use("");
    const inRoom = (room, by) => explain({ chain: ["user", "assistant"], room }, by);
    const absent = await inRoom(rooms.none, "user");
    expect(absent.hops).toMatchObject([{ rule: "unknown_room" }]);
    expect([await inRoom(rooms.other, "user"), await inRoom(rooms.other, "lead")]).toEqual([absent, absent]);
    expect((await inRoom(rooms.user, "user")).outcome).toBe("allow");
    const narrow = { grant_type: "client_credentials", scope: "api:orders:1" };
    tokens.narrowed = (await hub.form("/token", narrow, { client: "user" })).body.access_token;
    expect(await inRoom(rooms.user, "narrowed")).toEqual(absent);
  });

  test("a disabled or unknown user starts nothing, and a stop refuses every chain and stays in force", async () => {
    for (const root of ["gone", "nobody"])
      expect((await explain({ chain: [root, "assistant"] })).hops).toMatchObject([{ rule: "may_not_delegate" }]);
    await hub.api(tokens.lead, "POST", "stop", { reason: "A drill" });
    for (const asked of fc.sample(questions, { seed: 9, numRuns: 6 })) {
      const [{ hops }, real] = await Promise.all([explain(asked), really(asked)]);
      expect([hops, real]).toMatchObject([real, [{ rule: "hub_stopped" }]]);
    }
    expect((await hub.api(tokens.lead, "GET", "stop")).body.stopped).toBe(true);
  });
});
