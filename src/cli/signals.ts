import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/** Aborts at the first SIGINT or SIGTERM, so that the command can wind up. A second one ends the process at once. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  function interrupt(): void {
    for (const signal of SIGNALS) process.off(signal, interrupt);
    controller.abort(new Error("interrupted"));
  }
  for (const signal of SIGNALS) process.on(signal, interrupt);
  return controller.signal;
}

/**
 * Runs a step that must be wound up if the terminal closes. Afterwards SIGHUP ends the process as usual. A shell and the
 * kernel may each send one, so a second does not cut the step short.
 */
export async function untilHangUp<T>(signal: AbortSignal, step: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  const hangUp = (): void => controller.abort(new Error("the terminal was closed"));
  process.on("SIGHUP", hangUp);
  try {
    return await step(AbortSignal.any([signal, controller.signal]));
  } finally {
    process.off("SIGHUP", hangUp);
  }
}

/** Passes signals on to a child, all but one that it `hears` itself, waits for it to wind up, and takes its exit code. */
export async function standInFor(child: ChildProcess, hears?: NodeJS.Signals): Promise<void> {
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const)
    process.on(signal, () => signal !== hears && child.kill(signal));
  const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
  process.exitCode = code ?? 128 + constants.signals[signal];
}
