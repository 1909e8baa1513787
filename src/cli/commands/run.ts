import { spawn } from "node:child_process";
import { isatty } from "node:tty";
import type { Command } from "commander";
import { notEmpty } from "../input.ts";
import { examples } from "../layout.ts";
import { DEFAULT_CONFIG, fromConfig } from "../sign-in.ts";
import { standInFor } from "../signals.ts";

/** A config may name these in a path. They are no secret, and programs need them. */
const PASSED_ON = ["HOME", "PWD", "USER"];

async function run(as: string, program: string, args: string[], { config }: { config: string }): Promise<void> {
  // What the config reads from the environment is the hub's: every principal's secret, its key and its database.
  const left = { ...process.env };
  const taken = new Proxy(process.env, {
    get(all, name: string) {
      if (!PASSED_ON.includes(name)) delete left[name];
      return all[name];
    },
  });
  const { hub, id, secret } = await fromConfig({ config, as }, taken);
  const env = {
    ...left,
    LEGATE_HUB: hub,
    LEGATE_ID: id,
    LEGATE_SECRET: secret as string,
    LEGATE_SECRET_FILE: undefined,
    LEGATE_TOKEN_FILE: undefined,
  };
  // A terminal sends Ctrl-C to the program too, and many take a second one as an order to quit without winding up.
  const hears = [0, 1, 2].some(isatty) ? "SIGINT" : undefined;
  await standInFor(spawn(program, args, { env, stdio: "inherit" }), hears).catch((error: NodeJS.ErrnoException) => {
    throw new Error(`cannot run ${program}: ${error.code === "ENOENT" ? "there is no such program" : error.message}`);
  });
}

export function registerRun(program: Command): void {
  program
    .command("run")
    .description("run a program with LEGATE_HUB, LEGATE_ID and LEGATE_SECRET set from the config")
    .argument("<id>", "the agent, resource or user that it signs in as", notEmpty)
    .argument("<program>", "the program to run; put -- before it, so that legate does not read its options", notEmpty)
    .argument("[arguments...]", "the arguments of the program")
    .option("-c, --config <file>", "the hub's config", notEmpty, DEFAULT_CONFIG)
    .addHelpText("after", examples("legate run assistant -- node agent.mjs"))
    .action(run);
}
