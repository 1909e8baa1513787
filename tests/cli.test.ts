import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { loadConfig } from "legate/hub";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { program } from "../src/cli/program.ts";
import { legate, STARTING, signedIn, startLegate } from "./support/cli.ts";
import { tempFolder } from "./support/databases.ts";
import { CAST, closeAfter, testHub } from "./support/hub.ts";
import { freePort } from "./support/ports.ts";

const HOSTILE = "a\u001b[2Jb\u009b1mc\u202ed\re";
const SPELLED = "a\\u001b[2Jb\\u009b1mc\\u202ed\\u000de";

let hub;
const as = (id, args, options = {}) => legate(args, { env: signedIn(hub.as(id)), ...options });
const statusOf = async (id) => (await hub.api(await hub.login("lead"), "GET", `delegations/${id}`)).body.status;
const openedIn = ({ stderr }) => /^delegation ([^,]+)/.exec(stderr)[1];

function expectFailure(result, code, words) {
  expect(result.stderr).toMatch(/^legate: [^\n]+\n$/);
  expect(result.stderr).toContain(words);
  expect(result.code).toBe(code);
}

/** user -> orchestrator -> specialist, twice over below the root. */
async function openTree(intent = "Review PR #123") {
  const root = (await hub.delegate(await hub.login("user"), "orchestrator", { intent })).body;
  const child = async (scope) =>
    (await hub.delegate(root.access_token, "specialist", { client: "orchestrator", scope, intent })).body;
  return { root, first: await child("security-scan:pr-1"), second: await child("security-scan:pr-2") };
}

beforeAll(async () => {
  const url = `http://127.0.0.1:${await freePort()}`;
  hub = await testHub({ agents: [...CAST.agents, { id: "worker", url, scope: ["security-scan:*", "notes:*"] }] });
  const skill = (run) => ({ description: "A test skill", scope: "notes:any", run });
  const skills = {
    "security-scan": {
      description: "Scans",
      input: z.object({ target: z.string() }),
      run({ target }, task) {
        task.progress("reading");
        return { target, scope: task.scope, intent: task.intent, room: task.room };
      },
    },
    echo: skill(({ text }, task) => {
      task.progress(text);
      return text;
    }),
    notes: { description: "Publishes no scope", run: (_, task) => task.scope.join(" ") },
    fail: skill(({ text }) => Promise.reject(new Error(text))),
    ask: skill(async (_, task) => [
      await task.ask(`Name? ${HOSTILE}`),
      await task.ask("Age?", { schema: z.object({ age: z.number() }) }),
    ]),
    approve: skill(async (_, task) => (await task.approval("deploy", { group: "security" })).votes[0].by),
    wait: skill((_, task) => {
      task.progress("waiting");
      return once(task.signal, "abort");
    }),
  };
  closeAfter(await defineAgent({ name: "Worker", description: "Works", skills }).listen(hub.as("worker")));
});

describe("usage", () => {
  const leaves = (command) => (command.commands.length > 0 ? command.commands.flatMap(leaves) : [command]);
  const nameOf = (command) => (command.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name());

  test.each(leaves(program).map((command) => [nameOf(command), command]))(
    "%s has help with an example, and --json if it has a result to print",
    (name, command) => {
      let help = "";
      command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
      expect(help).toMatch(new RegExp(`Examples:.*${name}`, "s"));
      expect(help.includes("--json")).toBe(!/ (run|login|logout|export|schema)$/.test(name));
    },
  );

  test("--help prints that help, and exits 0", async () => {
    const helped = await legate(["delegations", "show", "--help"]);
    expect(helped).toEqual({ code: 0, stdout: expect.stringMatching(/Examples:.*delegations show/s), stderr: "" });
  });

  test.each([
    [["sned"], "Did you mean send?"],
    [["send"], "missing required argument 'agent'; see `legate send --help`"],
    [["send", "worker"], "nothing to send"],
    [["send", "worker", "--data", "{"], "not valid JSON"],
    [["send", "worker", "--data", "[]"], "must be a JSON object"],
    [["send", "worker", "hi", "--scope", ""], "must not be empty"],
    [["delegations", "list", "--limit", "0"], "whole number from 1"],
    [["delegations", "list"], "no hub is configured"],
    [["delegations", "list", "--id", "user"], "no hub is named"],
    [["delegations", "list", "--hub", "127.0.0.1:1"], "must start with http"],
    [["delegations", "list", "--hub", "http://127.0.0.1:1"], "not signed in at this hub"],
    [["delegations", "list", "--hub", "http://127.0.0.1:1", "--id", "user"], "set LEGATE_SECRET"],
    [["delegations", "list", "--hub", "http://127.0.0.1:1", "--as", "user"], "cannot be used with"],
    [["questions", "answer", "id"], "either text or --data"],
    [["token", "inspect"], "the token is empty"],
  ])("%j exits 2", async (args, words) => expectFailure(await legate(args), 2, words));
});

