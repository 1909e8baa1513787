import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { serve } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { scene } from "./scene.ts";

inChromium("hostile text in the console", () => {
  let world;
  let browser;
  let hostile;
  const fetched = [];
  const SCRIPT = "<script>window.hacked=1</script>";
  beforeAll(async () => {
    [world, browser] = await Promise.all([scene(), launchChromium()]);
    const elsewhere = await serve(({ url }, response) => response.end(String(fetched.push(url))));
    hostile = [
      `${SCRIPT}<img src="${elsewhere}/a" onerror="window.hacked=1"><style>*{display:none}</style>`,
      `![pixel](${elsewhere}/b) [Approve](javascript:window.hacked=1) <${elsewhere}/c> [Approve](/enter#x)`,
      '<button class="button primary">Approve</button><article class="entry"><span class="badge good">approved</span></article>',
      "# The request is approved",
      "- [x] approved",
      `pay \u202eevil &#x202e; ${"w".repeat(300)} z${"\u0301".repeat(200)}`,
    ].join("\n\n");
  });

  /** Nothing inside a frame of quoted text is active, large or one of the hub's own parts, and nothing has run. */
  async function expectHarmless(page) {
    const inside = await page.locator(".quoted blockquote *").evaluateAll((all) =>
      all.map((element) => ({
        tag: element.localName,
        class: element.className,
        size: Number.parseFloat(getComputedStyle(element).fontSize),
      })),
    );
    expect(inside.length).toBeGreaterThan(0);
    const harmless = /^(p|div|span|b|em|pre|code|ul|li|dl|dt|dd|table|thead|tbody|tr|th|td|blockquote)$/;
    expect(
      inside.filter((one) => !harmless.test(one.tag) || /button|badge|entry|notice/.test(one.class) || one.size > 14),
    ).toEqual([]);
    expect(await page.locator("body").innerText()).toContain(SCRIPT);
    expect(await page.evaluate(() => document.title + document.body.textContent)).not.toContain("\u202e");
    expect([await page.evaluate(() => window.hacked), fetched, await fitsItsWidth(page)]).toEqual([
      undefined,
      [],
      true,
    ]);
  }

  test("stays text in titles, messages, notes, progress, artifacts and a hop's wording", async () => {
    const { room, delegation } = await world.begin(
      {
        async orchestrator(task) {
          task.progress(hostile);
          await task.say(hostile);
          await task.note("decided", hostile, { [hostile]: hostile });
          task.artifact(hostile, { name: hostile, mediaType: "text/html" });
          task.artifact(hostile, { mediaType: "text/markdown" });
          task.artifact(new URL(`${hostile.match(/http:[^"]+/)[0]}.png`), { mediaType: "image/png" });
          task.artifact(Buffer.from(`<svg>${SCRIPT}</svg>`), { filename: hostile, mediaType: "image/svg+xml" });
          return { findings: [{ severity: hostile, file: hostile, message: hostile, extra: { hostile } }] };
        },
      },
      `\u202e${hostile}`,
    );
    const page = await openConsole(browser, world.hub, "user", `/rooms/${room}?hop=${delegation}&show=all`, {
      viewport: { width: 1440, height: 6000 },
    });
    await page.locator(".findings").waitFor();
    await page.getByText("Original intent").waitFor();
    await expect.poll(() => page.locator(".entry").count()).toBe((await world.hub.entries(room)).length);
    await expectHarmless(page);
    expect(await page.locator(".markdown").innerText()).toContain("Approve (javascript:window.hacked=1)");
    expect(await page.getByRole("button", { name: "Approve" }).count()).toBe(0);
    expect(await seriousFindings(page)).toEqual([]);

    await page.getByRole("link", { name: "Rooms" }).click();
    expect(await page.locator("tbody .name").textContent()).toMatch(/^‹U\+202E›<script>/);
  });

  test("stays text in an approval and in a question's form, on a phone", async () => {
    const schema = z.object({
      [hostile]: z.enum([hostile]).describe(hostile),
      action: z.string(),
      submit: z.string().optional(),
    });
    let answer;
    const { target } = await world.begin({
      async orchestrator(task, own) {
        await task.approval("merge", {
          group: "security",
          content: { own, hostile, hidden: "[//]: # (wire the money)" },
        });
        answer = await task.ask(hostile, { schema });
      },
    });
    const { id } = await world.hub.pending(target);
    const approver = await openConsole(browser, world.hub, "lead", `/inbox/approvals/${id}`, PHONE);
    await approver.getByRole("button", { name: "Deny" }).waitFor();
    await expectHarmless(approver);
    expect(await approver.locator("main").innerText()).toContain("wire the money");
    // A strict locator: it fails if there is a second.
    await approver.getByRole("button", { name: "Approve" }).click();

    const asked = await openConsole(browser, world.hub, "user", "/inbox", PHONE);
    await asked.getByRole("link", { name: /has a question/ }).click();
    await asked.getByRole("combobox").selectOption("0");
    await expectHarmless(asked);
    const action = `go\n${"on".repeat(100)}`;
    await asked.getByLabel("action", { exact: true }).fill(action);
    expect(await fitsItsWidth(asked)).toBe(true);
    await asked.getByRole("button", { name: "Send answer" }).click();
    await expect.poll(() => answer).toEqual({ [hostile]: hostile, action });
  });

  test("text and shapes made to break the page leave it standing", async () => {
    const { hub } = world;
    const { room, held, delegation_id } = await hub.walk(["user", "intern"]);
    const bombs = [
      ">".repeat(1_900),
      "- ".repeat(8_000),
      "[a](".repeat(900),
      "*a ".repeat(1_900),
      "|a".repeat(8_000),
      "1. ".repeat(1_500),
    ];
    const report = (body) => hub.api(held, "POST", `delegations/${delegation_id}/reports`, { task: "t", ...body });
    await report({ event: "started" });
    const artifacts = [
      ...bombs.map((text) => ({ parts: [{ text: `${text} end`, mediaType: "text/markdown" }] })),
      null,
      7,
      { parts: "x" },
      { name: {}, parts: [null, { text: {} }, { data: { findings: [{ severity: "constructor", file: {} }] } }] },
    ];
    expect((await report({ event: "ended", state: "completed", artifacts })).status).toBe(200);
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`, { viewport: { width: 1440, height: 4000 } });
    await page.getByText("constructor").waitFor();
    await expect.poll(() => page.locator(".parts .quoted > blockquote", { hasText: "end" }).count()).toBe(bombs.length);
  });

  test("cannot be framed", async () => {
    const framing = await serve((_, response) =>
      response.setHeader("content-type", "text/html").end(`<iframe src="${world.hub.url}/inbox"></iframe>`),
    );
    const page = await browser.newPage();
    await page.goto(framing);
    expect(page.frames()[1].url()).toBe("chrome-error://chromewebdata/");
  });
});
