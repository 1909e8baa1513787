import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** The headless shell comes first, since it opens a page with a third of the work. */
const NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];
const ON_MACOS = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome";

export function findChromium() {
  const onPath = NAMES.flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)));
  return (process.env.CHROMIUM_BIN ? [process.env.CHROMIUM_BIN] : [...onPath, ON_MACOS]).find(existsSync);
}
