import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

/** @limit Library and CLI: The coding team keeps the last {MAX_OUTPUT} characters of a test run's output. */
const MAX_OUTPUT = 8_000;
const INHERITED = ["HOME", "LOGNAME", "USER", "PATH", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];

export interface Supervised {
  child: ChildProcessWithoutNullStreams;
  /** Resolves with "exit code N" or a signal's name. */
  ended: Promise<string>;
  /** The end of what it has written to the streams in `hears`. */
  output(): string;
  kill(): Promise<void>;
}

/** Starts a process in a group of its own. The group ends with that process, and with this one, even at a SIGKILL. */
export function supervise(
  [command = "", ...args]: string[],
  options: { cwd: string; env: NodeJS.ProcessEnv },
  hears: ("stdout" | "stderr")[],
): Supervised {
  const child = spawn(command, args, { ...options, detached: true });
  child.stdin.on("error", () => {});
  const watchdog = child.pid
    ? spawn("/bin/sh", ["-c", 'read _; kill -s KILL -- "-$0"', `${child.pid}`], {
        env: {},
        detached: true,
        stdio: ["pipe", "ignore", "ignore"],
      })
    : undefined;
  let [tail, cut] = ["", false];
  for (const name of hears)
    child[name].setEncoding("utf8").on("data", (text: string) => {
      cut ||= tail.length + text.length > MAX_OUTPUT;
      tail = (tail + text).slice(-MAX_OUTPUT);
    });
  const closed = once(child, "close").catch(() => {});
  const ended = once(child, "exit").then(
    async ([code, signal]) => {
      watchdog?.stdin?.end();
      // A daemon that has left the group may hold the pipes open for ever.
      await Promise.race([closed, sleep(1_000)]);
      return signal ?? `exit code ${code}`;
    },
    (error: Error) => error.message,
  );
  return {
    child,
    ended,
    output: () => (cut ? `(earlier output is left out)\n${tail}` : tail).trim(),
    async kill() {
      watchdog?.stdin?.end();
      await ended;
    },
  };
}

export interface TestRun {
  passed: boolean;
  ending: string;
  output: string;
}

export async function runTests(command: string, cwd: string, seconds: number, signal: AbortSignal): Promise<TestRun> {
  signal.throwIfAborted();
  const env = { ...Object.fromEntries(INHERITED.map((name) => [name, process.env[name]])), CI: "true" };
  const { child, ended, output, kill } = supervise(["/bin/sh", "-c", command], { cwd, env }, ["stdout", "stderr"]);
  child.stdin.end();
  const over = new AbortController();
  const late = sleep(seconds * 1000, `stopped after ${seconds} s`, { signal: AbortSignal.any([signal, over.signal]) });
  const ending = await Promise.race([ended, late]).finally(() => {
    over.abort();
    return kill();
  });
  return { passed: ending === "exit code 0", ending, output: output() };
}
