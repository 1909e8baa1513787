import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync } from "node:fs";
import type { Readable } from "node:stream";

const LIFELINE = new URL("./lifeline.js", import.meta.url).href;
const MAX_STARTS = 3;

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

/** A program that is started again and again. Signals go to its own processes alone. */
export class Child {
  readonly #program: Program;
  readonly #onCrash: (what: string) => void;
  #running: Life | undefined;
  readonly #spares: Life[] = [];
  #retired = false;

  constructor(program: Program, onCrash: (what: string) => void) {
    this.#program = program;
    this.#onCrash = onCrash;
  }

  /** Loads the code of its next `count` processes, which do nothing more until `start`. Resolves when the first has. */
  async prepare(count: number = 1): Promise<void> {
    if (this.#retired) throw new Error("the run is over");
    while (this.#spares.length < count) this.#spares.push(this.#spawn());
    const [next] = this.#spares;
    await Promise.race([next?.loaded, next?.gone]);
  }

  /** Resolves once it prints to standard output. A start that fails is reported, and made again as a supervisor would. */
  async start(): Promise<void> {
    for (let tries = 1; ; tries++) {
      await this.prepare();
      const life = this.#spares.shift() as Life;
      this.#running = life;
      void life.gone.then(({ message }) => this.#running === life && this.#onCrash(message));
      life.child.send("start", () => {});
      const first = await Promise.race([once(life.child.stdout as Readable, "data"), life.gone]);
      if (!(first instanceof Error)) return;
      if (tries === MAX_STARTS) throw first;
    }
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
    for (const { child } of this.#spares) child.kill("SIGKILL");
    await Promise.all([...this.#spares.map(({ gone }) => gone), this.kill()]);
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
