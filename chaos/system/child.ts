import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync } from "node:fs";
import type { Readable } from "node:stream";

const LIFELINE = new URL("./lifeline.js", import.meta.url).href;

export interface Program {
  name: string;
  script: URL;
  args: string[];
  env?: Record<string, string>;
  /** The file that takes its standard error. */
  log: string;
}

interface Life {
  child: ChildProcess;
  loaded: Promise<unknown>;
  /** Says how it ended. */
  gone: Promise<Error>;
}

async function unlessGone({ gone }: Life, step: Promise<unknown>): Promise<void> {
  const first = await Promise.race([step, gone]);
  if (first instanceof Error) throw first;
}

/** A program that is started again and again. Signals go to its own processes alone. */
export class Child {
  readonly #program: Program;
  readonly #onCrash: (what: string) => void;
  #running: Life | undefined;
  #next: Life | undefined;
  #retired = false;

  constructor(program: Program, onCrash: (what: string) => void) {
    this.#program = program;
    this.#onCrash = onCrash;
  }

  /** Loads the code of its next process, which does nothing more until `start`. */
  async prepare(): Promise<Life> {
    if (this.#retired) throw new Error("the run is over");
    this.#next ??= this.#spawn();
    const next = this.#next;
    await unlessGone(next, next.loaded);
    return next;
  }

  /** Resolves once it prints to standard output. */
  async start(): Promise<void> {
    const life = await this.prepare();
    [this.#running, this.#next] = [life, undefined];
    void life.gone.then(({ message }) => this.#running === life && this.#onCrash(message));
    life.child.send("start");
    await unlessGone(life, once(life.child.stdout as Readable, "data"));
  }

  signal(signal: "SIGSTOP" | "SIGCONT"): void {
    this.#running?.child.kill(signal);
  }

  async kill(): Promise<void> {
    const life = this.#running;
    this.#running = undefined;
    life?.child.kill("SIGKILL");
    await life?.gone;
  }

  async retire(): Promise<void> {
    this.#retired = true;
    this.#next?.child.kill("SIGKILL");
    await Promise.all([this.#next?.gone, this.kill()]);
  }

  #spawn(): Life {
    const { name, script, args, env, log } = this.#program;
    const errors = openSync(log, "a");
    const child = fork(script, args, {
      execArgv: ["--import", LIFELINE],
      env: { PATH: process.env.PATH, NODE_ENV: "production", ...env },
      stdio: ["ignore", "pipe", errors, "ipc"],
      // In a group of its own, so that Ctrl-C reaches the harness alone.
      detached: true,
    });
    closeSync(errors);
    const gone = once(child, "exit").then(
      ([code, signal]) => new Error(`${name} ended with ${signal ?? code}: ${readFileSync(log, "utf8").slice(-1_000)}`),
    );
    return { child, gone, loaded: once(child, "message") };
  }
}