describe("init and serve", () => {
  test("init writes a private config with fresh secrets, and never overwrites", async () => {
    const cwd = tempFolder();
    const file = join(cwd, "legate.yaml");
    const { stdout } = await legate(["init"], { cwd });
    const other = JSON.parse((await legate(["init", "--json"])).stdout);
    const { apiKey } = loadConfig(file).users[0];
    expect(statSync(file).mode & 0o777).toBe(0o600);
    expect(apiKey).not.toBe(loadConfig(other.config).users[0].apiKey);
    expect(stdout).not.toContain(apiKey);
    expectFailure(await legate(["init"], { cwd }), 1, "exists already");
    expect(readFileSync(file, "utf8")).toContain(apiKey);
    await legate(["init", "--config", "my #2.yaml"], { cwd });
    const databases = [file, join(cwd, "my #2.yaml")].map((config) => loadConfig(config).database);
    expect(databases).toEqual([join(cwd, "legate.db"), join(cwd, "my--2.db")]);
  });

  test.each(["SIGINT", "SIGTERM"])("everything works straight after init, until %s", async (signal) => {
    const [cwd, port] = [tempFolder(), await freePort()];
    await legate(["init", "--port", `${port}`], { cwd });
    const served = startLegate(["serve", "--json"], { cwd });
    await expect.poll(() => served.output.stdout, STARTING).toBe(`{"url":"http://127.0.0.1:${port}"}\n`);
    expect(await legate(["delegations", "list", "--json"], { cwd })).toEqual({ code: 0, stdout: "[]\n", stderr: "" });
    served.child.kill(signal);
    expect((await served.done).code).toBe(0);
  });

  test("serve names a missing config, a wrong key and a port in use", async () => {
    const cwd = tempFolder();
    expectFailure(await legate(["serve"], { cwd }), 1, "legate init");
    writeFileSync(join(cwd, "bad.yaml"), `url: ${hub.url}\ntokens: { ttl: soon }\n`);
    expectFailure(await legate(["serve", "--config", "bad.yaml"], { cwd }), 1, "bad.yaml:2: tokens.ttl");
    writeFileSync(join(cwd, "legate.yaml"), `url: ${hub.url}\nencryptionKey: ${"ab".repeat(32)}\n`);
    expectFailure(await legate(["serve"], { cwd }), 1, `${new URL(hub.url).host}: the port is in use`);
  });
});

test("a config signs in as --as, and a wrong secret is refused unprinted", async () => {
  const cwd = tempFolder();
  const users = [{ id: "other", apiKey: hub.as("other").secret }, { id: "keyless" }];
  writeFileSync(join(cwd, "legate.yaml"), JSON.stringify({ url: hub.url, users }));
  const list = (...args) => legate(["delegations", "list", ...args], { cwd });
  expect(await list("--as", "other")).toEqual({ code: 0, stdout: "", stderr: "No delegations.\n" });
  expectFailure(await list(), 2, "no admin user");
  expectFailure(await list("--as", "nobody"), 2, "named nobody");
  expectFailure(await list("--as", "keyless"), 2, "no apiKey");
  const refused = await legate(["delegations", "list"], { cwd, env: signedIn({ ...hub.as("user"), secret: "n0pe" }) });
  expectFailure(refused, 1, "secret");
  expect(refused.stderr).not.toContain("n0pe");
});

