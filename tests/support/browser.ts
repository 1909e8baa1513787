import { chromium } from "playwright-core";
import { describe, inject } from "vitest";
import { closeAfter } from "./hub.ts";

/** A suite that needs a real browser. */
export const inChromium = (name, suite) =>
  describe.skipIf(!inject("chromium"))(`${name} [chromium]`, { timeout: 90_000 }, suite);

/** It can look up no name but localhost, so nothing leaves the machine. */
export async function launchChromium() {
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
  ];
  return closeAfter(await chromium.launch({ executablePath: inject("chromium"), args }));
}
