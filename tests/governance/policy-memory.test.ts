import { readFileSync } from "node:fs";
import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { peersIn } from "../../src/authority/ids.ts";
import { intersect, scopeFault } from "../../src/authority/scope.ts";
import { insideOf } from "../../src/authority/scope-template.ts";
import * as cardRecords from "../../src/hub/domain/directory/card-records.ts";
import { evaluateCall, mayCall } from "../../src/hub/domain/policy/call.ts";
import { compile } from "../../src/hub/domain/policy/compile.ts";
import { withCedar } from "../../src/hub/domain/policy/engine.ts";
import { evaluatePolicy, verdictOf } from "../../src/hub/domain/policy/evaluate.ts";
import * as histories from "../../src/hub/domain/policy/history.ts";
import { slotReader } from "../../src/hub/domain/policy/slots.ts";

/** The policies and the engine are real. The directory and the history are a `world` that each request brings. */
beforeEach(() => {
  const { historyIn } = histories;
  vi.spyOn(cardRecords, "adoptedCard").mockImplementation(async (sql, id) => sql.cards?.[id]);
  vi.spyOn(histories, "historyIn").mockImplementation((sql, ...rest) => sql.history ?? historyIn(sql, ...rest));
});
afterEach(() => vi.restoreAllMocks());

function setOf(text) {
  const set = compile([{ name: "rules.cedar", text }]);
  expect(set.faults, text).toBeUndefined();
  return set;
}
const sqlOf = (set, world = {}) => ({
  ...world,
  shared: async (table) => (table === "policies" ? set : world.root),
  find: async () => [],
});
const cedarRuns = () =>
  vi.spyOn(
    withCedar((cedar) => cedar),
    "statefulIsAuthorized",
  ).mock.calls;

const one = fc.constantFrom;
const some = (...values) => fc.subarray(values);
const joined = (strings, ...holes) => fc.tuple(...holes).map((values) => String.raw(strings, ...values));
const quoted = (values) => one(...values).map((value) => JSON.stringify(value));
const listed = (values) => fc.subarray(values, { minLength: 1, maxLength: 2 }).map((list) => JSON.stringify(list));

const SCOPES = ["pay:*", "pay:1", "pay:2", "*:1", "code"];
const GROUPS = ["g", "h", "\ufffd"];
const SETS = {
  "context.scope": SCOPES,
  "context.exactScope": SCOPES,
  "context.skills": ["read", "wipe", "*"],
  "context.chain": ["u", "a", "b"],
  "context.peers": ["p", "q"],
  "context.root.groups": GROUPS,
  "context.room.completed": ["a", "b"],
  'context["tree"].completed': ["a", "b"],
  "resource.labels": ["x", "y"],
};
const setTests = (sets) =>
  Object.entries(sets).map(([path, values]) =>
    fc
      .tuple(quoted(values), listed(values), one(...Object.keys(sets)), fc.nat(7))
      .map(
        ([member, list, other, at]) =>
          [
            `${path}.contains(${member})`,
            `${path}.containsAny(${list})`,
            `${path}.containsAll(${list})`,
            `${list}.containsAll(${path})`,
            `${list}.containsAny(${path})`,
            `${path}.isEmpty()`,
            `${path} == ${list}`,
            `${path}.containsAny(${other})`,
          ][at],
      ),
  );
