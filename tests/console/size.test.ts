import { expect, test } from "vitest";
import { largeRoom } from "../../bench/harness/large-room.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { testHub } from "../support/hub.ts";
import { entryIds } from "./scene.ts";

inChromium("the console's size", () => {
  test("a room of 10,000 entries and 200 hops takes under 300 KB of code, and draws only the entries in view", async () => {
    const [hub, browser] = await Promise.all([testHub(), launchChromium()]);
    const { room, note } = await largeRoom(hub.as);
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    await expect.poll(() => page.locator(".figure.hop").count(), { timeout: 60_000 }).toBe(200);
    await note("The last word");
    await page.getByText("The last word").waitFor();
    expect((await entryIds(page)).length).toBeLessThan(60);

    const loaded = await page.evaluate(() =>
      performance
        .getEntries()
        .flatMap(({ name, encodedBodySize }) => (encodedBodySize && !name.includes("/api/") ? encodedBodySize : [])),
    );
    const bytes = loaded.reduce((sum, size) => sum + size, 0);
    expect(bytes).toBeGreaterThan(100_000);
    expect(bytes).toBeLessThan(300_000);

    // Someone who has scrolled back is not pulled down by a new entry.
    await page.getByRole("log").hover();
    await page.mouse.wheel(0, -1e7);
    await page.getByRole("button", { name: "Latest" }).waitFor();
    await note("One more");
    await page.getByRole("button", { name: "Show hop" }).nth(3).click();
    await page.getByRole("region", { name: "The selected hop" }).waitFor();
    await expect
      .poll(async () => (await page.locator('.figure[aria-pressed="true"]').boundingBox()).x)
      .toSatisfy((x) => x > 880 && x < 1_300);
    await page.getByRole("button", { name: "Latest" }).click();
    await page.getByText("One more").waitFor();
  });
});
