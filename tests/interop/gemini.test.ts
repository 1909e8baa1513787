// A real coding agent, Gemini CLI, behind `legate connect`. Only its model is scripted.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { beforeAll, expect, test, vi } from "vitest";
import { caller, wordsOf } from "../gateway/caller.ts";
import { signedIn, startLegate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { modernServer } from "../tools/mcp-servers.ts";
import { COMMAND, installGemini, type ModelRequest, type Part, scriptedModel, USAGE } from "./gemini.ts";

vi.setConfig({ testTimeout: 120_000 });
const SOON = { timeout: 90_000, interval: 50 };
const PER_REPLY = USAGE.totalTokenCount;

let hub, user, folder, env, model;
/** The model's replies to come, and the requests that it has had in this task. */
let [replies, asked]: [Part[][], ModelRequest[]] = [[], []];

async function connect(id) {
  // It connects to MCP servers only in a folder that it trusts.
  const variables = ["GEMINI_API_KEY", "GEMINI_CLI_TRUST_WORKSPACE=true", `GOOGLE_GEMINI_BASE_URL=${model.url}`];
  const options = ["--cwd", folder, ...variables.flatMap((variable) => ["--env", variable])];
  const running = startLegate(["connect", ...options, "--", ...COMMAND], { env: { ...env, ...signedIn(hub.as(id)) } });
  await vi.waitUntil(() => running.output.stdout.includes("is connected") || running.child.exitCode !== null, SOON);
  expect(running.child.exitCode, running.output.stderr).toBeNull();
  return running;
}

beforeAll(async () => {
  const home = tempFolder();
  folder = realpathSync(tempFolder());
  const bin = await installGemini(home);
  model = closeAfter(
    await scriptedModel((request) => {
      asked.push(request);
      return replies.shift() ?? [{ text: "Done." }];
    }),
  );
  env = {
    HOME: home,
    PATH: bin + delimiter + process.env.PATH,
    GEMINI_API_KEY: "key-of-the-scripted-model",
  };
  const scope = ["code:*", "desk:*"];
  const { url } = await modernServer();
  hub = await testHub({
    users: [
      { id: "user", scope },
      { id: "lead", groups: ["admin"] },
    ],
    agents: ["coder", "doomed"].map((id) => ({ id, connect: true, scope })),
    resources: [{ id: "desk", protocol: "mcp", url, scope: ["desk:*"], operations: { echo: {}, primes: {} } }],
  });
  user = await hub.login("user");
  await connect("coder");
});

const calls = (name, args): Part[] => [{ functionCall: { name, args } }];
/** What the agent has told its model of each tool call. */
const results = () =>
  asked.flatMap(({ contents }) => contents.at(-1)?.parts.flatMap((part) => part.functionResponse?.response ?? []));

async function start(script: Part[][], { id = "coder", text = "Do the work", metadata = {} } = {}) {
  [replies, asked] = [script, []];
  const to = caller(hub, id, user);
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], metadata };
  const { task } = (await to.send(message, { returnImmediately: true })).result;
  const [room, delegation] = ["room", "delegation"].map((name) => task.metadata[`legate/${name}`]);
  const pending = async () => (await hub.api(user, "GET", `approvals?room=${room}&status=pending`)).body.items;
  const ended = async () => {
    const { result } = await to.rpc("GetTask", { id: task.id });
    return /COMPLETED|FAILED|REJECTED|CANCELED/.test(result.status.state) && result;
  };
  return {
    delegation,
    pending,
    approval: () => vi.waitUntil(async () => (await pending())[0], SOON),
    cancel: () => to.rpc("CancelTask", { id: task.id }),
    entries: async (type) => (await hub.entries(room)).filter((entry) => entry.type === type),
    tokens: async () => (await hub.api(user, "GET", `delegations/${delegation}`)).body.budget.tokens.spent,
    async endsAs(state) {
      const last = await vi.waitUntil(ended, SOON);
      expect(last.status.state, JSON.stringify(last.status)).toBe(`TASK_STATE_${state}`);
      expect(model.unexpected).toEqual([]);
      return last;
    },
  };
}

async function decide({ id }, decision) {
  expect((await hub.api(user, "POST", `approvals/${id}/decision`, { decision })).status).toBe(200);
}

const budget = (tokens) => ({ metadata: { "legate/budget": { tokens } } });