test("variables from a file with CRLF sign in the command, and the library", async () => {
  const env = Object.entries(signedIn(hub.as("other"))).map(([name, value]) => [name, `${value}\r`]);
  expect((await legate(["agents", "show", "worker"], { env: Object.fromEntries(env) })).stdout).toContain("Worker");
  for (const [name, value] of env) vi.stubEnv(name, value);
  expect((await createClient().discover("worker")).card.name).toBe("Worker");
});

test("run signs a program in from the config, and ends as it does", async () => {
  const cwd = tempFolder();
  writeFileSync(
    join(cwd, "legate.yaml"),
    JSON.stringify({ url: hub.url, resources: [{ id: "api", secret: "s3cret-0123456789" }] }),
  );
  const script = 'echo "$LEGATE_HUB $LEGATE_ID $LEGATE_SECRET"; exit 3';
  const ran = await legate(["run", "api", "--", "sh", "-c", script], { cwd });
  expect(ran).toEqual({ code: 3, stdout: `${hub.url} api s3cret-0123456789\n`, stderr: "" });
  expectFailure(await legate(["run", "api", "./absent"], { cwd }), 1, "cannot run ./absent: there is no such program");
});

test("run keeps from the program the variables that the config reads", async () => {
  const cwd = tempFolder();
  const named = (name) => `\${${name}}`;
  const config = {
    url: hub.url,
    database: `${named("HOME")}/legate.db`,
    users: [{ id: "lead", apiKey: named("LEAD_KEY") }],
    resources: [{ id: "api", secret: named("LEGATE_SECRET") }],
  };
  writeFileSync(join(cwd, "legate.yaml"), JSON.stringify(config));
  const env = { HOME: cwd, LEAD_KEY: "lead-key-0123456789", LEGATE_SECRET: "s3cret-0123456789", MODEL: "m" };
  const ran = await legate(["run", "api", "--", "sh", "-c", 'echo "$HOME,$LEAD_KEY,$LEGATE_SECRET,$MODEL"'], {
    cwd,
    env,
  });
  expect(ran.stdout).toBe(`${cwd},,s3cret-0123456789,m\n`);
});

test.runIf(process.platform === "linux")("under run, one Ctrl-C in a terminal reaches the program once", async () => {
  const cwd = tempFolder();
  writeFileSync(
    join(cwd, "legate.yaml"),
    JSON.stringify({ url: hub.url, resources: [{ id: "api", secret: "s3cret-0123456789" }] }),
  );
  // It holds its parent still, since two signals that come together count as one.
  const program = `let signals = 0;
    process.on("SIGINT", () => {
      if (signals++ > 0) return;
      process.kill(process.ppid, "SIGCONT");
      setTimeout(() => process.exit(10 + signals), 500);
    });
    setTimeout(() => {
      process.kill(process.ppid, "SIGSTOP");
      console.log("ready");
    }, 200);
    setTimeout(() => {}, 20_000);`;
  writeFileSync(join(cwd, "program.js"), program);
  const command =
    'trap : INT; "$NODE" dist/src/cli/main.js run api -c "$IN/legate.yaml" -- "$NODE" "$IN/program.js"; exit $?';
  const child = spawn("script", ["-qec", command, "/dev/null"], {
    env: { ...process.env, SHELL: "/bin/sh", NODE: process.execPath, IN: cwd },
  });
  closeAfter({ close: () => child.kill() });
  await once(child.stdout, "data");
  child.stdin.write("\x03");
  expect((await once(child, "close"))[0]).toBe(11);
});

