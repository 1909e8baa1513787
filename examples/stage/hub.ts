import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type HubConfig, startHub } from "legate/hub";
import { fail, input, listening } from "./cues.ts";

const { folder, config, cedar } = (await input()) as { folder: string; config: HubConfig; cedar?: string };

// The folder is made and removed here, so that it goes even if the runner is killed outright.
mkdirSync(folder, { mode: 0o700 });
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
if (cedar !== undefined) {
  config.policies = join(folder, "policies.cedar");
  writeFileSync(config.policies, cedar);
}

await startHub(config).catch(fail);
await listening();
