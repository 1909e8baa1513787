import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test, vi } from "vitest";
import { PASSWORD, visitor } from "../identity/sign-in-parties.ts";
import { legate, startLegate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { freePort } from "../support/ports.ts";

let cwd;
let url;
let served;
const run = (...args) => legate(args, { cwd });
const json = async (...args) => JSON.parse((await run(...args, "--json")).stdout);

beforeAll(async () => {
  const port = await freePort();
  [cwd, url] = [tempFolder(), `http://127.0.0.1:${port}`];
  await run("init", "--port", `${port}`);
  served = startLegate(["serve"], { cwd });
  await vi.waitUntil(() => served.output.stdout.includes("listening"), 60_000);
});

test("the commands of the how-to work in their order", async () => {
  const page = readFileSync(new URL("../../docs/how-to/stop-work.md", import.meta.url), "utf8");
  let printed = "";
  for (const [, line] of page.matchAll(/^npx legate (.*)$/gm)) {
    const done = await run(...line.match(/"[^"]*"|\S+/g).map((word) => word.replaceAll('"', "")));
    expect(done, line).toMatchObject({ code: 0 });
    printed += done.stdout;
  }
  expect(printed).not.toMatch("Needs a restart");
  expect(printed).toMatch(
    /Disabled +by an admin.*Reason +A key has leaked.*takes new work.*Principals +unchanged.*API key.*usd=500\/month calls=10000\/1d.*analyst +enabled +api +finance.*Removed analyst/s,
  );
}, 120_000);

test("a password comes from standard input, and a list can be emptied", async () => {
  const args = ["users", "add", "user", "--groups", "finance", "--password-stdin"];
  expect((await legate(args, { cwd, input: `${PASSWORD}\n` })).stdout).not.toMatch("API key");
  const browser = visitor({ url });
  await browser.signIn();
  expect(await json("users", "edit", "user", "--no-groups", "--no-password")).toMatchObject({ groups: [] });
  const refused = await Promise.all([run("users", "edit", "user", "--budgets", "usd=5"), run("stop")]);
  expect(refused.map(({ stderr }) => stderr)).toEqual([
    expect.stringMatching("usd=500/request"),
    expect.stringMatching("--reason"),
  ]);
});

test("a draft replaces a resource's operations, and neither enables it nor drops its labels", async () => {
  const draft = (name) => {
    const resource = {
      id: "git",
      protocol: "http",
      url,
      scope: ["git:*"],
      operations: { [name]: { route: "GET /a" } },
    };
    writeFileSync(
      join(cwd, "git.yaml"),
      JSON.stringify({ resources: [name === "old" ? { ...resource, disabled: true, labels: ["eu"] } : resource] }),
    );
  };
  draft("old");
  await run("resources", "add", "git", "--file", "git.yaml");
  draft("new");
  const { operations, disabled, labels } = await json("resources", "edit", "git", "--file", "git.yaml");
  expect([Object.keys(operations), disabled, labels]).toEqual([["new"], true, ["eu"]]);
});

test("SIGHUP applies the file's principals, and a stop is in a backup, where doctor finds it", async () => {
  const file = join(cwd, "legate.yaml");
  writeFileSync(file, readFileSync(file, "utf8").replace(/^( +)- id: assistant.*$/m, "$&\n$1  disabled: true"));
  served.child.kill("SIGHUP");
  await expect.poll(() => served.output.stderr).toMatch(/Changed +assistant/);
  await run("stop", "--reason", "A drill");
  await run("backup", "stopped.backup");
  writeFileSync(file, `${readFileSync(file, "utf8").replace(/^database:.*$/m, "")}\ndatabase: restored.db\n`);
  expect(await run("restore", "stopped.backup")).toMatchObject({ code: 0 });
  expect((await run("doctor")).stdout).toMatch(/all work has been stopped since .*, by admin: A drill/);
});