describe("send", () => {
  const scan = ["send", "worker", "--skill", "security-scan", "--data", '{"target":"pr-7"}'];

  test("hands over only the scope on the card, and keeps progress apart from the result", async () => {
    const result = await as("user", [...scan, "Look at PR 7"]);
    expect(JSON.parse(result.stdout)).toMatchObject({ scope: ["security-scan:pr-7"], intent: "Look at PR 7" });
    expect(result.stderr).toContain("working: reading\n");
    expect(result.code).toBe(0);
    expect(await statusOf(openedIn(result))).toBe("closed");
  });

  test("narrows to the target for a skill that publishes no scope", async () => {
    const { stdout } = await as("user", ["send", "worker", "--skill", "notes", "--data", '{"target":"a"}']);
    expect(stdout).toBe("notes:a\n");
  });

  test("takes --scope and --room, and prints one object with --json", async () => {
    const { room } = (await openTree()).root;
    const scope = ["notes:a", "security-scan:pr-7"];
    const result = await as("user", [...scan, "--scope", scope[0], "--scope", scope[1], "--room", room, "--json"]);
    expect(JSON.parse(result.stdout)).toMatchObject({ state: "completed", room, scope });
    expect(result.stderr).toBe("");
  });

  test("an agent's text cannot steer the terminal", async () => {
    const echo = ["send", "worker", "-", "--skill", "echo"];
    const shown = await as("user", echo, { input: `${HOSTILE}\nnext` });
    expect(shown.stdout).toBe(`${SPELLED}\nnext\n`);
    expect(shown.stderr).toContain(`working: ${SPELLED} next\n`);
    const { stdout } = await as("user", [...echo, "--json"], { input: HOSTILE });
    expect(stdout).toMatch(/^[ -~]+\n$/);
    expect(JSON.parse(stdout).task.artifacts[0].parts[0].text).toBe(HOSTILE);
  });

  test("a failed task, a refusal and an unknown agent exit 1", async () => {
    const failed = await as("user", ["send", "worker", `${HOSTILE}\nforged`, "--skill", "fail", "--json"]);
    expectFailure(failed, 1, `the task of worker failed: ${SPELLED} forged`);
    expect(JSON.parse(failed.stdout).state).toBe("failed");
    expectFailure(await as("user", [...scan, "--scope", "deploy:prod"]), 1, "deploy:prod");
    expectFailure(
      await as("user", ["send", "nobody", "hi"]),
      1,
      "nobody is not a registered agent; find the id with `legate agents list`",
    );
  });

  test("an error with advice of its own gets no second piece, and a missing config says how to get one", async () => {
    expect((await as("user", ["send", "nobody", "hi"])).stderr).toMatch(/^[^.]+`legate agents add`\n$/);
    expectFailure(await legate(["send", "worker", "hi", "--config", "none.yaml"]), 1, "write one with `legate init`");
  });

  test("a message that the agent refuses leaves no authority behind", async () => {
    const result = await as("user", ["send", "worker", "hi", "--skill", "juggle"]);
    expect(result).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("choose a skill of worker with --skill: "),
    });
    expect(await statusOf(openedIn(result))).toBe("closed");
  });

  test("without a terminal, it says how to answer a question, and waits", async () => {
    const sent = startLegate(["send", "worker", "--skill", "ask", "--json"], { env: signedIn(hub.as("user")) });
    async function waitingFor(form) {
      const hint = new RegExp(`legate questions answer (\\S+) ${form}`);
      await expect.poll(() => sent.output.stderr, STARTING).toMatch(hint);
      return hint.exec(sent.output.stderr)[1];
    }
    const first = await waitingFor("TEXT");
    expect(sent.output.stderr).toContain(`input-required: Name? ${SPELLED}\n`);
    expect((await as("user", ["questions", "list"])).stdout).toContain(`user -> worker  user  Name? ${SPELLED}\n`);
    expect((await as("user", ["questions", "answer", first, "Ada"])).stdout).toBe("Answered worker.\n");
    expectFailure(await as("user", ["questions", "answer", first, "Eve"]), 1, "already answered");
    await as("user", ["questions", "answer", await waitingFor("--data"), "--data", '{"age":36}']);
    expect(JSON.parse((await sent.done).stdout).task.artifacts[0].parts[0].data).toEqual(["Ada", { age: 36 }]);
  });

  // util-linux's `script` gives the command a terminal.
  test.runIf(process.platform === "linux")("in a terminal, it prompts, and the room may answer first", async () => {
    const child = spawn("script", ["-qec", '"$NODE" dist/src/cli/main.js send worker --skill ask', "/dev/null"], {
      env: { ...process.env, ...signedIn(hub.as("other")), NODE: process.execPath },
    });
    closeAfter({ close: () => child.kill() });
    let shown = "";
    child.stdout.on("data", (text) => (shown += text));
    await expect.poll(() => shown, STARTING).toMatch(/Name\?.*\n> $/s);
    const token = await hub.login("other");
    const [{ id }] = (await hub.api(token, "GET", "questions")).body.items;
    await hub.api(token, "POST", `questions/${id}/answer`, { answer: "Ada" });
    await expect.poll(() => shown, STARTING).toMatch(/Age\?.*\n> $/s);
    child.stdin.write('{"age":36}\n');
    expect((await once(child, "close"))[0]).toBe(0);
    expect(shown).toMatch(/"Ada",\s+{\s+"age": 36/);
  });

  test("shows a wait for approval, and has declared its skill", async () => {
    const sent = startLegate(["send", "worker", "--skill", "approve"], { env: signedIn(hub.as("user")) });
    await expect.poll(() => sent.output.stderr, STARTING).toContain("auth-required: waiting for approval by security");
    const lead = await hub.login("lead");
    const [{ id, delegation }] = (await hub.api(lead, "GET", "approvals?status=pending")).body.items;
    expect((await hub.api(lead, "GET", `delegations/${delegation}`)).body.skill).toBe("approve");
    await hub.api(lead, "POST", `approvals/${id}/decision`, { decision: "approve" });
    expect(await sent.done).toMatchObject({ code: 0, stdout: "lead\n" });
  });

  test("Ctrl-C cancels the task", async () => {
    const sent = startLegate(["send", "worker", "--skill", "wait"], { env: signedIn(hub.as("user")) });
    await expect.poll(() => sent.output.stderr, STARTING).toContain("waiting");
    sent.child.kill("SIGINT");
    const result = await sent.done;
    expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining("the task of worker is canceled") });
    expect(await statusOf(openedIn(result))).toBe("closed");
  });
});

