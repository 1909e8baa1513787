import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Readable } from "node:stream";
import { writeExact } from "../../../authority/exact-json.ts";
import { readMessage as readExactly } from "../../../net/mcp-message.ts";

/** @limit Tool servers: A message to or from a stdio server is at most {MAX_MESSAGE_BYTES}. */
export const MAX_MESSAGE_BYTES = 32 * 1024 * 1024;
const MAX_LOG_LINE_BYTES = 64 * 1024;
/** How long a server gets to exit after its input is closed, and again after SIGTERM. */
const EXIT_MS = 1_000;
const HAS_GROUPS = process.platform !== "win32";

/** A JSON-RPC request, notification or response. */
export interface Message {
  jsonrpc: "2.0";
  id?: string | number | null;
  method?: string;
  params?: { _meta?: Record<string, unknown>; [name: string]: unknown };
  result?: unknown;
  error?: { code: number; message: string };
}

export function readMessage(text: string): Message | undefined {
  const value = readExactly(text, true);
  const isMessage = value?.jsonrpc === "2.0" && (typeof value.method === "string" || "result" in value || value.error);
  return isMessage ? (value as unknown as Message) : undefined;
}

export interface ServerCommand {
  command: string;
  args: string[];
  /** The whole of its environment. */
  env: Record<string, string>;
  cwd?: string;
  /** What errors call it. Default: "the server". */
  name?: string;
  /** Gets the first line of output that is not a message. Default: it is logged. */
  onJunk?(line: string): void;
  /** Gets what the server logs, and what goes wrong with it. None of the server's own words go to the hub this way. */
  log(line: string): void;
}

/** A line that grows past `maxBytes` is dropped. */
function readLines(stream: Readable, maxBytes: number, onLine: (line: string) => void, onTooLong: () => void): void {
  let [parts, size]: [Buffer[], number] = [[], 0];
  function add(part: Buffer): void {
    if (size <= maxBytes && size + part.length > maxBytes) onTooLong();
    size += part.length;
    if (size > maxBytes) parts = [];
    else parts.push(part);
  }
  function flush(): void {
    const line = Buffer.concat(parts).toString().trim();
    [parts, size] = [[], 0];
    if (line) onLine(line);
  }
  stream.on("end", flush).on("data", (chunk: Buffer) => {
    let from = 0;
    for (let end = chunk.indexOf("\n"); end >= 0; end = chunk.indexOf("\n", from)) {
      add(chunk.subarray(from, end));
      flush();
      from = end + 1;
    }
    add(chunk.subarray(from));
  });
}

const SPAWN_FAULTS: Record<string, string> = {
  ENOENT: "there is no such command; check its name and PATH",
  EACCES: "it is not executable",
};

/** One run of a stdio JSON-RPC server. It leads a process group, so that what it starts ends with it, as under `npx`. */
export class ServerProcess {
  /** Resolves, with the cause, once it is gone and its output has been read. */
  readonly ended: Promise<string>;
  /** It has printed something that is not a message. */
  printedJunk = false;
  readonly #child: ChildProcessWithoutNullStreams;
  #cause: string | undefined;

  constructor(server: ServerCommand, onMessage: (message: Message) => void) {
    const { command, args, env, cwd, log, name = "the server" } = server;
    // Many servers print a banner, and the official clients pass over it too.
    const { onJunk = (line) => log(`ignored output that is not MCP, and belongs on stderr: ${line.slice(0, 200)}`) } =
      server;
    const child = spawn(command, args, { env, cwd, detached: HAS_GROUPS, windowsHide: true });
    this.#child = child;
    // The pipe to this shell closes however the connector ends, even by SIGKILL.
    const watchdog =
      HAS_GROUPS && child.pid
        ? spawn("/bin/sh", ["-c", 'read _; kill -s KILL -- "-$0"', `${child.pid}`], {
            env: {},
            detached: true,
            stdio: ["pipe", "ignore", "ignore"],
          }).on("error", ({ message }) => log(`${name} would outlive a connector that is killed: ${message}`))
        : undefined;

    const onLine = (line: string): void => {
      let message: Message | undefined;
      try {
        message = readMessage(line);
      } catch (error) {
        return void this.stop((error as Error).message);
      }
      if (message) onMessage(message);
      else if (!this.printedJunk) onJunk(line);
      this.printedJunk ||= !message;
    };
    const onTooLong = (): void => void this.stop(`${name} sent a message of more than ${MAX_MESSAGE_BYTES} bytes`);
    readLines(child.stdout, MAX_MESSAGE_BYTES, onLine, onTooLong);
    readLines(child.stderr, MAX_LOG_LINE_BYTES, log, () => log(`a line of ${name}'s log was too long to show`));
    // The exit says why.
    child.stdin.on("error", () => {});
    child.on("error", ({ code = "", message }: NodeJS.ErrnoException) => {
      this.#cause ??= `cannot start ${command}: ${SPAWN_FAULTS[code] ?? message}`;
    });
    child.on("exit", (code, signal) => {
      this.#cause ??= signal ? `${name} was ended by ${signal}` : `${name} exited with code ${code}`;
      this.#signal("SIGKILL");
      watchdog?.kill();
      // A process that has left the group may still hold the pipes.
      setTimeout(() => [child.stdout, child.stderr].map((pipe) => pipe.destroy()), EXIT_MS).unref();
    });
    this.ended = new Promise((resolve) => child.on("close", () => resolve(this.#cause as string)));
  }

  get isEnding(): boolean {
    return this.#cause !== undefined;
  }

  write(message: Message): void {
    this.#child.stdin.write(`${writeExact(message)}\n`);
  }

  pause(): void {
    this.#child.stdout.pause();
  }

  resume(): void {
    this.#child.stdout.resume();
  }

  /** As the specification asks: its input is closed, then it gets SIGTERM, then SIGKILL. */
  async stop(cause: string): Promise<void> {
    if (this.isEnding) return void (await this.ended);
    this.#cause = cause;
    this.#child.stdin.end();
    const timers = (["SIGTERM", "SIGKILL"] as const).map((signal, step) =>
      setTimeout(() => this.#signal(signal), EXIT_MS * (step + 1)),
    );
    await this.ended;
    timers.forEach(clearTimeout);
  }

  #signal(signal: NodeJS.Signals): void {
    const { pid } = this.#child;
    try {
      if (pid) process.kill(HAS_GROUPS ? -pid : pid, signal);
    } catch {
      // Nothing is left of it.
    }
  }
}