const ENTITY = one('User::"u"', 'Agent::"a"', 'Agent::"b"', 'Group::"g"', 'Group::"h"', 'Resource::"r"');
const PARTY = one("principal", "resource");
const TESTS = [
  ...setTests(SETS),
  joined`context.depth ${one("==", "!=", ">", "<=")} ${one(1, 2)}`,
  joined`${PARTY} ${one("==", "!=", "in")} ${ENTITY}`,
  joined`${PARTY} is ${one("Agent", "User", 'User in Group::"g"')}`,
  joined`context.root.id ${one('== "u"', 'like "*~p"', 'like "u*"')}`,
  joined`context.${one("room", "tree")}.approved.contains({ by: "g", agent: ${quoted(["a", "b"])}, action: "plan" })`,
  joined`(resource has signature && ${one('resource.signature == "valid"', '["none"].contains(resource.signature)')})`,
  one(
    'principal in [Group::"g", Group::"h"]',
    "principal == resource",
    'action == Action::"access"',
    '(principal has groups && principal.groups.contains("g"))',
    '(principal is Agent && principal.labels.contains("x"))',
    '(principal is Agent && principal.signature != "valid")',
    "context.chain.contains(context.root.id)",
    "context.room == context.tree",
  ),
  // These are not understood, and the first may fail.
  one(
    'Agent::"a".labels.contains("x")',
    '{ it: resource }.it.labels.contains("x")',
    '{ it: context.room }.it.completed.contains("a")',
    '(if context.depth > 1 then context.scope else context.skills).contains("pay:1")',
    'ip(if context.depth > 1 then "10.0.0.1" else "127.0.0.1").isLoopback()',
  ),
];
const OVERFLOW = one("context.depth * 4611686018427387904 > 0");
const ARGUMENT_TESTS = [
  joined`context.input.amount ${one(">", "==", "<=")} ${one("500", "context.input.limit", "context.depth")}`,
  joined`context.input.to like ${quoted(["a*", "*a", "a*a", "*ab*b", "*a*a*", "a", "*"])}`,
  joined`context.input.to == ${quoted(["a", "\ufffd"])}`,
  joined`${listed(["a", "aa"])}.contains(context.input.to)`,
  joined`context${one(".input has amount", " has input.to", ".input.urgent", ".chain.contains(context.input.to)")}`,
  ...setTests({ "context.input.tags": ["x", "y"] }),
];

function policyOf(tests, action, resource) {
  const test = fc.oneof(...tests);
  const condition = fc.oneof(
    { arbitrary: test, weight: 3 },
    joined`(${test}) ${one("&&", "||", "==")} !(${test})`,
    joined`if ${test} then ${test} else ${test}`,
  );
  const principal = fc.oneof(
    { arbitrary: one(""), weight: 2 },
    one('== User::"u"', '== Agent::"a"', 'in Agent::"b"', 'in Group::"g"', 'in Group::"\ufffd"'),
    one("is Agent", "is User", 'is User in Group::"h"'),
  );
  const gate = one("", '@approval("g")', '@approval("h")');
  return joined`${gate} forbid (principal ${principal}, action ${action}, resource ${resource}) ${one("when", "unless")} { ${condition} };`;
}
const POLICY = fc.oneof(
  policyOf([...TESTS, OVERFLOW], one("", '== Action::"delegate"'), one("", "", '== Agent::"a"', "is Agent")),
  policyOf(TESTS, one("", 'in [Action::"access", Action::"delegate"]'), one("", "", 'in Resource::"r"')),
  policyOf(TESTS, one('in [Action::"access", Action::"r/pay"]', '== Action::"r/pay"'), one("")),
  policyOf(ARGUMENT_TESTS, one('== Action::"r/pay"'), one("", '== Resource::"r"')),
);

