import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { verdictOf } from "../examples/coding-team/prompts.ts";
import { apiAs } from "../examples/stage/api.ts";
import { inChromium, launchChromium } from "./support/browser.ts";
import { legate, signedIn, startLegate } from "./support/cli.ts";
import { seriousFindings, watchedPage } from "./support/console.ts";
import { tempFolder } from "./support/databases.ts";

const DEMO = ["demo", "--scenario", "coding-team"];
const SLOW = { timeout: 150_000 };
const PLAIN_GIT = { HOME: tempFolder(), XDG_CONFIG_HOME: "", GIT_CONFIG_NOSYSTEM: "1" };
const sh = (cwd, script) =>
  execFileSync("/bin/sh", ["-ec", script], {
    cwd,
    env: { ...process.env, ...PLAIN_GIT },
    encoding: "utf8",
    stdio: "pipe",
  });
const until = (look) => vi.waitUntil(look, { timeout: 120_000, interval: 100 });
const COMMIT = "git -c user.name=u -c user.email=u@example.com commit -q";

/** A demo whose hub stays up. Its person decides through the links that it prints. */
function staying(args, env = {}) {
  const TMPDIR = tempFolder();
  const demo = startLegate([...DEMO, "--stay", ...args], { env: { ...PLAIN_GIT, TMPDIR, ...env } });
  const { output, child } = demo;
  async function printed(pattern) {
    await until(() => pattern.test(output.stdout) || child.exitCode !== null);
    expect(output.stdout + output.stderr).toMatch(pattern);
    return pattern.exec(output.stdout);
  }
  let asLead;
  async function signIn() {
    const [, hub, code] = await printed(/as lead: (\S+)\/enter#(\S+)/);
    const headers = { "content-type": "application/json", origin: hub };
    const entered = await fetch(`${hub}/api/v1/session`, { method: "POST", headers, body: JSON.stringify({ code }) });
    expect(entered.status).toBeLessThan(300);
    const cookie = entered.headers
      .getSetCookie()
      .map((line) => line.split(";")[0])
      .join("; ");
    const { csrf } = await (await fetch(`${hub}/api/v1/session`, { headers: { cookie } })).json();
    return async (path, body?) => {
      const init = { method: body ? "POST" : "GET", headers: { ...headers, cookie, "legate-csrf": csrf } };
      return (await fetch(`${hub}/api/v1/${path}`, { ...init, body: JSON.stringify(body) })).json();
    };
  }
  async function user() {
    const [, file] = await printed(/\. '(.*env\.sh)'/);
    const [, hub, id, secret] = /HUB=(\S+) LEGATE_ID=(\S+) LEGATE_SECRET=(\S+)/.exec(readFileSync(file, "utf8"));
    return { hub, id, secret };
  }
  /** The approval that the run with this first word waits for. */
  async function waiting(word, action) {
    asLead ??= signIn();
    const api = await asLead;
    const pending = () => api("approvals?status=pending").catch(async () => expect.fail((await demo.done).stderr));
    const isIt = ({ rootIntent, request }) => rootIntent.includes(word) && request.action === action;
    const { id, request } = await until(async () => (await pending()).items.find(isIt));
    const decide = (decision) => () => api(`approvals/${id}/decision`, { decision });
    return { id, content: request.content, approve: decide("approve"), deny: decide("deny") };
  }
  const run = async (...words) => legate(words, { env: signedIn(await user()) });
  const left = () => readdirSync(TMPDIR);
  const runs = () =>
    readdirSync(
      join(
        TMPDIR,
        left().find((name) => name.startsWith("legate-demo")),
        "runs",
      ),
    );
  return { ...demo, TMPDIR, printed, user, waiting, run, left, runs };
}

describe("on the user's repository", SLOW, () => {
  const outside = tempFolder();
  const repo = join(outside, "my répo's 仓库");
  sh(
    outside,
    `git init -q lib; cd lib; ${COMMIT} --allow-empty -m lib; cd ..
     git init -q -b main "${repo}"; cd "${repo}"; mkdir src
     echo old > src/index.js; seq 50 > 'a name.txt'; echo 'echo hi' > run.sh; echo gone > gone.txt
     printf 'x\\r\\n' > dos.txt; echo kept > tracked.log; git add .; echo '*.log' > .gitignore; echo '*.txt text' > .gitattributes
     git -c protocol.file.allow=always submodule -q add ../lib lib; git add .gitignore .gitattributes; ${COMMIT} -m first
     git checkout -q --detach; echo stashed >> run.sh; git -c user.name=u -c user.email=u@example.com stash -q
     echo staged >> run.sh; git add run.sh; echo dirty >> src/index.js; echo mine > untracked.txt
     for hook in pre-commit post-commit post-checkout reference-transaction post-index-change; do
       printf '#!/bin/sh\\ntouch ${outside}/hook-ran\\n' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done`,
  );
  const git = (args) => sh(repo, `git -c core.quotePath=false ${args}`).trim();
  const branches = (word) => git(`for-each-ref --format='%(refname:short)' 'refs/heads/legate-${word}*'`);
  /** Every file but the objects and the team's branches. */
  const checkout = () =>
    readdirSync(repo, { recursive: true })
      .filter((name) => !/^\.git\/objects|heads\/legate-/.test(name) && statSync(join(repo, name)).isFile())
      .sort()
      .map((name) => [name, statSync(join(repo, name)).mtimeMs, readFileSync(join(repo, name), "hex")]);
  const before = checkout();

  const JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJzb21lb25lIn0.c2lnbmF0dXJlLW9mLW5vYm9keS1hdC1hbGwtMTIz";
  const SCRIPTS = join(outside, "scripts.json");
  const scripts = {
    Everything: {
      architect: "echo junk > plan.md; echo Plan it.",
      implementer: `if grep -qx 'FAILED: broken'; then rm broken; exit; fi
        pwd > ${outside}/worktree; test "$MODEL_KEY" = a-key-for-the-model; test -z "$OTHER_SECRET$LEGATE_SECRET"
        test "$(cat src/index.js)" = old; test ! -e untracked.txt
        printf 'new \\342\\200\\256\\033[2J\\n' > src/index.js; git mv 'a name.txt' 'é name.txt'; git commit -qam mine
        echo x >> run.sh; git stash -q; git checkout -qb elsewhere; echo '*.js -diff' >> .gitattributes
        chmod +x run.sh; rm gone.txt; printf '\\0\\1\\2' > logo.bin; ln -s src link; echo x > debug.log; touch broken`,
      reviewer: "echo junk > review.md; echo more >> run.sh; echo '**VERDICT: APPROVE**'",
    },
    Denied: { implementer: "printf '\\0denied' > denied.bin" },
    Unplanned: { implementer: `touch ${outside}/implemented` },
    Large: { implementer: "seq 100000 > large.lock; echo small > small.txt" },
    Token: { implementer: `echo ${JWT} > fixture.txt` },
    Mumbling: { implementer: "echo m > m.txt", reviewer: "echo 'VERDICT: APPROVE'; echo 'or perhaps not'" },
    Hanging: { implementer: `cat >> ${outside}/hanging; touch hang` },
    Nested: {
      implementer: `cat >> ${outside}/nested; git init -q inner; cd inner; echo work > file; ${COMMIT} --allow-empty -m x`,
    },
    Interrupted: { implementer: `echo half > half.txt; echo $$ > ${outside}/pid; exec sleep 300` },
    Simple: { implementer: "echo simple > simple.txt" },
  };
  writeFileSync(SCRIPTS, JSON.stringify(scripts));
  const AGENT = `'${process.execPath}' '${resolve("tests/support/shell-agent.js")}'`;
  const TEST = `touch coverage.out; echo x >> run.sh; test -z "$MODEL_KEY$OTHER_SECRET" || exit 9
    if test -e hang; then seq 1000000; sleep 300; fi; if test -e broken; then echo FAILED: broken; exit 1; fi`;
  const job = (request, at = repo) => [
    "--repo",
    at,
    "--agent",
    AGENT,
    "--test",
    TEST,
    "--request",
    request,
    "--env",
    `SCRIPTS=${SCRIPTS}`,
  ];
  const env = { MODEL_KEY: "a-key-for-the-model", OTHER_SECRET: "not for the agent" };
  const team = staying(
    [...job("Everything at once"), "--env", "MODEL_KEY", "--rounds", "2", "--test-timeout", "3"],
    env,
  );

  /** Starts another run, and approves its plan. */
  async function planned(word) {
    const sent = team.run("send", "planner", word);
    await (await team.waiting(word, "plan")).approve();
    return { sent };
  }
  const keptPatch = (word) =>
    join(
      team.TMPDIR,
      team.left().find((name) => name.startsWith(`legate-${word}`)),
    );

  test("the branch has one commit with exactly the approved tree", async () => {
    await (await team.waiting("Everything", "plan")).approve();
    const { id, content, approve } = await team.waiting("Everything", "diff");
    expect(branches("")).toBe("");
    writeFileSync(join(readFileSync(join(outside, "worktree"), "utf8").trim(), "late.txt"), "after the review");
    await team.printed(/│ \+new ‹U\+202E›‹U\+001B›\[2J/);
    await approve();
    const [, branch] = await team.printed(/The change is on the branch (\S+):/);

    expect(git(`rev-list --parents ${branch} ^HEAD`)).toBe(`${content.commit} ${git("rev-parse HEAD")}`);
    expect(git(`log -1 --format='%an: %s' ${branch}`)).toBe("Legate coding team: Everything at once");
    expect(git(`diff-tree -r -M --name-status HEAD ${branch}`).split("\n")).toEqual([
      ...["M\t.gitattributes", "D\tgone.txt", "A\tlink", "A\tlogo.bin", "M\trun.sh", "M\tsrc/index.js"],
      "R100\ta name.txt\té name.txt",
    ]);
    expect(git(`show ${branch}:run.sh`)).toBe("echo hi");
    expect(git("fsck --no-dangling")).toBe("");
    expect(content.notShown).toMatch("Binary content is not shown");
    expect(team.output.stdout).toMatch(/tests, which fail.*FAILED: broken.*round 2 of 2.*tests, which pass/s);

    const { stdout } = await team.run("approvals", "show", id);
    for (const line of [
      "new mode 100755",
      "rename to é name.txt",
      "-old",
      "Binary files /dev/null and b/logo.bin differ",
    ])
      expect(stdout).toContain(`\n│ ${line}\n`);
    expect(stdout).not.toMatch(/[^\P{Cc}\t\n]|\u202e/u);
  });

  test("runs at once do not collide: a denial leaves a patch and no branch, and what is not shown is said", async () => {
    const unplanned = team.run("send", "planner", "Unplanned");
    const [denied, large, token] = await Promise.all(["Denied", "Large", "Token"].map(planned));
    await (await team.waiting("Unplanned", "plan")).deny();
    await (await team.waiting("Denied", "diff")).deny();

    const big = await team.waiting("Large", "diff");
    expect(big.content).toMatchObject({
      files: expect.stringMatching("large.lock"),
      diff: expect.stringMatching(/\+small/),
    });
    const [, whole] = /leaves out 1 of the 2 files\. The whole change is in (.*)/.exec(big.content.notShown);
    expect(readFileSync(whole, "utf8")).toContain("\n+100000\n");
    const secret = await team.waiting("Token", "diff");
    expect(secret.content.notShown).toMatch("None of the diff is shown");
    await Promise.all([big.approve(), secret.approve()]);

    expect(await unplanned).toMatchObject({ code: 1, stderr: expect.stringMatching("plan was not approved") });
    expect(existsSync(join(outside, "implemented"))).toBe(false);
    expect(await denied.sent).toMatchObject({ code: 1, stderr: expect.stringMatching("diff was not approved") });
    expect(branches("denied") + branches("unplanned")).toBe("");
    await team.printed(/No branch was made.*git apply.*legate-denied/);
    expect(sh(tempFolder(), `git apply '${keptPatch("denied")}'; cat denied.bin`)).toBe("\0denied");
    const changed = async ({ sent }) => git(`diff-tree -r --name-only HEAD ${JSON.parse((await sent).stdout).branch}`);
    expect([await changed(large), await changed(token)]).toEqual(["large.lock\nsmall.txt", "fixture.txt"]);
  });

  test("an unreadable review, tests that hang and a nested repository each fail their run", async () => {
    const [mumbling, hanging, nested] = await Promise.all(["Mumbling", "Hanging", "Nested"].map(planned));
    expect(await mumbling.sent).toMatchObject({ code: 1, stderr: expect.stringMatching("gave no verdict") });
    expect(await hanging.sent).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/round 2 was the last.*stopped after 3 s/),
    });
    expect(await nested.sent).toMatchObject({ code: 1, stderr: expect.stringMatching("repository within the change") });
    const prompts = readFileSync(join(outside, "hanging"), "utf8");
    expect([prompts.match(/You are the implementer/g).length, prompts.length < 10_000]).toEqual([2, true]);
    expect(branches("mumbling") + branches("hanging") + branches("nested")).toBe("");
    expect(readFileSync(keptPatch("mumbling"), "utf8")).toContain("+m\n");
    expect(readFileSync(join(keptPatch("nested"), "files/inner/file"), "utf8")).toBe("work\n");
    expect(team.runs()).toEqual([]);
  });

  test("policy refuses work that skips an approval", async () => {
    for (const [agent, policy] of Object.entries({ implementer: "plan-first", deliverer: "diff-first" }))
      expect(await team.run("send", agent, "Now")).toMatchObject({ code: 1, stderr: expect.stringMatching(policy) });
  });

  test("Ctrl-C ends the agent, removes the worktree and keeps the work; the checkout was never touched", async () => {
    await planned("Interrupted");
    const pid = await until(
      () => existsSync(join(outside, "pid")) && Number(readFileSync(join(outside, "pid"), "utf8")),
    );
    team.child.kill("SIGINT");
    expect(await team.done).toMatchObject({ code: 130, stderr: "" });
    expect(readFileSync(keptPatch("interrupted"), "utf8")).toContain("+half\n");
    expect(team.left().filter((name) => name.startsWith("legate-demo"))).toEqual([]);
    expect(sh(outside, `ps -o stat= -p ${pid} || true`)).toMatch(/^(Z.*\n)?$/);
    expect(checkout()).toEqual(before);
    expect(existsSync(join(outside, "hook-ran"))).toBe(false);
  });

  test("--approve-all works from --base in a shallow clone, under the user's name", async () => {
    const clone = join(tempFolder(), "clone");
    sh(
      outside,
      `cd lib; ${COMMIT} --allow-empty -m second; git clone -q --depth 1 "file://$PWD" ${clone}; cd ${clone}
      git config user.name Zoë; git config user.email z@example.com; git commit -q --allow-empty -m third`,
    );
    const args = [...DEMO, ...job("Simple", clone), "--base", "HEAD~", "--approve-all", "--json"];
    const { stdout, stderr } = await legate(args, { env: PLAIN_GIT });
    expect(stderr).toBe("");
    const { branch, ...result } = JSON.parse(stdout);
    expect(result).toMatchObject({
      state: "completed",
      answered_by: "script",
      chain: ["user", "planner", "architect"],
    });
    expect(sh(clone, `git log --format='%an %s' ${branch}`)).toBe("Zoë Simple\nu second\n");
  });

  test.skipIf(process.platform !== "linux")(
    "in a terminal the person answers there, and --once approves nothing",
    async () => {
      const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;
      const command = [process.execPath, resolve("dist/src/cli/main.js"), ...DEMO, ...job("Simple"), "--once"];
      const options = {
        env: { ...process.env, ...PLAIN_GIT, TMPDIR: tempFolder(), SHELL: "/bin/sh" },
        timeout: 120_000,
      };
      const child = spawn("script", ["-qec", command.map(quoted).join(" "), "/dev/null"], options);
      let seen = "";
      child.stdout.on("data", (text) => {
        seen += text;
      });
      for (const [what, answer] of [
        ["plan", "y"],
        ["diff", ""],
      ]) {
        await until(() => seen.includes(`Do you approve the ${what}?`));
        child.stdin.write(`${answer}\n`);
      }
      expect(await once(child, "close")).toEqual([0, null]);
      expect(seen).toMatch(/\+simple.*denies the diff.*No branch was made.*The task is rejected/s);
      expect(branches("simple")).toBe("");
    },
  );

  test("bad input is refused, and nothing is made", async () => {
    const [TMPDIR, empty] = [tempFolder(), tempFolder()];
    sh(empty, "git init -q");
    const cases = [
      [job("x", tempFolder()), 1, "as a git repository"],
      [job("x", empty), 1, "has no commits"],
      [[...job("x"), "--base=--all"], 1, "names no commit"],
      [job("x".repeat(20_000)), 1, "--request has over"],
      [[...job("x"), "--test", " "], 2, "add --test"],
      [["--agent", AGENT], 2, "add --repo and --test and --request"],
      [[...job("x"), "--env", "NO_SUCH_VARIABLE"], 2, "is not set"],
      [[...job("x"), "--agent", "no-such-agent"], 1, "the agent cannot start.*no-such-agent"],
      [["--diff", "a.diff"], 2, "--diff is for the scenario pr-review"],
      [["--scenario", "tools", "--rounds", "2"], 2, "--rounds is for the scenario coding-team"],
    ];
    for (const [args, code, said] of cases)
      expect(await legate([...DEMO, ...args], { env: { TMPDIR } })).toMatchObject({
        code,
        stdout: "",
        stderr: expect.stringMatching(said),
      });
    expect(readdirSync(TMPDIR)).toEqual([]);
  });
});

