#!/usr/bin/env node
import { complain, reportFailure } from "./failure.ts";
import { program } from "./program.ts";
import { deferOptimising } from "./short-lived.ts";

// A reader that has left, as `head` does, is no failure: the command goes on, and its outcome is the exit code.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code === "EPIPE" || error.code === "ERR_STREAM_DESTROYED") return;
    // Nor is a terminal that has closed.
    if (error.code === "EIO" && stream.isTTY) return;
    if (stream === process.stdout) complain(`cannot write the output: ${error.message}`);
    process.exit(1);
  });
}

// This process is Legate's own, so a dependency's plain `fetch` is sent through the proxy too.
if (Object.entries(process.env).some(([name, value]) => value && /^https?_proxy$/i.test(name))) {
  const [{ setGlobalDispatcher }, { newDispatcher }] = await Promise.all([import("undici"), import("../net/http.ts")]);
  setGlobalDispatcher(newDispatcher());
}

// A hub wants its parser and its policy engine at full speed from the start.
program.hook("preSubcommand", (_, command) => {
  if (command.name() !== "serve") deferOptimising();
});

await program.parseAsync().catch((error: unknown) => {
  process.exitCode = reportFailure(error);
});
