import { spawn } from "node:child_process";
import type { Command } from "commander";
import { standInFor } from "../child.ts";
import { examples } from "../help.ts";
import { notEmpty } from "../input.ts";
import { credentialsFor, DEFAULT_CONFIG } from "../sign-in.ts";

async function run(as: string, program: string, args: string[], { config }: { config: string }): Promise<void> {
  const { hub, id, secret } = await credentialsFor({ config, as });
  const env = { ...process.env, LEGATE_HUB: hub, LEGATE_ID: id, LEGATE_SECRET: secret };
  await standInFor(spawn(program, args, { env, stdio: "inherit" })).catch((error: NodeJS.ErrnoException) => {
    throw new Error(`cannot run ${program}: ${error.code === "ENOENT" ? "there is no such program" : error.message}`);
  });
}

export function registerRun(program: Command): void {
  program
    .command("run")
    .description("run a program with LEGATE_HUB, LEGATE_ID and LEGATE_SECRET set from the config")
    .argument("<id>", "the agent, resource or user that it signs in as", notEmpty)
    .argument("<program>", "put -- before it, so that its options are its own", notEmpty)
    .argument("[arguments...]")
    .option("-c, --config <file>", "the hub's config", notEmpty, DEFAULT_CONFIG)
    .addHelpText("after", examples("legate run assistant -- node agent.mjs"))
    .action(run);
}
