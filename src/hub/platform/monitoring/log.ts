import { LRUCache } from "lru-cache";
import { type DestinationStream, destination, type Level, type Logger, pino } from "pino";
import { readTrace } from "../../../net/trace-context.ts";
import type { EntryType } from "../journal/entry.ts";
import { redact, redactJson } from "../journal/redact.ts";
import { type Commit, type CommitEvent, StoreError } from "../store/index.ts";
import type { Metrics } from "./metrics.ts";
import { currentSpan, type Traced } from "./span.ts";

const QUIET_MS = 60_000;

const withoutSecrets = (text: string): string => redact(text).replace(/(:\/\/)[^\s/@]{1,1024}@/g, "$1[credentials]@");

/** A library's error may hold the whole request or row that it was about. */
function errorFields(error: unknown): object {
  if (!(error instanceof Error)) return { type: typeof error };
  const { name, message, stack, code } = error as NodeJS.ErrnoException;
  return { type: name, code, message: withoutSecrets(message), stack: stack && withoutSecrets(stack) };
}

function spanFields(): object {
  const span = currentSpan();
  const context = span?.context;
  return context ? { ...span?.ids, trace_id: context.traceId, span_id: context.spanId } : {};
}

/** For a line about a delegation's work that is not written in its span. */
export function idsOf({ id, task, trace }: Traced): object {
  return { delegation: id, task: task ?? undefined, ...(trace && { trace_id: readTrace(trace)?.traceId }) };
}

/** Lines that cannot be written, as on a full disk, are dropped. Pino's own stream would throw, or keep them all. */
function standardError(): DestinationStream {
  let current: DestinationStream | undefined;
  function open(): DestinationStream {
    const stream = destination(2).on("error", ({ code }: NodeJS.ErrnoException) => {
      if (code === "EPIPE" || current !== stream) return;
      current = undefined;
      stream.destroy();
    });
    return stream;
  }
  return {
    write(line) {
      current ??= open();
      current.write(line);
    },
  };
}

/** JSON lines on standard error. An error that recurs is logged once a minute, with the number of `repeats` between. */
export function openLog(level: Level | "silent"): Logger {
  const recent = new LRUCache<string, { until: number; repeats: number }>({ max: 256 });
  return pino(
    {
      level,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { err: errorFields },
      mixin: spanFields,
      hooks: {
        streamWrite: (line) => redactJson(line),
        logMethod(args, write) {
          const [fields, message] = args as [{ err?: unknown } | undefined, string];
          if (!(fields?.err instanceof Error)) return write.apply(this, args);
          // One outage of the database has many wordings.
          const key = `${message} ${fields.err instanceof StoreError ? "" : fields.err.message.slice(0, 200)}`;
          const earlier = recent.get(key);
          if (earlier && performance.now() < earlier.until) return void earlier.repeats++;
          recent.set(key, { until: performance.now() + QUIET_MS, repeats: 0 });
          write.call(this, { ...fields, repeats: earlier?.repeats || undefined }, message);
        },
      },
    },
    standardError(),
  );
}

/** What an operator may have to act on. Routine work, and refusals that any caller can cause at will, are `debug`. */
const INFO_TYPES = new Set<string>([
  "key.added",
  "key.revoked",
  "card.changed",
  "card.refused",
  "agent.problem",
  "agent.connected",
  "agent.disconnected",
  "agent.flapped",
  "hub.stopped",
  "hub.resumed",
  "policies.loaded",
  "policies.refused",
  "approval.requested",
  "approval.settled",
  "task.gap",
  "task.cancel_refused",
  "push.failed",
  "notification.failed",
  "peer.problem",
  "user.suspended",
  "user.reinstated",
  "content.erased",
] satisfies EntryType[]);

function isInfo({ type, data = {} }: CommitEvent): boolean {
  if (type === "task.ended") return data.state === "failed" || data.state === "unknown";
  if (type === "call.ended") return data.outcome === "unknown" || data.outcome === "not_sent";
  if (type === "delegation.ended") return data.status === "revoked" && !data.ancestor;
  return INFO_TYPES.has(type);
}

/** One line for a committed entry: its ids and outcome, and nothing that a user or an agent wrote. */
function logEntry(log: Logger, event: CommitEvent): void {
  const level = isInfo(event) ? "info" : "debug";
  if (event.seq === undefined || !log.isLevelEnabled(level)) return;
  const { seq: entry, type, actor, target, delegation, room, span, data = {} } = event;
  const { task, state, outcome, status, rule } = data;
  const fields = Object.entries({ entry, actor, target, delegation, task, room, state, outcome, status, rule });
  const write = (): void => log[level](Object.fromEntries(fields.filter(([, value]) => value != null)), type);
  if (span) span.run(write);
  else write();
}

/** Counts and logs what each batch has committed. A member may be rolled back, so it does neither itself. */
export function watchCommits(metrics: Metrics, log: Logger): (commit: Commit) => void {
  let failed = 0;
  return (commit) => {
    metrics.count(commit);
    if (!commit.events) return void failed++;
    if (failed > 0) log.info({ failedBatches: failed }, "the database takes writes again");
    failed = 0;
    for (const event of commit.events) logEntry(log, event);
  };
}