describe("with no options", SLOW, () => {
  let team;

  test("the scripted agent mends the sample, in the order that policy holds it to", async () => {
    team = staying([]);
    await team.user();
    const story = [
      "The script answers as the lead",
      "refused by the hub: forbidden by policy: plan-first",
      "lead +approves the plan",
      "│ \\+export const sum",
      "approves the implementer's request",
      "reviewer +objects",
      "round 2 of 3",
      "reviewer +approves",
      "lead +approves the diff",
      "The task is completed",
      "on the branch legate-make-the-failing-tests-pass-",
    ];
    expect(team.output).toEqual({ stdout: expect.stringMatching(new RegExp(story.join(".*"), "s")), stderr: "" });
  });

  inChromium("the console", () => {
    test("shows a permission request and the change as diffs; a revoked run keeps its work", SLOW, async () => {
      const user = await team.user();
      const sent = team.run("send", "planner", "Again");
      await (await team.waiting("Again", "plan")).approve();
      const page = await watchedPage(await launchChromium(), user.hub);
      await page.goto((await team.printed(/implementer's request in the console, as lead: (\S+)/))[1]);
      await page.getByRole("link", { name: /implementer wants/ }).click();
      expect(await page.locator(".diff .bad").innerText()).toMatch(
        /^-export const sum.*a \+ b\);\n-export const median/,
      );
      expect(await page.locator(".diff .good").innerText()).toMatch(/^\+export const sum.*a \+ b, 0\);/);
      expect(await seriousFindings(page)).toEqual([]);
      await page.getByRole("button", { name: "Approve" }).click();
      await page.getByText("This was approved").waitFor();
      await (await team.waiting("Again", "acp.tool-call")).approve();

      const { id } = await team.waiting("Again", "diff");
      await page.goto(`${user.hub}/inbox`);
      await page.getByRole("link", { name: /planner wants/ }).click();
      expect(await page.locator(".diff .good").innerText()).toContain("[...values].sort((a, b) => a - b)");
      const { delegation } = await apiAs(user)(`approvals/${id}`);
      expect(await team.run("delegations", "revoke", delegation)).toMatchObject({ code: 0 });
      expect((await sent).code).toBe(1);
      await team.printed(/No branch was made.*legate-again/);
    });
  });

  test("Ctrl-C stops the team, and removes its folder", async () => {
    team.child.kill("SIGINT");
    expect(await team.done).toMatchObject({ code: 130, stderr: "" });
    expect(team.left().filter((name) => !name.startsWith("legate-again"))).toEqual([]);
  });
});

test.each([
  ["Fine.\n\n`Verdict: approve.`\n", "approve"],
  ["VERDICT: APPROVE\nVERDICT: OBJECT", "object"],
  ["I cannot say VERDICT: APPROVE", undefined],
  ["+VERDICT: APPROVE", undefined],
  ["", undefined],
])("the verdict of %j is %s", (review, verdict) => expect(verdictOf(review)).toBe(verdict));