test("agents add and edit warn of a delegate that is not registered, and a second add points to edit", async () => {
  const agents = (...args) => as("lead", ["agents", ...args]);
  const warned = { code: 0, stderr: expect.stringMatching(/^warning: no agent is named specalist yet[^\n]+\n$/) };
  expect(await agents("add", "triage", "--connect", "--delegates-to", "specalist", "worker")).toMatchObject(warned);
  expect(await agents("edit", "triage", "--delegates-to", "specalist", "*")).toMatchObject(warned);
  expect(await agents("edit", "triage", "--delegates-to", "specialist")).toMatchObject({ code: 0, stderr: "" });
  expectFailure(await agents("add", "triage", "--connect"), 1, "use `edit` in place of `add`");
  await agents("remove", "triage");
});

test("rooms are listed, posted in and followed", async () => {
  const { room } = (await openTree(`Findable ${HOSTILE}`)).root;
  const listed = await as("user", ["rooms", "list", "findable"]);
  expect(listed.stdout.split("\n")).toEqual([expect.any(String), expect.stringContaining(`Findable ${SPELLED}`), ""]);
  const following = startLegate(["rooms", "show", room, "--follow"], { env: signedIn(hub.as("user")) });
  expectFailure(await as("user", ["rooms", "post", room, `@intern ${HOSTILE}\nnext`]), 1, "gave no task to intern");
  await expect
    .poll(() => following.output.stdout, STARTING)
    .toContain(`message.posted  user  @intern ${SPELLED} next\n`);
  following.child.kill("SIGINT");
  expect(await following.done).toMatchObject({ code: 0, stderr: "" });
  const { stdout } = await as("user", ["rooms", "show", room, "--json"]);
  expect(
    stdout
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toEqual(await hub.entries(room));
  expectFailure(await as("other", ["rooms", "show", room, "--follow"]), 1, "room");
});

describe("delegations", () => {
  test("list filters, limits, and keeps each to one line", async () => {
    const { root, first, second } = await openTree("x\u001b[2J\ny");
    const list = ["delegations", "list", "--room", root.room];
    const lines = (await as("user", list)).stdout.trimEnd().split("\n");
    expect(lines).toHaveLength(4);
    expect(lines[1]).toMatch(/active .* user -> orchestrator -> specialist +security-scan:pr-2 +x\\u001b\[2J y$/);
    const limited = await as("user", [...list, "--limit", "2", "--json"]);
    expect(JSON.parse(limited.stdout).map(({ id }) => id)).toEqual([second.delegation_id, first.delegation_id]);
    expect(limited.stderr).toContain("raise --limit");
    expect((await as("user", [...list, "--status", "revoked", "--json"])).stdout).toBe("[]\n");
  });

  test("show draws the whole tree from any member", async () => {
    const { root, first, second } = await openTree();
    const { stdout } = await as("user", ["delegations", "show", first.delegation_id]);
    expect(stdout.split("\n").filter((line) => line.includes("->"))).toEqual([
      `user -> orchestrator  active, expires in 23h  ${root.delegation_id}`,
      `├─ orchestrator -> specialist  active, expires in 23h  ${first.delegation_id}  *`,
      `└─ orchestrator -> specialist  active, expires in 23h  ${second.delegation_id}`,
    ]);
    const tree = JSON.parse((await as("user", ["delegations", "show", second.delegation_id, "--json"])).stdout);
    expect(tree).toMatchObject({ id: root.delegation_id, children: [{ children: [] }, { id: second.delegation_id }] });
  });

  test("revoke ends all below, for those who may", async () => {
    const { root, first } = await openTree();
    const revoke = ["delegations", "revoke", root.delegation_id, "--reason", "wrong PR"];
    expectFailure(await as("other", revoke), 1, "delegation");
    expect((await as("user", revoke)).stdout).toBe(`Revoked ${root.delegation_id}, and 2 below it.\n`);
    expect(await statusOf(first.delegation_id)).toBe("revoked");
    expect((await as("user", revoke)).stdout).toContain("was revoked already");
  });

  test("a closed pipe is quiet", async () => {
    const listed = startLegate(["delegations", "list", "--json"], { env: signedIn(hub.as("other")) });
    listed.child.stdout.destroy();
    expect(await listed.done).toMatchObject({ code: 0, stderr: "" });
  });
});

describe("token inspect", () => {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

  test("offline, it shows the chain and says that it is unverified", async () => {
    const { first } = await openTree();
    const { code, stdout } = await legate(["token", "inspect", "-"], { input: `Bearer ${first.access_token}\r\n` });
    expect(stdout).toMatch(/^Status +UNVERIFIED.*Chain +user -> orchestrator -> specialist\n.*Expires .*\(in 4m\)/s);
    expect(stdout).not.toContain(first.access_token);
    expect(code).toBe(0);
  });

  test("with a hub, it tells an active token from a forged one and an ended one", async () => {
    const { first } = await openTree();
    const inspect = async (token) => {
      const { code, stdout } = await as("user", ["token", "inspect", token, "--json"]);
      return { code, ...JSON.parse(stdout) };
    };
    const live = await inspect(first.access_token);
    expect(live).toMatchObject({ code: 0, verified: true, active: true, expired: false });
    const forged = first.access_token.replace(/\..*\./, `.${encode({ ...live.claims, scope: "*" })}.`);
    expect(await inspect(forged)).toMatchObject({ code: 1, verified: false, active: false });
    await hub.api(await hub.login("user"), "POST", `delegations/${first.delegation_id}/revoke`);
    expect(await inspect(first.access_token)).toMatchObject({ code: 1, verified: true, active: false });
  });

  test("odd claims are shown as text, and a hub that is away verifies nothing", async () => {
    const token = `${encode({})}.${encode({ act: [null], exp: 1e300, scope: HOSTILE, aud: { toString: 1 } })}.`;
    const env = signedIn({ ...hub.as("user"), hub: `http://127.0.0.1:${await freePort()}` });
    const result = await legate(["token", "inspect", token], { env });
    expectFailure(result, 1, "UNVERIFIED: the hub could not be asked");
    expect(result.stdout).toContain(SPELLED);
    expect((await legate(["token", "inspect", token, "--offline"], { env })).code).toBe(0);
  });

  test("what is no JWT is named", async () => {
    expectFailure(await legate(["token", "inspect", "hello"]), 1, "not a JWT");
    expectFailure(await legate(["token", "inspect", `${encode({})}.${encode(7)}.`]), 1, "payload is not an object");
    expectFailure(await legate(["token", "inspect", "a".repeat(30_000)]), 1, "longer than");
    expectFailure(await legate(["token", "inspect"], { input: "a".repeat(70_000) }), 2, "larger than");
  });
});
