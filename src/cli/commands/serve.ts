import { once } from "node:events";
import { existsSync } from "node:fs";
import type { Command } from "commander";
import { complain } from "../failure.ts";
import { notEmpty } from "../input.ts";
import { examples } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { describeReload, NOT_RELOADED } from "../reloaded.ts";
import { DEFAULT_CONFIG } from "../sign-in.ts";
import { interruption } from "../signals.ts";

const LISTEN_ERRORS: Record<string, string> = {
  EADDRINUSE: "the port is in use",
  EACCES: "permission denied",
  EADDRNOTAVAIL: "this machine has no such address",
};

function explain(error: NodeJS.ErrnoException & { address?: string; port?: number }, config: string): Error {
  if (error.syscall !== "listen") return error;
  const cause = LISTEN_ERRORS[error.code ?? ""] ?? error.message;
  return new Error(`cannot listen on ${error.address}:${error.port}: ${cause}; see url and listen in ${config}`);
}

async function serve({ config, json, reload }: { config: string; json?: boolean; reload?: boolean }): Promise<void> {
  if (!existsSync(config)) throw new Error(`cannot read ${config}: there is no such file; \`legate init\` writes one`);
  // A hub goes on when the disk that takes its output is full.
  for (const stream of [process.stdout, process.stderr]) stream.removeAllListeners("error").on("error", () => {});
  // A signal during the start must also end in a clean stop.
  const interrupted = once(interruption(), "abort");
  const { loadConfig, startHub } = await import("../../hub/index.ts");
  const hub = await startHub(loadConfig(config), { reload }).catch((error) => Promise.reject(explain(error, config)));
  process.on("SIGHUP", () =>
    hub.reload().then(
      (reloaded) => describeReload(reloaded).split("\n").forEach(note),
      (error: Error) => {
        for (const fault of [...error.message.split("\n"), NOT_RELOADED]) complain(fault);
      },
    ),
  );
  if (json) printJson({ url: hub.url });
  else print(`The hub is listening at ${hub.url}`);
  await interrupted;
  await hub.close();
}

export function registerServe(program: Command): void {
  program
    .command("serve")
    .description("run the hub; Ctrl-C stops it, and SIGHUP reloads its policies, users, agents and resources")
    .option("-c, --config <file>", "the hub's config", notEmpty, DEFAULT_CONFIG)
    .option("--reload", "let this start remove policies, and bring back principals that a config disabled or removed")
    .option("--json", "print {url} once the hub is listening")
    .addHelpText("after", examples("legate serve --config legate.yaml"))
    .action(serve);
}
