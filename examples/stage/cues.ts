import type { Answer, Call, Cue } from "./protocol.ts";

/** A process's line to the runner. Where no runner started the process, narrating does nothing. */

const waiting = new Map<number, (value: unknown) => void>();
let lastId = 0;

if (process.send) {
  // However the runner ends, its channel closes; that may have happened while this process was loading.
  if (!process.connected) process.exit();
  process.on("disconnect", () => process.exit());
  process.on("message", ({ id, value }: Answer) => {
    waiting.get(id)?.(value);
    waiting.delete(id);
  });
}

function call(cue: Cue): Promise<unknown> {
  return new Promise((resolve) => {
    if (!process.send) return resolve(undefined);
    waiting.set(++lastId, resolve);
    process.send({ id: lastId, cue } satisfies Call, undefined, {}, (error) => error && process.exit());
  });
}

/** What the runner gave this process to work on. */
export async function input<Input>(): Promise<Input | undefined> {
  return (await call({ type: "input" })) as Input | undefined;
}

export async function listening(): Promise<void> {
  await call({ type: "listening" });
}

/** Starts a server once the hub is up, and tells the runner when it listens. */
export async function serve(listen: () => Promise<unknown>): Promise<void> {
  await call({ type: "loaded" });
  await listen().catch(fail);
  await listening();
}

/** Ends the run, with the error's message as the cause. */
export async function fail(error: Error): Promise<never> {
  if (!process.send) throw error;
  await call({ type: "failed", cause: error.message });
  process.exit(1);
}

/** Resolves once the step has been shown, so that the terminal's order is the real one. */
export async function narrate(step: number, text: string, token?: string): Promise<void> {
  await call({ type: "happened", happening: { step, text, token } });
}

export async function log(text: string): Promise<void> {
  if (!process.send) console.log(text);
  await call({ type: "happened", happening: { text } });
}
