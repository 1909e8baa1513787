import { randomUUID } from "node:crypto";
import { readFileSync, realpathSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { caller, wordsOf } from "../gateway/caller.ts";
import { legate, signedIn, startLegate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { secretOf, testHub } from "../support/hub.ts";

const SOON = { timeout: 15_000, interval: 25 };
const KEY = "key-of-the-model-0123456789";
const scripted = (settings = {}) => [
  process.execPath,
  resolve("tests/acp/scripted-agent.js"),
  JSON.stringify(settings),
];
const scope = ["code:*", "probe:*", "vault:*"];
const served = (id) => ({
  id,
  protocol: "mcp",
  connect: true,
  scope: [`${id}:*`],
  operations: { whoami: {}, die: {} },
});

const hub = await testHub({
  users: [
    { id: "user", scope },
    { id: "other", scope },
    { id: "lead", groups: ["admin", "security"] },
  ],
  agents: [
    ...["coder", "able", "single", "locked", "stopped", "killed", "broken", "twin"].map((id) => ({
      id,
      connect: true,
      scope,
    })),
    { id: "bound", connect: true, scope, binding: "dpop" },
    { id: "robot", scope, ownScope: scope, delegatesTo: ["coder"] },
  ],
  resources: [served("probe"), served("vault")],
});
const [user, other, lead] = await Promise.all(["user", "other", "lead"].map(hub.login));
const folder = realpathSync(tempFolder());

async function connect(id, command = scripted(), options = []) {
  const env = { ...signedIn(hub.as(id)), MODEL_KEY: KEY, UNRELATED: "of the parent" };
  const running = startLegate(["connect", ...options, "--", ...command], { env });
  await vi.waitUntil(() => running.output.stdout.includes("is connected") || running.child.exitCode !== null, 60_000);
  expect(running.child.exitCode, running.output.stderr).toBeNull();
  return running;
}

const ABLE = { promptCapabilities: { image: true, embeddedContext: true }, mcpCapabilities: { http: true } };
const [coder] = await Promise.all([
  connect("coder", scripted(), ["--cwd", folder, "--env", "MODEL_KEY"]),
  connect("able", scripted({ capabilities: ABLE }), ["--approvers", "security"]),
  connect("probe", [process.execPath, resolve("tests/tools/stdio-server.js")]),
]);

/** Starts a task whose prompt is a script for scripted-agent.js. */
async function start(steps, { id = "coder", parts = [], metadata = {}, token = user } = {}) {
  const file = join(tempFolder(), "ledger");
  writeFileSync(file, "");
  const text = JSON.stringify([["ledger", file], ...steps]);
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }, ...parts] };
  const to = caller(hub, id, token);
  const sent = await to.send(
    { ...message, metadata: { "legate/scope": "code:write", ...metadata } },
    { returnImmediately: true },
  );
  expect(sent.error).toBeUndefined();
  const { task } = sent.result;
  const [room, delegation] = ["room", "delegation"].map((name) => task.metadata[`legate/${name}`]);
  const ledger = () =>
    readFileSync(file, "utf8")
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  const approvals = async () => (await hub.api(lead, "GET", `approvals?room=${room}&status=pending`)).body.items;
  return {
    delegation,
    ledger,
    approvals,
    until: (state) => to.until(task.id, state),
    cancel: () => to.rpc("CancelTask", { id: task.id }),
    entries: async (type?) => (await hub.entries(room)).filter((entry) => !type || entry.type === type),
    approval: () => vi.waitUntil(async () => (await approvals())[0], SOON),
    pids: () => vi.waitUntil(() => ledger().find(Array.isArray), SOON),
  };
}

const decide = (token, { id }, decision) => hub.api(token, "POST", `approvals/${id}/decision`, { decision });
const answerOf = (task) => task.artifacts?.find(({ name }) => name === "code")?.parts[0].text;
const call = (toolCallId, fields, sessionUpdate = "tool_call") => ["update", { sessionUpdate, toolCallId, ...fields }];
const cost = (amount, currency = "USD") => [
  "update",
  { sessionUpdate: "usage_update", used: 0, size: 200_000, cost: { amount, currency } },
];
const tokens = (totalTokens) => ({ totalTokens, inputTokens: totalTokens - 1, outputTokens: 1 });
const usageOf = async (run) => (await run.entries("usage.reported")).map(({ data }) => data.usage);

