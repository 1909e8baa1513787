import { type Config, configOf } from "./config.ts";
import { loadConfig } from "./config-file.ts";

/** What the command line does straight on a hub's database. */

export { backUp } from "./data/backup.ts";
export { move } from "./data/move.ts";
export { restore } from "./data/restore.ts";

export const configIn = (file: string): Config => configOf(loadConfig(file));