test("an edit is denied and then approved, each for one use, and the turn's tokens are counted", async () => {
  const path = join(folder, "greeting.txt");
  writeFileSync(path, "hello\n");
  const edit = (to) => calls("replace", { file_path: path, old_string: "hello", new_string: to, instruction: "Greet" });
  const run = await start(
    [
      [{ text: "I will read it." }, ...calls("read_file", { file_path: path })],
      edit("go away"),
      edit("hello, world"),
      edit("goodbye"),
      [{ text: "It greets " }, { text: "the world." }],
    ],
    budget(100_000),
  );
  for (const [before, proposed, decision] of [
    ["hello\n", "go away\n", "deny"],
    ["hello\n", "hello, world\n", "approve"],
    ["hello, world\n", "goodbye, world\n", "deny"],
  ]) {
    const approval = await run.approval();
    expect(approval).toMatchObject({ kind: "action", requester: "coder" });
    expect(approval.request.content).toMatchObject({
      kind: "edit",
      content: [{ type: "diff", path, oldText: before, newText: proposed }],
    });
    expect(readFileSync(path, "utf8")).toBe(before);
    await decide(approval, decision);
  }
  const task = await run.endsAs("COMPLETED");
  expect(readFileSync(path, "utf8")).toBe("hello, world\n");
  expect(task.artifacts[0].parts).toMatchObject([{ text: "I will read it.\n\nIt greets the world." }]);
  const denied = { error: expect.stringContaining("canceled by the user") };
  expect(results()).toEqual([{ output: "hello\n" }, denied, { output: expect.stringContaining("modified") }, denied]);
  const progress = JSON.stringify(await run.entries("task.progress"));
  expect(progress).toMatch(/greeting.txt: completed.*go away: failed.*hello, world: completed.*goodbye: failed/);
  expect(await run.tokens()).toBe(5 * PER_REPLY);
});

test("it calls a tool through the hub for the user, and is offered none that the task's scope lacks", async () => {
  const run = await start([calls("mcp_desk_echo", { message: "ping" })], { metadata: { "legate/scope": "desk:echo" } });
  await decide(await run.approval(), "approve");
  await run.endsAs("COMPLETED");
  const offered = asked[0].tools[0].functionDeclarations.map(({ name }) => name);
  expect(offered.filter((name) => name.startsWith("mcp_desk_"))).toEqual(["mcp_desk_echo"]);
  expect(results()).toEqual([{ output: expect.stringContaining("Echo: ping") }]);
  expect(await run.entries("call.started")).toMatchObject([{ chain: ["user", "coder"], delegation: run.delegation }]);
});

test("a turn that overdraws its budget is stopped before it asks to write", async () => {
  const path = join(folder, "costly.txt");
  const run = await start([calls("write_file", { file_path: path, content: "x" })], budget(PER_REPLY - 1));
  await vi.waitUntil(async () => asked.length > 0, SOON);
  expect(wordsOf(await run.endsAs("FAILED"))).toContain("overdrawn");
  expect([existsSync(path), await run.entries("approval.requested")]).toEqual([false, []]);
});

test("a request that looks like one of the agent's own commands goes to the model", async () => {
  const run = await start([], { text: " /extensions list" });
  expect((await run.endsAs("COMPLETED")).artifacts[0].parts).toMatchObject([{ text: "Done." }]);
  expect(JSON.stringify(asked[0].contents)).toContain("/extensions list");
});

/** The parent of each process that is running. A zombie has ended, though a container may have nobody to reap it. */
function parents(): Map<number, number> {
  const lines = execFileSync("ps", ["-A", "-o", "pid=,ppid=,stat="], { encoding: "utf8" }).trim().split("\n");
  const rows = lines.map((line) => line.trim().split(/\s+/)).filter(([, , state]) => !state.startsWith("Z"));
  return new Map(rows.map(([pid, parent]) => [Number(pid), Number(parent)]));
}

/** Has the agent run a long command. Gives that process and all above it, up to but without the connector. */
async function busy(id) {
  const file = `${id}.pid`;
  const command = `sh -c 'echo $$ > ${file}; exec sleep 100'`;
  const run = await start([calls("run_shell_command", { command })], { id, ...budget(100_000) });
  const approval = await run.approval();
  expect(approval.request.content).toMatchObject({ kind: "execute", title: command });
  await decide(approval, "approve");
  const path = join(folder, file);
  const pids = [await vi.waitUntil(() => existsSync(path) && Number(readFileSync(path, "utf8")), SOON)];
  const parentOf = parents();
  for (let pid = parentOf.get(pids[0]); pid && parentOf.get(pid) !== process.pid; pid = parentOf.get(pid))
    pids.push(pid);
  expect(pids.length).toBeGreaterThan(2);
  const left = (running = parents()) => pids.filter((pid) => running.has(pid));
  return { ...run, untilGone: () => expect.poll(left, { timeout: 15_000, interval: 200 }).toEqual([]) };
}

test("a cancel ends the agent and its command, and what the turn is known to have used is counted", async () => {
  const run = await busy("coder");
  await run.cancel();
  await run.endsAs("CANCELED");
  await run.untilGone();
  expect(asked).toHaveLength(1);
  expect(await run.tokens()).toBe(PER_REPLY);
});

test("the agent and its command end with a connector that is killed", async () => {
  const connector = await connect("doomed");
  const run = await busy("doomed");
  connector.child.kill("SIGKILL");
  await run.untilGone();
});
