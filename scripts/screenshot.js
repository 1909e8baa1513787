// Takes the manual's pictures in Chromium: the demo for the README, and then the tutorial. Run `npm run screenshot`.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { readerIn, untilPrinted } from "./docs/follow.js";

const LINK = /\S+\/enter#\S+\n/;
const folder = mkdtempSync(join(tmpdir(), "legate-screenshots-"));
const reader = readerIn(folder);
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM_BIN ?? "/usr/bin/chromium",
  args: ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});

/** Opens the link that a command prints, and takes the picture once `prepare` has found what it should show. */
async function shoot(image, line, prepare, height = 760) {
  const command = reader.start(line);
  await untilPrinted(command, LINK);
  const page = await browser.newPage({ viewport: { width: 1440, height } });
  await page.goto(LINK.exec(command.output)[0].trim());
  await prepare(page);
  await page.waitForTimeout(1_000);
  await page.screenshot({ path: join("docs", image) });
  await page.close();
  await command.stop();
}

const showing = (text) => (page) => page.getByText(text).first().waitFor();

async function findings(page) {
  await page.locator(".findings").last().waitFor();
  await page.getByRole("log").dispatchEvent("wheel", { deltaY: -1 });
  await page.getByRole("log").evaluate((log) => log.scrollTo(0, 0));
}

async function inbox(page) {
  await page.getByRole("link", { name: "Inbox" }).click();
  await page.locator('a[href*="/inbox/approvals/"]').first().click();
  await page.getByRole("button", { name: "Approve" }).waitFor();
}

async function audit(page) {
  await page.getByRole("link", { name: "Audit" }).click();
  await page.getByRole("row").nth(5).waitFor();
}

const TUTORIAL = {
  "images/tutorial-chain.png": ({ ROOM }) => [`legate console --room ${ROOM}`, showing("Order 42 is shipped")],
  "images/tutorial-refusal.png": ({ ROOM }) => [`legate console --room ${ROOM}`, showing("scope too wide")],
  "images/tutorial-approval.png": () => ["legate console --as lee", inbox],
  "images/tutorial-audit.png": () => ["legate console", audit],
};

try {
  await shoot("images/console.png", "legate demo --stay", findings, 860);
  await reader.follow("docs/tutorial.md", (image, values) => shoot(image, ...TUTORIAL[image](values)));
} finally {
  await Promise.all([browser.close(), reader.close()]);
  rmSync(folder, { recursive: true });
}
