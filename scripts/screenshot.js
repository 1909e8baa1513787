// Makes the README's picture: runs the demo, and opens its link in Chromium. Run `npm run screenshot`.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const demo = spawn(process.execPath, ["dist/src/cli/main.js", "demo", "--stay"], {
  stdio: ["ignore", "pipe", "inherit"],
});
let browser;
try {
  let link;
  for await (const line of createInterface(demo.stdout)) {
    link = /\S+\/enter#\S+/.exec(line)?.[0];
    if (link) break;
  }
  if (!link) throw new Error("the demo printed no link");
  browser = await chromium.launch({
    executablePath: process.env.CHROMIUM_BIN ?? "/usr/bin/chromium",
    args: ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  const page = await browser.newPage({ viewport: { width: 1440, height: 860 } });
  await page.goto(link);
  await page.locator(".findings").last().waitFor();
  await page.getByRole("log").evaluate((log) => log.scrollTo(0, 0));
  await page.waitForTimeout(500);
  await page.screenshot({ path: "docs/images/console.png" });
} finally {
  await browser?.close();
  demo.kill();
}