const groups = some("g", "h", "\ud83d");
const agent = fc.record({ kind: one("agent"), id: one("a", "b", "c"), labels: some("x", "y") });
const resource = fc.record({ kind: one("resource"), id: one("r", "r", "s"), labels: some("x", "y") });
const card = fc.record({ signature: one("valid", "none"), skills: some("read", "wipe") });
const history = fc.record({
  completed: some("a", "b"),
  approved: some(...["a", "b"].map((agent) => ({ by: "g", agent, action: "plan" }))),
});
const FIELDS = {
  by: fc.oneof(agent, fc.record({ kind: one("user"), id: one("u", "v"), groups })),
  target: fc.oneof(agent, resource),
  chain: fc.tuple(one("u", "v~p"), one("a", "b", "c~q")),
  depth: one(1, 2, 3),
  scope: fc.subarray([...SCOPES, "pay:3"], { maxLength: 2 }),
  paths: some("pay"),
  skill: one(undefined, "read", "wipe"),
  room: one("room", "room", undefined),
  root: fc.record({ kind: one("user"), groups }),
  cards: fc.record({ a: card, b: card }, { requiredKeys: [] }),
  history: fc.record({ room: history, tree: history }),
  amount: one(1, 2, 500, 500.5, 900, "many", undefined),
  limit: one(2, 600, undefined),
  to: one("a", "aa", "ab", "abb", "ba", "u", "\ud83d", undefined),
  urgent: one(true, false, undefined),
  tags: fc.option(some("x", "y"), { nil: undefined }),
};
/** Each request differs from the last in one thing, which is where a wrongly remembered answer would show. */
const CHANGES = fc.array(fc.oneof(...Object.entries(FIELDS).map(([name, value]) => fc.record({ [name]: value }))), {
  minLength: 40,
  maxLength: 40,
});

/** Everything that the schema promises, whatever the policies read. */
function wholeRequest(set, { by, target, chain, depth, scope, skill, room, root, cards, history }, inside = []) {
  const entity = ({ kind, id, labels, groups }) => ({
    uid: { type: kind[0].toUpperCase() + kind.slice(1), id },
    attrs: { user: { groups }, resource: { labels }, agent: { labels, signature: cards[id]?.signature ?? "none" } }[
      kind
    ],
    parents: (groups ?? []).map((id) => ({ type: "Group", id })),
  });
  const entities = [entity(by), entity(target)];
  const skills = cards[chain.at(-1)]?.skills ?? [];
  const none = { completed: [], approved: [] };
  const overlapped = set.literals.filter((text) => !scopeFault(text) && intersect([...scope, ...inside], [text])[0]);
  return {
    principal: entities[0].uid,
    action: { type: "Action", id: target.kind === "agent" ? "delegate" : "access" },
    resource: entities[1].uid,
    entities,
    context: {
      root: { id: chain[0], groups: root.groups },
      chain,
      peers: peersIn(chain),
      depth,
      scope: [...scope, ...overlapped],
      exactScope: scope,
      skills: [...skills, ...(skill ? [skill] : []), ...(skills.length > 0 ? [] : [...set.literals, "*"])],
      ...(room ? history : { room: none, tree: none }),
    },
  };
}

const PAY = { resource: "r", name: "pay", scope: "pay:{order}" };
const paying = (request, input) => ({
  ...request,
  action: { type: "Action", id: "r/pay" },
  context: { ...request.context, input },
});

function wholeCall(set, request, input) {
  const [first, policies] = [set.evaluate(request), set.byOperation.get("r/pay")];
  if (!policies || verdictOf(set, first).outcome === "deny") return verdictOf(set, first);
  const read = slotReader(input, undefined);
  const slots = policies.flatMap(({ slots }) => [...slots]).map(([name, slot]) => ({ name, ...read(slot) }));
  const values = Object.fromEntries(slots.filter((slot) => "value" in slot).map(({ name, value }) => [name, value]));
  const second = set.evaluate(paying(request, values));
  if (!second.error) return verdictOf(set, { forbidding: [...new Set([...first.forbidding, ...second.forbidding])] });
  const { unread } = slots.find(({ name }) => second.error.includes(name)) ?? {};
  const reason = `the policy ${second.policy} reads the argument ${unread}`;
  return { ...verdictOf(set, second), ...(unread && { rule: "invalid_input", reason }) };
}

function wholeMayCall(set, request) {
  const { scope, exactScope, ...context } = request.context;
  const unscoped = { ...request, context };
  return [unscoped, ...(set.byOperation.has("r/pay") ? [paying(unscoped, {})] : [])]
    .map((asked) => set.evaluate(asked, true))
    .every(({ forbidding }) => forbidding.every(({ gate }) => gate));
}

