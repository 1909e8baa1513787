import { type ChildProcess, fork } from "node:child_process";
import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import type { HubConfig } from "legate/hub";
import { freeUrl } from "./ports.ts";
import type { Answer, Call, Cue, Happening } from "./protocol.ts";
import { printable } from "./terminal.ts";

/** A principal's credentials, as the library takes them. */
export interface Login {
  hub: string;
  id: string;
  secret: string;
}

interface Launch {
  env?: NodeJS.ProcessEnv;
  input?: unknown;
}

const randomText = (bytes: number): string => randomBytes(bytes).toString("hex");

/** The processes of one organisation in a scenario: a hub with a temporary folder, and its agents and resources. */
export class Stage {
  readonly folder = join(tmpdir(), `legate-demo-${randomText(8)}`);
  readonly hub: string;
  readonly #events = new EventEmitter();
  /** Rejects when a process fails or ends before it is told to. */
  readonly failure: Promise<never> = once(this.#events, "failure").then(([error]) => Promise.reject(error));
  /** The process that it comes from waits until this has resolved. */
  onHappening: (happening: Happening, from: string) => unknown = () => {};
  /** Runs first when the stage closes, while its folder is still there. */
  onClose: () => Promise<void> = async () => {};
  readonly #hubUp = once(this.#events, "hub-up");
  readonly #children: ChildProcess[] = [];
  readonly #listening: Promise<unknown>[] = [];
  readonly #others: Stage[] = [];
  #closing = false;

  constructor(hub: string) {
    this.hub = hub;
  }

  /** A stage for another hub. It is heard through this one, and fails and closes with it. */
  async another(): Promise<Stage> {
    const other = new Stage(await freeUrl());
    other.onHappening = (happening, from) => this.onHappening(happening, from);
    other.failure.catch((error) => this.#events.emit("failure", error));
    this.#others.push(other);
    return other;
  }

  /** Ends the run, for a part of it that lives in the runner. */
  fail(error: Error): void {
    this.#events.emit("failure", error);
  }

  login(id: string): Login {
    return { hub: this.hub, id, secret: randomText(24) };
  }

  /** A login with an address to listen on. */
  async server(id: string): Promise<Login & { url: string }> {
    return { ...this.login(id), url: await freeUrl() };
  }

  /** Runs a module as a principal. Resolves when it has read its input, and waits only for the hub. */
  async load(module: URL, { hub, id, secret, url }: Login & { url?: string }, input?: unknown): Promise<void> {
    const env = { LEGATE_HUB: hub, LEGATE_ID: id, LEGATE_SECRET: secret, PORT: url && new URL(url).port };
    const cues = this.#launch(id, module, { env, input });
    this.#listening.push(once(cues, "listening"));
    await once(cues, "loaded");
  }

  /** Starts the hub under the policies in `cedar`, and resolves when it and every module given to `load` listen. */
  async open(settings: Omit<HubConfig, "url">, cedar?: string): Promise<void> {
    const storage = { database: join(this.folder, "legate.db"), encryptionKey: randomBytes(32).toString("hex") };
    const config = { url: this.hub, ...storage, log: "warn", ...settings };
    const cues = this.#launch("hub", new URL("hub.js", import.meta.url), {
      input: { folder: this.folder, config, cedar },
    });
    await once(cues, "listening");
    this.#events.emit("hub-up");
    await Promise.all(this.#listening);
  }

  /** Nothing in the folder is kept, so no process needs time to finish. */
  async close(): Promise<void> {
    this.#closing = true;
    await this.onClose();
    await Promise.all([
      ...this.#children.map((child) => child.kill("SIGKILL") && once(child, "exit")),
      ...this.#others.map((other) => other.close()),
    ]);
    rmSync(this.folder, { recursive: true, force: true });
  }

  /** Gives an emitter of the process's cues, by type. */
  #launch(name: string, module: URL, { env, input }: Launch): EventEmitter {
    if (this.#closing) throw new Error("the run is over");
    const child = fork(module, {
      env: { ...process.env, ...env },
      stdio: ["inherit", "ignore", "pipe", "ipc"],
      // In its own process group, it leaves the terminal's signals to the runner.
      detached: process.platform !== "win32",
    });
    this.#children.push(child);
    createInterface(child.stderr as Readable).on("line", (line) => console.error(`${name}: ${printable(line)}`));
    child.on("error", (error) => this.#events.emit("failure", error));
    child.on("close", (code, signal) =>
      this.#events.emit("failure", new Error(`the process of ${name} ended (${signal ?? `exit code ${code}`})`)),
    );

    const cues = new EventEmitter();
    child.on("message", ({ id, cue }: Call) => {
      cues.emit(cue.type);
      this.#answer(cue, name, input).then(
        // A send fails only if the process has gone, which is reported above.
        (value) => child.send({ id, value } satisfies Answer, () => {}),
        (error) => this.#events.emit("failure", error),
      );
    });
    return cues;
  }

  async #answer(cue: Cue, from: string, input: unknown): Promise<unknown> {
    if (cue.type === "failed") throw new Error(cue.cause);
    if (cue.type === "loaded") await this.#hubUp;
    if (cue.type === "happened") await this.onHappening(cue.happening, from);
    return cue.type === "input" ? input : undefined;
  }
}
