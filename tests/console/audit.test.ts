import { readFileSync } from "node:fs";
import { decodeJwt } from "jose";
import { beforeAll, expect, test } from "vitest";
import { jwksOf, verify } from "../audit/journal.ts";
import { checkpointOf, run } from "../data/parts.ts";
import { tree } from "../hub/flow.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { CAST, testHub } from "../support/hub.ts";

const INTENT = 'Review <img src="/planted.png"> for issues';
const reader = { id: "reader", groups: ["auditors"] };

inChromium("the console's audit", () => {
  let [browser, hub, room, long] = [];
  beforeAll(async () => {
    [browser, hub] = await Promise.all([
      launchChromium(),
      testHub({ users: [...CAST.users, reader], audit: { readers: ["auditors"] } }),
    ]);
    const other = await hub.login("other");
    long = (await hub.api(other, "POST", "rooms", { title: "A long talk" })).body.id;
    // More than a page holds, in bytes.
    const note = { kind: "context", text: "x".repeat(65_000) };
    await Promise.all(Array.from({ length: 40 }, () => hub.api(other, "POST", `rooms/${long}/notes`, note)));
    room = decodeJwt((await tree(hub, { intent: INTENT })).root.access_token).room;
  });

  const rows = (page) => page.getByRole("button", { name: /^\d+ \w+\./ });
  const shown = (page) => rows(page).evaluateAll((all) => all.map((row) => Number.parseInt(row.textContent, 10)));
  const newestFirst = (entries) => entries.map(({ id }) => id).reverse();
  async function downloaded(page, control) {
    const [download] = await Promise.all([page.waitForEvent("download"), control.click()]);
    return readFileSync(await download.path(), "utf8");
  }

  test("a reader sees the whole journal, and verifies a room that they are not in", async () => {
    const page = await openConsole(browser, hub, "reader", "/audit?type=delegation.opened");
    const opened = (await hub.entries()).filter(({ type }) => type === "delegation.opened");
    await expect.poll(() => shown(page)).toEqual(newestFirst(opened));
    await page.goto(`${hub.url}/audit?room=${room}`);
    await page.getByRole("button", { name: /^Verify/ }).click();
    await page.getByText("Each entry is in the signed tree").waitFor();
  });

  test("an admin filters the journal, opens an entry, and exports every page", async () => {
    const page = await openConsole(browser, hub, "lead", "/audit?until=2999-01-01", { timezoneId: "Asia/Tokyo" });
    await page.getByText(/entries sealed under the root/).waitFor();
    await page.getByLabel("Type").selectOption("delegation.opened");
    await page.getByLabel("Since").fill("2020-01-01T09:00");
    await page.getByLabel("Agent", { exact: true }).fill("orchestrator");
    await page.keyboard.press("Enter");
    const opened = (await hub.entries(room)).filter(({ type }) => type === "delegation.opened");
    await expect.poll(() => shown(page)).toEqual(newestFirst(opened));
    expect(Object.fromEntries(new URL(page.url()).searchParams)).toEqual({
      agent: "orchestrator",
      type: "delegation.opened",
      since: "2020-01-01T00:00:00.000Z",
      until: "2999-01-01",
    });
    await rows(page).last().press("Enter");
    await page.getByText(JSON.stringify(INTENT)).first().waitFor();
    expect(await page.locator("main img").count()).toBe(0);
    expect(await seriousFindings(page)).toEqual([]);

    await page.goto(`${hub.url}/audit?room=${long}`);
    const all = newestFirst(await hub.entries(long));
    await page.getByRole("button", { name: "Show more" }).click();
    await expect.poll(() => shown(page)).toEqual(all);
    await page.getByRole("button", { name: "Export" }).click();
    const csv = await downloaded(page, page.getByRole("button", { name: "CSV" }));
    expect(csv.match(/(?<=^")\d+/gm).map(Number)).toEqual(all);
    const journal = await downloaded(page, page.getByRole("link", { name: "JSONL of the whole journal" }));
    expect(await verify(journal, await jwksOf(hub))).toMatchObject({ room: null });
  });

  test("anyone else picks a room of theirs, and verifies it with no WebCrypto", async () => {
    const page = await openConsole(browser, hub, "user", "/audit", PHONE);
    const offered = page.getByRole("table", { name: "Your rooms" }).getByRole("link");
    await expect.poll(() => offered.allTextContents()).toEqual([INTENT]);
    await offered.click();
    const entries = await hub.entries(room);
    await expect.poll(() => shown(page)).toEqual(newestFirst(entries));
    // As on plain HTTP, under any name but localhost.
    expect(await page.evaluate(() => delete Crypto.prototype.subtle && crypto.subtle)).toBeUndefined();
    await page.getByRole("button", { name: "Verify" }).click();
    await page.getByText(`Verified ${entries.length} entries`).waitFor();
    await page.getByText((await jwksOf(hub)).keys[0].kid).waitFor();
    expect(await seriousFindings(page)).toEqual([]);
    expect(await fitsItsWidth(page)).toBe(true);

    await page.goto(`${hub.url}/audit?room=${long}`);
    expect(await page.getByRole("alert").innerText()).toContain("no such room");
  });

  test("a room that has lost an entry in the database is reported as bad", async () => {
    const { root } = await tree(hub, { intent: "Soon to be tampered with" });
    const own = decodeJwt(root.access_token).room;
    const { id } = (await hub.entries(own)).at(-1);
    const page = await openConsole(browser, hub, "lead", `/audit?room=${own}`);
    await checkpointOf(hub);
    await run(hub.database, "update entries set room_id = null where seq = ?", id);
    const proofs = page.getByRole("region", { name: "Proofs" });
    await proofs.getByRole("button", { name: "Verify" }).click();
    await proofs.getByText(`entry ${id} of this room is missing`).waitFor();
    await run(hub.database, "update entries set room_id = ? where seq = ?", own, id);
  });

  test("a tampered export is reported as bad, with the place", async () => {
    const page = await openConsole(browser, hub, "lead", `/audit?room=${room}`);
    const [first, second] = await hub.entries(room);
    const flipped = (text, after) => text.replace(after, (_, kept, letter) => kept + (letter === "A" ? "B" : "A"));
    const ofLong = await (await page.request.get(`${hub.url}/api/v1/rooms/${long}/export`)).text();
    const tamperings = [
      [(text) => text.replace("for issues", "for nothing"), `Line 2: the content of entry ${first.id} was changed`],
      [
        (text) => text.replace(`"id":${second.id},"at":"2`, `"id":${second.id},"at":"1`),
        `Line 3: entry ${second.id} was changed`,
      ],
      [(text) => flipped(text, /("proof":\[")(.)/), `Line 2: entry ${first.id} or its proof was changed`],
      [
        (text) => flipped(text, /("checkpoint":"[\w-]+\.[\w-]+\.)(.)/),
        "Line 1: the checkpoint has an invalid signature",
      ],
      [(text) => text.split("\n").toSpliced(2, 1).join("\n"), "but the hub signed for"],
      [(text) => text.slice(0, text.lastIndexOf('{"end"')), "its signed end is missing"],
      [() => ofLong, "it is not of this room"],
    ];
    const proofs = page.getByRole("region", { name: "Proofs" });
    for (const [tamper, fault] of tamperings) {
      const serve = async (route) => route.fulfill({ body: tamper(await (await route.fetch()).text()) });
      await page.route("**/export", serve, { times: 1 });
      await proofs.getByRole("button", { name: "Verify" }).click();
      await proofs.getByText(fault).waitFor();
      expect(await proofs.getByRole("alert").innerText()).toContain("This record does not verify");
    }
    await page.route("**/export", (route) => route.abort(), { times: 1 });
    await proofs.getByRole("button", { name: "Verify" }).click();
    await proofs.getByText("Nothing was verified: the hub cannot be reached").waitFor();
  });
});
