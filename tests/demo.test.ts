import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { devNull, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { refusedAfterwards, refusedElsewhere } from "../examples/pr-review/refusals.ts";

const CLI = fileURLToPath(new URL("../dist/src/cli/main.js", import.meta.url));
const CHAIN = ["user", "orchestrator", "specialist"];

vi.setConfig({ testTimeout: 60_000 });

let cwd;
beforeEach(() => {
  cwd = mkdtempSync(join(tmpdir(), "legate-test-"));
  mkdirSync(join(cwd, "tmp"));
});
afterEach(() => rmSync(cwd, { recursive: true, force: true }));

function start(...args) {
  const child = spawn(process.execPath, [CLI, "demo", ...args], {
    cwd,
    env: { ...process.env, TMPDIR: join(cwd, "tmp") },
    detached: true,
  });
  onTestFinished(() => void child.kill());
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  return { child, output, ended: once(child, "close").then(([code]) => ({ code, ...output })) };
}

const leftovers = () => readdirSync(join(cwd, "tmp"));

async function demo(...args) {
  const result = await start(...args).ended;
  expect(leftovers()).toEqual([]);
  return result;
}

function listening(stdout) {
  const urls = [...stdout.matchAll(/^ {2}\w+ +(http:\S+)$/gm)].map(([, url]) => url);
  expect(urls).toHaveLength(4);
  const answers = (url) =>
    fetch(url).then(
      () => url,
      () => [],
    );
  return Promise.all(urls.map(answers)).then((found) => found.flat());
}

function newFile(name, lines) {
  return ["--- /dev/null", `+++ ${name}`, `@@ -0,0 +1,${lines.length} @@`, ...lines.map((line) => `+${line}`)];
}

describe("legate demo", () => {
  test("shows the 13 steps, the token's claims, both refusals, the record and the report", async () => {
    const { code, stdout, stderr } = await demo();
    expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
    const steps = [...stdout.matchAll(/^ {1,2}(\d+) {2}/gm)].map(([, step]) => Number(step));
    expect(steps).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]);
    for (const shown of [
      "security-scan:pr-123 is within security-scan:*",
      /sub +"specialist"/,
      /act +\[{"sub":"orchestrator"},{"sub":"user"}\]/,
      "user -> orchestrator -> specialist (handoff token) GET /repos/acme/backend/pulls/123/files",
      "403 insufficient_scope: the token lacks the scope security-scan:pr-124",
      "401 invalid_token: the delegation has ended",
      /resource\.refused +user -> orchestrator -> specialist +the delegation has ended/,
      "2 vulnerabilities found",
      "src/db/orders.ts:9  sql-injection",
      /checked for secrets only.*\n +docs\/api\.md/,
      "Risk: critical",
    ])
      expect(stdout).toMatch(shown);
    expect(stdout).not.toMatch(/eyJ[\w-]+\.eyJ/);
    expect(await listening(stdout)).toEqual([]);
  });

  test("reads every page of a git change, and whole files where a hunk is not enough", async () => {
    const repo = join(cwd, "repo");
    mkdirSync(join(repo, "z z"), { recursive: true });
    const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: devNull };
    const git = (...args) =>
      execFileSync("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], { cwd: repo, env });
    const commit = () => git("add", ".") && git("commit", "-m", "change");
    const last = "z z/é 100%#?.js";
    const before = `const { exec: launch } = require("child_process");\n${"\n".repeat(20)}`;
    git("init", "-q");
    writeFileSync(join(repo, last), before);
    commit();
    for (let index = 0; index < 120; index++) writeFileSync(join(repo, `f${index}.js`), `export default ${index};\n`);
    writeFileSync(join(repo, last), `${before}export const list = (name) => launch("ls " + name);\n`);
    commit();

    const { code, stdout } = await demo("--repo", "repo", "--base", "HEAD~1", "--head", "HEAD", "--json");
    expect(code).toBe(0);
    expect(JSON.parse(stdout)).toEqual({
      findings: [{ file: last, line: 22, rule: "shell-injection", severity: "critical" }],
      risk_level: "critical",
      chain: CHAIN,
    });
  });

  test("prints neither a secret nor a file name's escapes, from a diff with CRLF", async () => {
    const secret = `ghp_${"wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"}`;
    const diff = [
      ...["--- a/.env", "+++ b/.env", "@@ -1 +1,2 @@", " DEBUG=1", `+GITHUB_TOKEN=${secret}`],
      ...newFile('"b/\\033[2J\\302\\233\\n.js"', ["eval(input);"]),
    ];
    writeFileSync(join(cwd, "change.diff"), `${diff.join("\r\n")}\r\n`);
    const { code, stdout, stderr } = await demo("--diff", "change.diff", "--once");
    expect(code).toBe(0);
    expect(stdout).toContain(".env:2  secret-github");
    expect(stdout).toContain("\\u001b[2J\\u009b\\u000a.js:1  eval");
    expect(stdout + stderr).not.toContain(secret.slice(4));
    expect(stdout).not.toMatch(/[^\P{Cc}\n]/u);
  });

  test("finds nothing in a clean change", async () => {
    const diff = newFile("b/find.js", ['export const find = (id) => db.query("SELECT * FROM t WHERE id = $1", [id]);']);
    writeFileSync(join(cwd, "clean.diff"), diff.join("\n"));
    const { code, stdout } = await demo("--diff", "clean.diff", "--json");
    expect([code, JSON.parse(stdout)]).toEqual([0, { findings: [], risk_level: "none", chain: CHAIN }]);
  });

  test.each([
    [["--diff", "missing\x1b.diff"], 1, "missing\\u001b.diff: no such file"],
    [["--repo", "nowhere", "--base", "a", "--head", "b"], 1, "nowhere: no such repository"],
    [["--repo", ".", "--base", "a"], 2, "add --head"],
    [["--diff", "a.diff", "--base", "a"], 2, "not both"],
    [["--stay", "--once"], 2, "cannot be used with"],
    [["--diff", ""], 2, "--diff needs a file"],
  ])("refuses %j", async (args, code, cause) => {
    expect(await demo(...args)).toEqual({ code, stdout: "", stderr: expect.stringContaining(cause) });
  });

  test.each([
    ["Ctrl-C", (pid) => process.kill(-pid, "SIGINT"), 130],
    ["the command is killed", (pid) => process.kill(pid, "SIGKILL"), null],
    ["the runner is killed with it", (pid) => process.kill(-pid, "SIGKILL"), null],
  ])("leaves nothing behind after %s", async (_, stop, code) => {
    const { child, output, ended } = start();
    while (!output.stdout.includes("  repos ")) await once(child.stdout, "data");
    expect(leftovers()).toHaveLength(1);
    stop(child.pid);
    expect(await ended).toMatchObject({ code, stderr: "" });
    await expect.poll(leftovers).toEqual([]);
    await expect.poll(() => listening(output.stdout)).toEqual([]);
  });

  test("fails if a resource does not refuse", async () => {
    const server = createServer((_, response) => response.end("[]")).listen(0, "127.0.0.1");
    onTestFinished(() => void server.close());
    await once(server, "listening");
    const url = `http://127.0.0.1:${server.address().port}`;
    await expect(refusedElsewhere(url, 124, "token")).rejects.toThrow("not refused for its scope");

    let now = Date.now();
    const clock = vi.spyOn(Date, "now").mockImplementation(() => (now += 1_000));
    onTestFinished(() => clock.mockRestore());
    await expect(refusedAfterwards(url, 123, "token")).rejects.toThrow("not refused once its task was over");
  });
});
