import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { legate, signedIn, startLegate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";

test("init's example works once uncommented, and SIGHUP keeps the old set if the new one is bad", async () => {
  const cwd = tempFolder();
  await legate(["init", "--port", `${await freePort()}`], { cwd });
  const file = join(cwd, "policies/example.cedar");
  const served = startLegate(["serve"], { cwd });
  await expect.poll(() => served.output.stdout, { timeout: 60_000 }).toMatch("listening");
  writeFileSync(file, readFileSync(file, "utf8").replace(/^\/\/ (?=@id|forbid)/gm, ""));
  expect(await legate(["policy", "check"], { cwd })).toMatchObject({
    code: 0,
    stdout: expect.stringMatching("2 policies are valid"),
  });
  served.child.kill("SIGHUP");
  await expect.poll(() => served.output.stderr).toMatch("Reloaded");
  writeFileSync(file, "\nforbid (;");
  served.child.kill("SIGHUP");
  await expect.poll(() => served.output.stderr).toMatch(/example.cedar:2: .*old policies stay/s);
  const commands = [["check", "policies"], ["reload"], ["explain", "admin", "assistant"], ["schema"]];
  const [check, reload, explain, schema] = await Promise.all(
    commands.map((args) => legate(["policy", ...args], { cwd })),
  );
  for (const refused of [check, reload])
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringMatching("example.cedar:2: ") });
  expect(explain.stdout).toMatch(/admin -> assistant +wait +needs 1 of reviewers/);
  expect(schema.stdout).toMatch("action delegate");
}, 90_000);

test("approvals are listed, shown as text, and decided once", async () => {
  const folder = policyFolder(onAgent("intern", '@approval("security")'));
  const hub = governed(await testHub({ policies: folder }), folder);
  const { approval_id: id } = await hub.walk(["user", "intern"], { intent: "Do\u001b[2J it\nStatus approved" });
  const run = (...args) => legate(["approvals", ...args], { env: signedIn(hub.as("lead")) });
  expect((await run("list")).stdout).toContain(id);
  const { stdout } = await run("show", id);
  expect(stdout).toMatch(/user -> intern.*no content was declared/s);
  expect([stdout.includes("\u001b"), stdout.match(/^Status/gm)]).toEqual([false, ["Status"]]);
  expect((await run("approve", id, "--comment", "fine")).stdout).toMatch("is approved");
  expect(await run("deny", id)).toMatchObject({ code: 1, stderr: expect.stringMatching("already approved") });
  expect((await hub.approval(id)).votes).toMatchObject([{ comment: "fine" }]);
});
