import { setTimeout as sleep } from "node:timers/promises";
import { chromium, type Page } from "playwright-core";
import { HubLink } from "../src/sdk/hub-link.ts";
import { serveHub } from "./harness/hub.ts";
import { largeRoom } from "./harness/large-room.ts";
import { Stage } from "./harness/stage.ts";

// Usage: node dist/bench/console.js. It has no peer, so it is not one of `npm run bench`'s comparisons.

const STEPS = 120;

/** The time from each frame to the next, in milliseconds, while `act` runs. */
async function frames(page: Page, act: () => Promise<unknown>): Promise<object> {
  await page.evaluate(`{
    const times = (window.frameTimes = []);
    const note = (time) => window.frameTimes === times && (times.push(time), requestAnimationFrame(note));
    requestAnimationFrame(note);
  }`);
  await act();
  const times: number[] = await page.evaluate("window.frameTimes");
  const gaps = times
    .slice(1)
    .map((time, index) => time - (times[index] as number))
    .sort((a, b) => a - b);
  const at = (share: number): number => Math.round(gaps[Math.floor((gaps.length - 1) * share)] as number);
  return { median: at(0.5), p95: at(0.95), longest: at(1) };
}

async function wheel(page: Page, over: string, x: number, y: number): Promise<void> {
  await page.hover(over);
  for (let step = 0; step < STEPS; step++) await page.mouse.wheel(x, y);
}

const stage = new Stage();
try {
  const hub = await serveHub(stage);
  const { room, note } = await largeRoom(hub.as);
  const next = `/rooms/${room}`;
  const link = await new HubLink(hub.as("user")).apiAs<{ url: string }>(
    await hub.loginToken(),
    "POST",
    "sign-in-links",
    { next },
  );
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM_BIN ?? "/usr/bin/chromium",
    args: [
      "--disable-gpu",
      "--disable-background-networking",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
  stage.defer(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  const began = performance.now();
  await page.goto(link.url);
  await Promise.all([
    page.locator(".entry").last().waitFor(),
    page.locator(".figure.hop").nth(199).waitFor({ state: "attached" }),
  ]);
  const openMs = Math.round(performance.now() - began);
  const firstLoadBytes: number = await page.evaluate(
    `performance.getEntries().filter(({ name }) => !name.includes("/api/")).reduce((sum, one) => sum + (one.encodedBodySize ?? 0), 0)`,
  );
  await sleep(1_000);
  const arriving = await frames(page, async () => {
    for (let step = 0; step < STEPS; step++) await Promise.all([note(`Live note ${step}`), sleep(50)]);
    await page.getByText(`Live note ${STEPS - 1}`).waitFor();
  });
  const scrolling = await frames(page, () => wheel(page, ".timeline", 0, -100));
  const panning = await frames(page, () => wheel(page, ".picture", 60, 0));
  console.log(
    JSON.stringify({
      firstLoadKB: Math.round(firstLoadBytes / 1000),
      openMs,
      frameMs: { arriving, scrolling, panning },
    }),
  );
} finally {
  await stage.clear();
}