test("every answer is that of the whole set to the whole request", async () => {
  const [outcomes, runs, counts] = [new Set(), cedarRuns(), { asked: 0, remembered: 0 }];
  async function compare(set, state) {
    const cards = Object.entries(state.cards).map(([id, { signature, skills }]) => [
      id,
      { signature, card: { skills: skills.map((id) => ({ id })), capabilities: {} } },
    ]);
    const sql = sqlOf(set, { ...state, cards: Object.fromEntries(cards) });
    const before = runs.length;
    const verdict = await evaluatePolicy(sql, state);
    counts.asked++;
    if (runs.length === before) counts.remembered++;
    expect(verdict).toEqual(verdictOf(set, set.evaluate(wholeRequest(set, state))));
    outcomes.add(`${state.target.kind} ${verdict.rule ?? verdict.outcome}`);
    if (state.target.kind !== "resource") return;

    const { amount, limit, to, urgent, tags, paths } = state;
    const input = JSON.parse(JSON.stringify({ amount, limit, to, urgent, tags }));
    const call = await evaluateCall(sql, state, PAY, input, paths);
    expect(call).toEqual(wholeCall(set, wholeRequest(set, state, insideOf(paths)), input));
    expect(await mayCall(sql, state, PAY)).toBe(wholeMayCall(set, wholeRequest(set, state)));
    outcomes.add(`call ${call.rule ?? call.outcome}`);
  }
  const policies = fc.array(POLICY, { minLength: 1, maxLength: 4 });
  await fc.assert(
    fc.asyncProperty(policies, fc.record(FIELDS), CHANGES, async (texts, start, changes) => {
      // Cedar's validator refuses some of what is generated, such as a comparison of two types.
      const set = compile([{ name: "rules.cedar", text: texts.join("\n") }]);
      fc.pre(!set.faults);
      const state = { ...start };
      for (const change of changes) await compare(set, Object.assign(state, change));
    }),
    { seed: 19, numRuns: 100, endOnFailure: true },
  );
  for (const kind of ["agent", "resource", "call"])
    for (const outcome of ["allow", "wait", "policy_forbids", "policy_error"])
      expect(outcomes).toContain(`${kind} ${outcome}`);
  expect(outcomes).toContain("call invalid_input");
  expect(counts.remembered).toBeGreaterThan(counts.asked / 2);
}, 120_000);

test("a pattern tells apart the texts that Cedar does", async () => {
  const text = (...units) => fc.string({ unit: one(...units), maxLength: 4 });
  const target = { kind: "resource", id: "r", labels: [] };
  const state = { ...handoff("a", "pay:1", { target }), root: { groups: [] }, cards: {} };
  const texts = fc.array(text("a", "a", "b", "*", "😀", "\ud83d"), { minLength: 15, maxLength: 15 });
  await fc.assert(
    fc.asyncProperty(text("a", "a", "b", "*", "*", "\\*", "😀"), texts, async (pattern, all) => {
      const set = setOf(
        `forbid (principal, action == Action::"r/pay", resource) when { context.input.to like "${pattern}" };`,
      );
      for (const to of [...all, "a", "aa"])
        expect(await evaluateCall(sqlOf(set), state, PAY, { to })).toEqual(
          wholeCall(set, wholeRequest(set, state), { to }),
        );
    }),
    { seed: 19, numRuns: 40, examples: ["a*a", "*a*a", "*a*a*"].map((pattern) => [pattern, []]) },
  );
});

const TEN = readFileSync("bench/policies/ten.cedar", "utf8");
const handoff = (to, scope, more) => ({
  by: { kind: "user", id: "u", groups: [] },
  target: { kind: "agent", id: to, labels: [] },
  chain: ["u", to],
  depth: 1,
  scope: [scope],
  ...more,
});

