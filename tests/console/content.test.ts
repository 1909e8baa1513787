import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { CAST, testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";

const PLAIN = "2*3*4 src/__init__.py a_b_c\n#1 issue\n    indented\nname    size\nab      12";

inChromium("what a room shows and finds", () => {
  let browser, hub, user, agents;
  beforeAll(async () => {
    agents = { mock: await mockAgent(), writer: await mockAgent({ card: { defaultOutputModes: ["text/markdown"] } }) };
    const mocks = Object.entries(agents).map(([id, { url }]) => ({ id, url, scope: ["notes:*"] }));
    const users = [...CAST.users, { id: "auditor", groups: ["auditors"] }];
    [browser, hub] = await Promise.all([
      launchChromium(),
      testHub({ users, agents: [...CAST.agents, ...mocks], audit: { readers: ["auditors"] } }),
    ]);
    user = await hub.login("user");
  });

  const newRoom = async (title = "") => (await hub.api(user, "POST", "rooms", { title })).body.id;
  const open = (path, options?) => openConsole(browser, hub, "user", path, options);
  const ended = (page) => page.locator('[data-type="task.ended"]');

  /** Has an agent give this answer to a new task, and waits for its entry. */
  async function answered(id, answer, room?) {
    agents[id].next = agents[id].job(undefined, { any: (call) => call.answer(answer) });
    const { body } = await hub.api(user, "POST", "tasks", { agent: id, text: "Please report", room });
    const isOver = ({ type, delegation }) => type === "task.ended" && delegation === body.delegation;
    await expect.poll(async () => (await hub.entries(body.room)).some(isOver)).toBe(true);
    return body.room;
  }
  const reply = (parts) => ({ message: { messageId: randomUUID(), role: "ROLE_AGENT", parts } });

  async function saved(page, link) {
    const [download] = await Promise.all([page.waitForEvent("download"), link.click()]);
    return [download.suggestedFilename(), readFileSync(await download.path(), "utf8")];
  }

  test("a direct reply keeps its data and files, and a URL is a link that says where it leads", async () => {
    const room = await answered(
      "mock",
      reply([
        { text: PLAIN },
        { data: { total: 42 } },
        { raw: btoa("a,b"), filename: "report", mediaType: "text/csv" },
        { url: "https://files.example/report.pdf", filename: "bank.example.pdf" },
        { url: "javascript:alert(1)" },
        { url: `${hub.url}/enter#code` },
        { url: "https://bank.example@files.example/" },
      ]),
    );
    const page = await open(`/rooms/${room}`);
    const text = ended(page).locator("p.plain").first();
    expect(await text.innerText()).toBe(PLAIN);
    expect(await text.evaluate((node) => getComputedStyle(node).fontFamily)).toContain("monospace");
    expect(await ended(page).locator("dl").innerText()).toMatch(/total\s+42/);
    const downloads = ended(page).getByRole("link", { name: "Download" });
    expect(await saved(page, downloads.nth(0))).toEqual(["message.json", '{"total":42}']);
    expect(await saved(page, downloads.nth(1))).toEqual(["report.csv", "a,b"]);
    const links = ended(page).locator("a:not([download])");
    expect(await links.evaluateAll((all) => all.map(({ href, textContent }) => [href, textContent.trim()]))).toEqual([
      ["https://files.example/report.pdf", "Open at files.example"],
    ]);
    expect(await seriousFindings(page)).toEqual([]);
    await page.setViewportSize(PHONE.viewport);
    expect(await fitsItsWidth(page)).toBe(true);
  });

  test("Markdown is drawn only where its sender says so, and its source can be seen", async () => {
    const room = await answered(
      "mock",
      reply([{ text: "**part**", mediaType: "text/markdown" }, { text: "**none**" }]),
    );
    await answered("writer", reply([{ text: "**card**" }]), room);
    await answered("writer", reply([{ text: "**plain**", mediaType: "text/plain" }]), room);
    await hub.api(user, "POST", `rooms/${room}/messages`, { text: PLAIN });
    const page = await open(`/rooms/${room}`, { viewport: { width: 1280, height: 1400 } });
    expect(await page.locator('[data-type="message.posted"] blockquote').innerText()).toBe(PLAIN);
    expect(await page.locator(".markdown b").allTextContents()).toEqual(["part", "card"]);
    expect(await ended(page).locator("p.plain").allTextContents()).toEqual(["**none**", "**plain**"]);
    await ended(page).nth(1).getByRole("button", { name: "Show source" }).click();
    expect(await ended(page).nth(1).locator("blockquote").innerText()).toBe("**card**");
  });

  test("a long text says that it is cut, and all of it can be had", async () => {
    const [long, huge] = [20_000, 120_000].map((words) => `${"words\n".repeat(words)}the end`);
    const page = await open(`/rooms/${await answered("mock", reply([{ text: long }]))}`);
    await page.getByText("Only the start is shown.").waitFor();
    await page.getByRole("button", { name: "Show all" }).click();
    expect(await ended(page).locator("blockquote").textContent()).toBe(long);

    await page.goto(`${hub.url}/rooms/${await answered("mock", reply([{ text: huge }]))}`);
    await page.getByText("This is too large to show whole. The download has all of it.").waitFor();
    const [name, text] = await saved(page, ended(page).getByRole("link", { name: "Download" }));
    expect([name, text === huge]).toEqual(["message.txt", true]);
  });

  test("every artifact can be downloaded", async () => {
    const artifacts = Array.from({ length: 23 }, (_, nth) => ({
      artifactId: `${nth}`,
      name: `page ${nth}`,
      parts: [{ text: `<p>${nth}`, mediaType: "text/html" }],
    }));
    const task = { id: randomUUID(), contextId: "c", status: { state: "TASK_STATE_COMPLETED" }, artifacts };
    const page = await open(`/rooms/${await answered("mock", { task })}`);
    await page.getByRole("button", { name: "Show more artifacts (3 left)" }).click();
    expect(await saved(page, page.getByRole("link", { name: "Download" }).nth(22))).toEqual(["page 22.html", "<p>22"]);
  });

  test("the picture brings the newest task into view, unless it was moved", async () => {
    const room = await newRoom();
    const handOff = async (to) => expect((await hub.delegate(user, to, { room })).status).toBe(200);
    for (let made = 0; made < 7; made++) await handOff("intern");
    const page = await open(`/rooms/${room}`);
    const isInView = (name) =>
      page.locator(".figure.hop", { hasText: name }).evaluate((figure) => {
        const [own, frame] = [figure, figure.closest(".picture")].map((box) => box.getBoundingClientRect());
        return own.left >= frame.left && own.right <= frame.right && own.top >= frame.top && own.bottom <= frame.bottom;
      });
    await handOff("specialist");
    await expect.poll(() => isInView("specialist")).toBe(true);

    await page.getByRole("button", { name: "Zoom in" }).click();
    const view = () => page.locator(".react-flow__viewport").getAttribute("style");
    const moved = await view();
    for (let made = 0; made < 12; made++) await handOff("intern");
    await handOff("orchestrator");
    expect([await isInView("orchestrator"), await view()]).toEqual([false, moved]);
    await page.getByRole("button", { name: "Follow the work" }).click();
    await expect.poll(() => isInView("orchestrator")).toBe(true);
  });

  test("a search shows where it matched, and leads to that entry", async () => {
    const room = await newRoom("Planning");
    const post = (text) => hub.api(user, "POST", `rooms/${room}/messages`, { text });
    const chat = () => Promise.all(Array.from({ length: 30 }, (_, nth) => post(`line ${nth}`)));
    await chat();
    await post("We meet in <b>Zürich</b> on Monday");
    await chat();
    const page = await open(`/rooms?q=${encodeURIComponent("ZÜRICH")}`);
    expect(await page.locator(".matches").innerText()).toBe("In a message: We meet in <b>Zürich</b> on Monday");
    expect([await page.locator("mark").innerText(), await seriousFindings(page)]).toEqual(["Zürich", []]);
    await page.getByRole("link", { name: "In a message" }).click();
    const isOnScreen = (entry) => entry.getBoundingClientRect().top > 0 && entry.getBoundingClientRect().bottom < 600;
    await expect.poll(() => page.locator(".entry.selected", { hasText: "Zürich" }).evaluate(isOnScreen)).toBe(true);
    await page.getByRole("button", { name: "Latest" }).waitFor();
  });

  test("the audit links only to rooms that its reader can open", async () => {
    const room = await newRoom();
    const page = await openConsole(browser, hub, "auditor", `/audit?room=${room}`);
    const link = page.locator(`.journal a[href="/rooms/${room}"]`).first();
    await page
      .getByText(`Room ${room.slice(-6)}`)
      .first()
      .waitFor();
    expect(await link.count()).toBe(0);
    await hub.api(user, "POST", `rooms/${room}/participants`, { id: "auditor" });
    await page.reload();
    await link.waitFor();
  });
});
