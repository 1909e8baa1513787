import { mkdirSync, rmSync } from "node:fs";
import { type HubConfig, startHub } from "legate/hub";
import { fail, input, listening } from "./cues.ts";

const { folder, config } = (await input()) as { folder: string; config: HubConfig };

// The folder is made and removed here, so that it goes even if the runner is killed outright.
mkdirSync(folder, { mode: 0o700 });
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));

await startHub(config).catch(fail);
await listening();
