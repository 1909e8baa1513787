import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { legate, signedIn } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { CARD_PATH, cardWith, publisher } from "./publisher.ts";

test("a card saved on Windows is signed and checked, and a changed one fails", async () => {
  const cwd = tempFolder();
  const save = (name, text) => writeFileSync(join(cwd, name), `\ufeff${text.replaceAll("\n", "\r\n")}`, "utf16le");
  const card = (...args) => legate(["card", ...args], { cwd });
  save("card.json", JSON.stringify(cardWith({ name: "Prüfer" }), null, 2));
  await card("keygen");
  expect(statSync(join(cwd, "card-key.json")).mode & 0o077).toBe(0);
  const { stdout } = await card("sign", "card.json", "--key", "card-key.json");
  save("good.json", stdout);
  save("bad.json", stdout.replace("/a2a", "/evil"));
  save("typed.json", stdout.replace("{\n", "{\n// ours\n"));
  const [good, bad, typed] = await Promise.all(
    ["good.json", "bad.json", "typed.json"].map((file) => card("check", file, "--jwks", "jwks.json", "--json")),
  );
  expect([good.code, bad.code, JSON.parse(bad.stdout).signature]).toEqual([0, 1, "invalid"]);
  expect(JSON.parse(typed.stdout).errors).toEqual(["the card is not valid JSON at line 2; take out the comment"]);
  expect(JSON.parse(good.stdout)).toEqual({
    usable: true,
    name: "Prüfer",
    interfaces: [{ url: "http://127.0.0.1:9/a2a", binding: "JSONRPC", version: "1.0" }],
    signature: "valid",
    warnings: [],
    errors: [],
  });
});

test("an agent is added, found, disabled and removed", async () => {
  const hub = await testHub({ agents: [] });
  const site = await publisher({ [CARD_PATH]: cardWith({ name: "Scanner\u001b[2J" }) });
  const agents = async (...args) => (await legate(["agents", ...args], { env: signedIn(hub.as("lead")) })).stdout;
  expect(await agents("add", "scanner", "--url", site.url, "--scope", "scan:*")).toMatch(
    /healthy.*scan:\*.*Secret \(shown once\)/s,
  );
  expect(await agents("search", "faults", "--tag", "security")).toMatch(
    /scanner +healthy +none +Scanner\\u001b\[2J +scan/,
  );
  expect(JSON.parse(await agents("disable", "scanner", "--json")).disabled).toBe(true);
  expect(await agents("remove", "scanner")).toMatch(/^Removed/);
});