test("Cedar runs once for handoffs that differ only in what no policy observes", async () => {
  const [sql, runs] = [sqlOf(setOf(TEN)), cedarRuns()];
  for (let n = 0; n < 50; n++)
    expect((await evaluatePolicy(sql, handoff(`agent-${n}`, `code:${n}`))).outcome).toBe("allow");
  expect(runs).toHaveLength(1);
  expect((await evaluatePolicy(sql, handoff("a", "*:1", { depth: 3 }))).rule).toBe("policy_forbids");
  expect((await evaluatePolicy(sql, handoff("a", "code:1", { depth: 3 }))).outcome).toBe("allow");
});

test("Cedar runs once for each side of a bound, whatever the amount and the order", async () => {
  const rule = 'forbid (principal, action == Action::"r/pay", resource) when { context.input.amount > 500 };';
  const [sql, runs] = [sqlOf(setOf(TEN + rule)), cedarRuns()];
  const target = { kind: "resource", id: "r", labels: [] };
  for (let amount = 480; amount < 520; amount++) {
    const access = handoff("a", `pay:${amount}`, { target });
    const { outcome } = await evaluateCall(sql, access, PAY, { amount, order: `order-${amount}` });
    expect(outcome).toBe(amount > 500 ? "deny" : "allow");
  }
  expect(runs).toHaveLength(3);
});

test("history is read only for a target whose policies read it", async () => {
  const sql = sqlOf(setOf(TEN));
  const { historyIn } = histories;
  await evaluatePolicy(sql, handoff("scribe", "code", { room: "room" }));
  expect(historyIn).not.toHaveBeenCalled();
  expect((await evaluatePolicy(sql, handoff("implementer", "code", { room: "room" }))).rule).toBe("policy_forbids");
  expect(historyIn).toHaveBeenCalledOnce();
});

test("history is loaded ahead by the policies in force alone, whatever was asked before", async () => {
  const targets = [
    { type: "Agent", id: "a" },
    { type: "Agent", id: "b" },
    { type: "Resource", id: "r" },
    { type: "Resource", id: "other" },
    undefined,
  ];
  async function loadedFor(set) {
    const rows = { find: async () => [], peek: () => set && Promise.resolve(set) };
    const loaded = await Promise.all(targets.map((target) => histories.loadHistory(rows, "room", target)));
    return targets.filter((_, at) => loaded[at]).map((target) => target?.id ?? "any");
  }
  const reading = (head) => setOf(`forbid (principal, ${head}) unless { context.tree.completed.contains("x") };`);
  expect(await loadedFor(reading('action, resource == Agent::"a"'))).toEqual(["a", "any"]);
  expect(await loadedFor(reading('action == Action::"delegate", resource'))).toEqual(["a", "b", "any"]);
  expect(await loadedFor(reading('action == Action::"r/pay", resource'))).toEqual(["r", "any"]);
  expect(await loadedFor(setOf("forbid (principal, action, resource) when { context.depth > 2 };"))).toEqual([]);
  expect(await loadedFor(undefined)).toEqual(["a", "b", "r", "other", "any"]);
});

test("past the selections that are parsed apart, and between two sets, each is judged by its own policies", async () => {
  const ids = Array.from({ length: 270 }, (_, n) => `a${n}`);
  const rule = (prefix) => (id) =>
    `@id("${prefix}${id}") forbid (principal, action, resource == Agent::"${id}") when { context.depth > 0 };`;
  const [many, other] = [setOf(ids.map(rule("")).join("\n")), setOf(rule("other-")("a0"))];
  const decidedBy = async (set, id, depth) =>
    (await evaluatePolicy(sqlOf(set), handoff(id, "code", { depth }))).determining.policies;
  for (const id of ids) expect(await decidedBy(many, id, 1)).toEqual([id]);
  expect(await decidedBy(other, "a0", 1)).toEqual(["other-a0"]);
  expect(await decidedBy(many, "a0", 2)).toEqual(["a0"]);
});
