import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { compile } from "../../src/hub/domain/policy/compile.ts";
import { EngineError, withCedar } from "../../src/hub/domain/policy/engine.ts";
import { loadPolicies } from "../../src/hub/maintenance/policy-check.ts";
import { run } from "../data/parts.ts";
import { readiness } from "../nodes/cluster.ts";
import { tempFolder } from "../support/databases.ts";
import { CAST, testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";

afterEach(() => vi.restoreAllMocks());

/** Makes a caller of Cedar hot, and then invalidates its code from inside a call. */
const DEOPTIMIZE = `
  const cedar = (await import("node:module")).createRequire(import.meta.url)("@cedar-policy/cedar-wasm/nodejs");
  cedar.preparsePolicySet("hot", { staticPolicies: "permit (principal, action, resource);" });
  const [a, state] = [{ type: "A", id: "a" }, { value: 1 }];
  const call = { principal: a, action: a, resource: a, entities: [], preparsedPolicySetId: "hot" };
  const ask = (context) => [cedar.statefulIsAuthorized({ ...call, context }), state.value];
  for (let i = 0; i < 30000; i++) ask({});
  console.log(ask({ toJSON() { state.value = 2.5; return {}; } })[0].response.decision);`;

const afterRunning = (source) =>
  new Promise((resolve) =>
    execFile(
      process.execPath,
      // Optimizing in the background would make the outcome depend on the machine's load.
      ["--no-concurrent-recompilation", "--input-type=module", "--eval", source + DEOPTIMIZE],
      (error, stdout, stderr) => resolve({ died: error !== null, stdout, stderr }),
    ),
  );

test.runIf(process.version.startsWith("v20."))("left to itself, V8 aborts in a call into Cedar", async () => {
  expect(await afterRunning("")).toMatchObject({ died: true, stderr: expect.stringMatching("unreachable code") });
});

test.each(["startHub", "policy check"])("it does not in a process that has run %s", async (way) => {
  const policies = policyFolder(onAgent("a"));
  const database = join(tempFolder(), "legate.db");
  const settings = { url: `http://127.0.0.1:${await freePort()}`, database, policies, log: "silent" };
  const source =
    way === "startHub"
      ? `await (await (await import("legate/hub")).startHub(${JSON.stringify(settings)})).close();`
      : `(await import("./dist/src/hub/maintenance/policy-check.js")).loadPolicies(${JSON.stringify(policies)});`;
  expect(await afterRunning(source)).toEqual({ died: false, stdout: "allow\n", stderr: "" });
});

const uid = { type: "Agent", id: "a" };
const asking = (context) => ({ principal: uid, action: uid, resource: uid, entities: [], context });
const WIPE = '@id("wipe") forbid (principal, action, resource) when { context.skills.contains("wipe") };';
const instance = () => withCedar((cedar) => cedar);

test("no text makes Cedar throw, or changes what it says of other text", () => {
  const set = compile([{ name: "a", text: WIPE }]);
  const before = instance();
  const unit = fc.constantFrom("\ud83d", "\ude00", "\0", "\\", '"', "\\ud83d", "\uffff", "\u2028", "a");
  const check = (skills, wipes) => {
    const { forbidding } = set.evaluate(asking({ skills: wipes ? [...skills, "wipe"] : skills }));
    expect(forbidding).toHaveLength(wipes ? 1 : 0);
  };
  fc.assert(fc.property(fc.array(fc.string({ unit })), fc.boolean(), check), { seed: 1, numRuns: 1_000 });
  expect(instance()).toBe(before);
});

test("after a throw or a trap, a new instance answers by the same policies", () => {
  const set = compile([{ name: "a", text: WIPE }]);
  const deep = `permit (principal, action, resource) when { ${"(".repeat(20_000)}true${")".repeat(20_000)} };`;
  for (const breaking of [
    (cedar) => cedar.isAuthorized({ ...asking({ text: "\ud83d" }), policies: {} }),
    (cedar) => cedar.checkParsePolicySet({ staticPolicies: deep }),
  ]) {
    const before = instance();
    expect(() => withCedar(breaking)).toThrow(EngineError);
    expect(instance()).not.toBe(before);
    expect(set.evaluate(asking({ skills: ["wipe"] })).forbidding).toMatchObject([{ id: "wipe" }]);
  }
});

test("the deepest policies that load can be evaluated once V8 has optimized Cedar", async () => {
  const shapes = [
    (n) => `when { ${"(".repeat(n)}context.depth > 1${")".repeat(n)} }`,
    (n) => `when { ${"[".repeat(n)}1${"]".repeat(n)}.isEmpty() == false }`,
    (n) => `when { ${"{a:".repeat(n)}1${"}".repeat(n)} has a }`,
    (n) => `when { ${"1 + ".repeat(n)}1 > 1 }`,
    (n) => `when { ${'resource == Agent::"b" || '.repeat(n)}true }`,
    (n) => `when { ${"if false then false else ".repeat(n)}true }`,
    (n) => "when { 2 > 1 } ".repeat(n),
  ];
  const deepest = shapes.map((shape) => {
    const load = (n) => loadPolicies(policyFolder(`forbid (principal, action, resource) ${shape(n)};`));
    expect(load(195).faults[0]).toMatch(/^rules.cedar:/);
    let n = 30;
    while (load(n + 1).set) n++;
    return load(n).files;
  });
  const source = `
    const { compile } = await import("./dist/src/hub/domain/policy/compile.js");
    for (const files of ${JSON.stringify(deepest)})
      process.stdout.write(String(compile(files).evaluate(${JSON.stringify(asking({ depth: 2 }))}).forbidding.length));`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--no-liftoff", "--input-type=module", "-e", source]);
  expect(stdout).toBe("1".repeat(shapes.length));
});

async function hubWith(text, agents = []) {
  const folder = policyFolder(text);
  return governed(await testHub({ policies: folder, agents: [...CAST.agents, ...agents] }), folder);
}

test("an agent whose skill was cut inside an emoji is judged like any other", async () => {
  const skill = (id) => ({ id, name: "n", description: "d", tags: ["t"] });
  const { card } = await mockAgent();
  const agent = (id, ...skills) => ({ id, scope: ["*"], card: { ...card, skills: skills.map(skill) } });
  const hub = await hubWith(WIPE, [agent("cut", "scan\ud83d"), agent("wiper", "\ude00", "wipe")]);
  await hub.apiAs("lead", "GET", "agents");
  expect((await hub.walk(["user", "cut"])).held).toBeDefined();
  expect((await hub.walk(["user", "wiper"])).rule).toBe("policy_forbids");
  expect((await hub.apiAs("user", "POST", "policies/explain", { chain: ["user", "cut"] })).body.outcome).toBe("allow");
});

test("policies in force that this node cannot read are reported, and not shown as none", async () => {
  const hub = await hubWith("");
  const files = JSON.stringify([{ name: "newer.cedar", text: "forbid (;" }]);
  await hub.use(onAgent("intern"));
  await run(hub.database, `update policies set digest = 'of a newer node', files = '${files}'`);
  for (const path of ["policies", "groups"])
    expect((await hub.apiAs("lead", "GET", path)).body).toMatchObject({
      status: 503,
      rule: "policy_error",
      detail: expect.stringMatching(/^newer\.cedar:1/),
    });
  expect(await run(hub.database, "select files from policies")).toEqual([{ files }]);
});

test("a failure of the engine refuses one request, and the hub is not ready while it lasts", async () => {
  // A policy tells the two scopes apart, so the second is not answered from memory.
  const observer =
    'forbid (principal, action, resource) when { context.scope.contains("notes:two") && context.depth > 5 };';
  const hub = await hubWith(`${onAgent("intern")}\n${observer}`);
  vi.spyOn(instance(), "statefulIsAuthorized").mockImplementation(() => {
    throw new WebAssembly.RuntimeError("unreachable");
  });
  const walk = (scope) => hub.walk(["user", "orchestrator"], { scope });
  expect(await walk("notes:one")).toMatchObject({
    rule: "policy_error",
    error_description: expect.stringMatching("the policy engine failed: unreachable"),
  });
  expect((await walk("notes:one")).held).toBeDefined();
  expect((await hub.walk(["user", "intern"])).rule).toBe("policy_forbids");
  expect((await readiness(hub)).code).toBe(200);

  expect(() => withCedar((cedar) => cedar.checkParseContext("\ud83d"))).toThrow(EngineError);
  const fs = createRequire(import.meta.url)("node:fs");
  const { readFileSync } = fs;
  const reading = vi.spyOn(fs, "readFileSync").mockImplementation((path, ...rest) => {
    if (`${path}`.endsWith(".wasm")) throw new Error("out of memory");
    return readFileSync(path, ...rest);
  });
  expect(await readiness(hub)).toMatchObject({ code: 503, cause: "the policy engine failed: out of memory" });
  expect((await walk("notes:two")).rule).toBe("policy_error");
  reading.mockRestore();
  expect((await readiness(hub)).code).toBe(200);
  expect((await walk("notes:two")).held).toBeDefined();
});
