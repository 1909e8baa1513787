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