/** A zombie has ended, though a container may have nobody to reap it. */
function isRunning(pid) {
  try {
    process.kill(pid, 0);
    return process.platform !== "linux" || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}
const untilGone = (pids) => vi.waitFor(() => expect(pids.filter(isRunning)).toEqual([]), SOON);

describe("a turn", () => {
  test("legate send gets the answer, with no scope named", async () => {
    const script = JSON.stringify([["say", "hel"], ["say", "lo"], call("a", { title: "Read" }), ["say", "done"]]);
    const { code, stdout, stderr } = await legate(["send", "coder", script], { env: signedIn(hub.as("user")) });
    expect([code, stdout.trim()], stderr).toEqual([0, "hello\n\ndone"]);
  });

  test("a flood of updates becomes a few short reports, and the answer is whole", async () => {
    const entries = [{ content: "Fix the bug", status: "in_progress", priority: "high" }];
    const flood = Array.from({ length: 600 }, (_, at) => [["say", `${at} `], call(`c${at}`, { title: `Read ${at}` })]);
    const run = await start([
      ["update", { sessionUpdate: "plan", entries }],
      ["sleep", 50],
      ...flood.flat(),
      ["repeat", "é", 1_000_000],
    ]);
    const answer = answerOf(await run.until("completed"));
    expect(answer === `${flood.map((_, at) => `${at} \n\n`).join("")}${"é".repeat(1_000_000)}`).toBe(true);
    const reports = (await run.entries("task.progress")).map(({ content }) => JSON.stringify(content));
    expect(reports.join()).toMatch(/\[>\] Fix the bug.*left out.*Read 599: pending/);
    expect(reports.length).toBeLessThan(15);
    expect(Math.max(...reports.map(({ length }) => length))).toBeLessThan(14_000);
  });

  test("an answer past the limit fails the task, which keeps what fitted", async () => {
    const task = await (
      await start([
        ["say", "first"],
        ["repeat", "x", 9_000_000],
        ["say", "last"],
      ])
    ).until("failed");
    expect([wordsOf(task), answerOf(task)]).toEqual([expect.stringContaining("the answer is cut short"), "first"]);
  });

  test("an image in the answer is an artifact", async () => {
    const content = { type: "image", mimeType: "image/png", data: "iVBORw==" };
    const task = await (await start([["update", { sessionUpdate: "agent_message_chunk", content }]])).until(
      "completed",
    );
    expect(task.artifacts[0].parts).toEqual([{ raw: "iVBORw==", mediaType: "image/png" }]);
  });

  test.for([
    ["max_tokens", "failed", "limit of tokens"],
    ["max_turn_requests", "failed", "limit of requests"],
    ["cancelled", "failed", "cancelled its own turn"],
    ["refusal", "rejected", "refused"],
    ["bored", "failed", "bored"],
  ])("the stop reason %s is %s", async ([stopReason, state, words]) => {
    const task = await (
      await start([
        ["say", "so far"],
        ["respond", { stopReason }],
      ])
    ).until(state);
    expect([wordsOf(task), answerOf(task)]).toEqual([expect.stringContaining(words), "so far"]);
  });

  test("the process has a clean environment, its folder, and no files or terminal of the client's", async () => {
    const run = await start([
      ["show"],
      ["request", "fs/read_text_file", { path: join(folder, "a") }],
      ["request", "terminal/create", { command: "true" }],
    ]);
    await run.until("completed");
    const [seen, ...codes] = run.ledger();
    expect(seen).toMatchObject({ cwd: folder, session: { cwd: folder, mcpServers: [] }, env: { MODEL_KEY: KEY } });
    expect(seen.initialize.clientCapabilities).toMatchObject({
      fs: { readTextFile: false, writeTextFile: false },
      terminal: false,
    });
    expect(Object.keys(seen.env).filter((name) => /LEGATE|UNRELATED/.test(name))).toEqual([]);
    expect(JSON.stringify(seen)).not.toContain(secretOf("coder"));
    expect(codes).toEqual([-32601, -32601]);
  });

  test("a secret is masked, also when it comes in pieces", async () => {
    const run = await start([
      ["say", "it is "],
      ["saySecret", 0, 20],
      ["sleep", 50],
      call("a", { title: "Read" }, "tool_call_update"),
      ["saySecret", 20],
      ["logSecret"],
      ["exit", 3],
    ]);
    const task = await run.until("failed");
    expect([answerOf(task), wordsOf(task)]).toEqual([
      "it is [credential]",
      expect.stringContaining("key [credential]"),
    ]);
    expect(JSON.stringify([await run.entries(), coder.output])).not.toContain(KEY.slice(0, 10));
  });
});

describe("parts", () => {
  const base64 = (text) => Buffer.from(text, "latin1").toString("base64");
  const plain = [
    { data: { n: 1 } },
    { raw: base64("a,b"), filename: "t.csv", mediaType: "text/csv" },
    { url: "https://example.com/a" },
  ];
  const binary = [
    { raw: base64("\x89PNG"), filename: "shot.png", mediaType: "image/png" },
    { raw: base64("\xff\0"), filename: "a.bin" },
  ];
  async function promptFor(id, parts) {
    const run = await start([["show"]], { id, parts });
    await run.until("completed");
    return run.ledger()[0].prompt;
  }

  test("reach an agent with no capabilities as text and links", async () => {
    expect(await promptFor("coder", plain)).toMatchObject([
      { text: '{"n":1}' },
      { text: "t.csv:\na,b" },
      { type: "resource_link", uri: "https://example.com/a" },
    ]);
  });

  test("are embedded for an agent that can take that", async () => {
    expect(await promptFor("able", [plain[0], ...binary])).toMatchObject([
      { resource: { mimeType: "application/json", text: '{"n":1}' } },
      { type: "image", data: binary[0].raw },
      { resource: { uri: "attachment:///a.bin", blob: binary[1].raw } },
    ]);
  });

  test("never start like one of the agent's own commands", async () => {
    const texts = ["/extensions list", " \n$about", "see /etc"];
    const file = { raw: base64("list"), filename: "/extensions" };
    expect((await promptFor("coder", [...texts.map((text) => ({ text })), file])).map(({ text }) => text)).toEqual([
      "The request says:\n/extensions list",
      "The request says:\n \n$about",
      "see /etc",
      "The request says:\n/extensions:\nlist",
    ]);
  });

  test("are refused by name", async () => {
    const run = await start([["show"]], { parts: [...binary, { url: `file://${folder}/a` }] });
    expect(wordsOf(await run.until("rejected"))).toMatch(
      /shot.png \(image\/png\).*no image.*a.bin.*binary.*part 4.*https/,
    );
    expect(run.ledger()).toEqual([]);
  });
});

describe("faults", () => {
  test.for([
    [["exit", 7], "exited with code 7"],
    [["print", "Loading…"], 'not the Agent Client Protocol: "Loading…"'],
    [["no such step"], "the agent failed at session/prompt"],
  ])("%j fails the task, with the end of the log", async ([step, words]) => {
    const said = wordsOf(await (await start([["log", "x".repeat(9000)], ["log", "last words"], step])).until("failed"));
    expect(said).toContain(words);
    expect(said).toContain("last words");
    expect(said.length).toBeLessThan(3000);
  });

  test("an agent that needs authentication says how to give it", async () => {
    await connect("locked", scripted({ needsSignIn: true }));
    const task = await (await start([], { id: "locked" })).until("failed");
    expect(wordsOf(task)).toMatch(/needs authentication \(it offers: API key\).*--env.*no saved login/s);
  });

  test.for([
    [["--", "no-such-agent"], 1, /cannot start no-such-agent: there is no such command/],
    [["--", "sh", "-c", "echo bad flag >&2; exit 4"], 1, /exited with code 4.*bad flag/s],
    [["--", "sh", "-c", "echo Welcome; sleep 60"], 1, /not the Agent Client Protocol: "Welcome"/],
    [["--", ...scripted({ version: 2 })], 1, /speaks version 2/],
    [["--cwd", join(folder, "none"), "--", "true"], 2, /there is no folder/],
    [["--approvers", "a b", "--", "true"], 2, /one group/],
    [["--idle", "5", "--", "true"], 2, /only for a stdio MCP server/],
    [["--env", "LEGATE_SECRET", "--", "true"], 2, /never given/],
    [["--id", "vault", "--approvers", "security", "--", "true"], 2, /only for a coding agent/],
    [["--id", "user", "--", "true"], 1, /it is a user/],
  ])("connect %j exits at once", async ([args, exit, words]) => {
    const env = signedIn(hub.as(args[0] === "--id" ? args[1] : "broken"));
    expect(await legate(["connect", ...args], { env })).toMatchObject({
      code: exit,
      stdout: "",
      stderr: expect.stringMatching(words),
    });
  });

  test("a connector whose name is taken exits", async () => {
    const first = await connect("twin", scripted(), ["--replica", "one"]);
    await connect("twin", scripted(), ["--replica", "one"]);
    expect(await first.done).toMatchObject({ code: 1, stderr: expect.stringContaining("taken over") });
  });
});

describe("a permission request", () => {
  const diff = { type: "diff", path: "/a.js", oldText: "1\n", newText: "2\n" };
  const ask = (fields = {}, ...more) => ["ask", { toolCallId: "e", title: "Run", ...fields }, ...more];

  test("shows the whole call to the user, who alone decides, for one use", async () => {
    const run = await start([
      call("e", { title: "Edit", kind: "edit", rawInput: { path: "old" }, locations: [{ path: "/a.js", line: 1 }] }),
      call("e", { rawInput: { path: "/a.js" }, content: [diff] }, "tool_call_update"),
      ask({ title: "Edit a.js" }),
      ask({ title: "Edit a.js" }),
    ]);
    const first = await run.approval();
    expect(first).toMatchObject({ kind: "action", requester: "coder", target: "user", gates: [] });
    expect(first.request).toEqual({
      action: "acp.tool-call",
      content: {
        toolCallId: "e",
        title: "Edit a.js",
        kind: "edit",
        rawInput: { path: "/a.js" },
        locations: [{ path: "/a.js", line: 1 }],
        content: [diff],
      },
    });
    expect(wordsOf(await run.until("auth_required"))).toBe("waiting for approval by user");
    expect((await decide(lead, first, "approve")).body.rule).toBe("not_an_approver");
    expect((await decide(other, first, "approve")).status).toBe(404);
    expect((await hub.api(user, "GET", "approvals?mayDecide=true")).body.items).toMatchObject([{ id: first.id }]);
    const shown = await legate(["approvals", "show", first.id], { env: signedIn(hub.as("user")) });
    expect(shown.stdout).toMatch(/action coder.*the approval of user.*Edit a.js/s);
    expect(run.ledger()).toEqual([]);
    await decide(user, first, "approve");
    await decide(user, await run.approval(), "deny");
    await run.until("completed");
    expect(run.ledger()).toEqual(["allow_once!", "reject_once!"]);
  });

  test("keeps the digits of a long number", async () => {
    const params =
      '{"sessionId":"one","toolCall":{"toolCallId":"n","rawInput":{"id":9007199254740993}},"options":[{"kind":"allow_once","name":"Yes","optionId":"y"}]}';
    const run = await start([
      ["print", `{"jsonrpc":"2.0","id":"raw","method":"session/request_permission","params":${params}}`],
      ["untilCancelled"],
    ]);
    const shown = await fetch(`${hub.url}/api/v1/approvals/${(await run.approval()).id}`, {
      headers: { authorization: `Bearer ${user}` },
    });
    expect(await shown.text()).toContain('"rawInput":{"id":9007199254740993}');
    await run.cancel();
  });

  test("is withdrawn when the agent takes it back, and the task goes on", async () => {
    const print = (message) => ["print", JSON.stringify({ jsonrpc: "2.0", ...message })];
    const options = [{ kind: "allow_once", name: "Yes", optionId: "y" }];
    const params = { sessionId: "one", toolCall: { toolCallId: "w", title: "Unwanted" }, options };
    const run = await start([
      print({ id: "raw", method: "session/request_permission", params }),
      ask(),
      print({ method: "$/cancel_request", params: { requestId: "raw" } }),
      ["untilCancelled"],
    ]);
    await vi.waitUntil(async () => (await run.approvals()).length === 2, SOON);
    const pending = await run.approvals();
    const [unwanted, wanted] = ["Unwanted", "Run"].map((title) =>
      pending.find(({ request }) => request.content.title === title),
    );
    expect((await hub.api(lead, "POST", `approvals/${unwanted.id}/withdraw`)).status).toBe(403);
    await decide(user, wanted, "approve");
    await vi.waitUntil(async () => (await run.approvals()).length === 0, SOON);
    expect((await hub.api(user, "GET", `approvals/${unwanted.id}`)).body).toMatchObject({
      status: "withdrawn",
      reason: "coder took the request back",
    });
    await run.until("working");
    await run.cancel();
  });

  test("goes to --approvers", async () => {
    const run = await start([ask()], { id: "able" });
    const approval = await run.approval();
    expect((await decide(user, approval, "approve")).body.rule).toBe("own_chain");
    await decide(lead, approval, "approve");
    await run.until("completed");
    expect(run.ledger()).toEqual(["allow_once!"]);
  });

  test.for([
    ["is too large", ask({ rawInput: "x".repeat(600_000) }), "reject_once!", "an approver is shown at most"],
    ["cannot be allowed once", ask({}, ["allow_always", "reject_always"]), "cancelled", "just once"],
  ])("that %s is rejected, with a word in the room", async ([, step, answer, words]) => {
    const run = await start([step]);
    await run.until("completed");
    expect([run.ledger(), await run.entries("approval.requested")]).toEqual([[answer], []]);
    expect(JSON.stringify((await run.entries()).filter(({ type }) => type.startsWith("note")))).toContain(words);
  });

  test("with no person behind it is rejected", async () => {
    const run = await start([ask()], { token: await hub.login("robot") });
    await run.until("completed");
    expect(run.ledger()).toEqual(["reject_once!"]);
    expect(JSON.stringify(await run.entries())).toContain("no person at its root");
  });

  test("is cancelled with its task", async () => {
    const run = await start([ask(), ["untilCancelled"]]);
    await run.approval();
    await run.cancel();
    await untilGone(await run.pids());
    expect(run.ledger().slice(0, 2)).toEqual(["session/cancel", "cancelled"]);
    expect(await run.approvals()).toEqual([]);
  });
});

describe.concurrent("an agent that ignores signals ends with all that it started", () => {
  test.for([
    ["a cancel", "coder", (run) => run.cancel()],
    ["a revocation", "coder", (run) => hub.api(user, "POST", `delegations/${run.delegation}/revoke`, {})],
    ["the connector's stop", "stopped", (_, { child }) => child.kill("SIGTERM")],
    ["the connector's death", "killed", (_, { child }) => child.kill("SIGKILL")],
  ])("at %s", async ([, id, end], { expect }) => {
    const connector = id === "coder" ? coder : await connect(id);
    const run = await start([["digIn"]], { id });
    const pids = await run.pids();
    expect(pids.filter(isRunning)).toHaveLength(2);
    await end(run, connector);
    await untilGone(pids);
    if (id !== "killed") expect(run.ledger()).toContain("session/cancel");
    if (id !== "stopped") return;
    expect((await connector.done).code).toBe(0);
    expect(wordsOf(await run.until("failed"))).toContain("shut down");
  });
});

test("a session is cancelled when its delegation expires", async () => {
  const brief = (await hub.delegate(user, "robot", { scope: "code:write", delegation_ttl: 5 })).body;
  const held = (await hub.exchange(brief.access_token, { client: "robot" })).body;
  const run = await start([["untilCancelled"]], { token: held.access_token });
  await untilGone(await run.pids());
  expect(run.ledger()).toContain("session/cancel");
});

test("a task past --max-processes is refused until a process has ended", async () => {
  await connect("single", scripted(), ["--max-processes", "1"]);
  const first = await start([["untilCancelled"]], { id: "single" });
  const pids = await first.pids();
  expect(wordsOf(await (await start([], { id: "single" })).until("rejected"))).toContain("--max-processes");
  await first.cancel();
  await untilGone(pids);
  await (await start([], { id: "single" })).until("completed");
});

describe("usage", () => {
  test("running totals count once", async () => {
    const costs = [0.1, 0.1, 0.1 + 0.2, 0.2].flatMap((amount) => [cost(amount), ["sleep", 30]]);
    const run = await start([...costs, cost(5, "$"), ["respond", { usage: tokens(120) }]], {
      metadata: { "legate/budget": { usd: 1, tokens: 500 } },
    });
    await run.until("completed");
    const { budget } = (await hub.api(user, "GET", `delegations/${run.delegation}`)).body;
    expect(budget).toMatchObject({ usd: { spent: 0.3 }, tokens: { spent: 120 } });
    expect(JSON.stringify(await run.entries())).toContain("no budget can count: 5 $");
  });

  test("an overdrawn budget stops the session, whose last tokens still count", async () => {
    const run = await start([["say", "so far"], cost(1.5), ["untilCancelled", tokens(40)]], {
      metadata: { "legate/budget": { usd: 1 } },
    });
    const task = await run.until("failed");
    expect([wordsOf(task), answerOf(task)]).toEqual([expect.stringMatching(/overdrawn.*1\.5 usd/), "so far"]);
    expect(run.ledger()).toContain("session/cancel");
    expect(await usageOf(run)).toEqual([{ usd: "1.5" }, { tokens: "40" }]);
  });

  const context = (used) => [
    ["update", { sessionUpdate: "usage_update", used, size: 200_000 }],
    ["sleep", 30],
  ];

  test.for([
    ["ends with its total", ["respond", { usage: tokens(900) }], "completed", 900],
    ["fails", ["exit", 1], "failed", 300],
  ])("the largest context is the least that counts for a turn that %s", async ([, last, state, spent]) => {
    const run = await start([...[100, 300, 200].flatMap(context), last], {
      metadata: { "legate/budget": { tokens: 1000 } },
    });
    await run.until(state);
    expect((await hub.api(user, "GET", `delegations/${run.delegation}`)).body.budget.tokens.spent).toBe(spent);
  });

  test("a context larger than the budget stops the turn", async () => {
    const run = await start([...context(501), ["untilCancelled"]], { metadata: { "legate/budget": { tokens: 500 } } });
    expect(wordsOf(await run.until("failed"))).toMatch(/overdrawn.*501 tokens/);
  });

  test("a cancelled turn's tokens count", async () => {
    const run = await start([["untilCancelled", tokens(7)]]);
    await run.pids();
    await run.cancel();
    await expect.poll(() => usageOf(run), SOON).toEqual([{ tokens: "7" }]);
  });
});

test.for([
  ["able", "HTTP"],
  ["coder", "the shim"],
  ["bound", "the connector, whose tokens are bound"],
])("%s gets the tools that its task reaches, through %s, until the task ends", async ([id]) => {
  if (id === "bound") await connect(id, scripted({ capabilities: ABLE }), ["--dpop"]);
  const steps = [["show"], ["tool", "probe", "whoami", {}], ["tool", "probe", "die", {}], ["sayServers"]];
  if (id !== "coder") steps.push(["toolWithoutToken"]);
  const run = await start(steps, { id, metadata: { "legate/scope": "probe:whoami" } });
  const task = await run.until("completed");
  const [{ session }, allowed, refused, ...statuses] = run.ledger();
  expect(statuses).toEqual(id === "coder" ? [] : [401]);
  expect(session.mcpServers.map(({ name, type }) => [name, type])).toEqual([
    ["probe", id === "coder" ? undefined : "http"],
  ]);
  expect([allowed.tools, allowed.result.isError ?? false]).toEqual([["whoami"], false]);
  expect(refused.result.content[0].text).toContain("insufficient_scope");
  expect(await run.entries("call.started")).toMatchObject([{ chain: ["user", id] }]);
  const [{ url, args, headers, env }] = session.mcpServers;
  const token = (headers ?? env)[0].value.replace("Bearer ", "");
  expect(answerOf(task)).not.toContain(token);
  const after = fetch(url ?? args[1], { method: "POST", headers: { authorization: `Bearer ${token}` } });
  expect(
    await after.then(
      ({ status }) => status,
      ({ cause }) => cause.code,
    ),
  ).toBe(id === "bound" ? "ECONNREFUSED" : 401);
});
