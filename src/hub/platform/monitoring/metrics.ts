import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { endsTask } from "../journal/entry.ts";
import type { Commit, Tables } from "../store/index.ts";

/**
 * Anyone may read /metrics, so each label's values are words of the hub's own, or a sink's name in the config: no
 * principal's id, path or caller's text.
 */

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60];
const END_STATES = ["completed", "failed", "canceled", "rejected", "unknown"];

let ofProcess: Registry | undefined;

/** Its observers cannot be stopped, so the hubs of one process share them. */
function processMetrics(): Registry {
  if (!ofProcess) {
    ofProcess = new Registry();
    collectDefaultMetrics({ register: ofProcess });
  }
  return ofProcess;
}

/** What one node has done since it started. */
export class Metrics {
  readonly registry: Registry = Registry.merge([processMetrics()]);
  readonly requests = this.#counter("requests", "Requests answered", ["door", "status"]);
  readonly latency = this.#histogram("request_seconds", "Time to a reply, or to the start of a stream", ["door"]);
  readonly streams = this.gauge("open_streams", "Event streams that callers hold open", ["door"]);
  readonly jobFailures = this.#counter("job_failures", "Turns of a background job that failed", ["name"]);
  readonly notifications = this.#counter("notifications", "Attempts to tell people", ["channel", "outcome"]);
  readonly #decisions = this.#counter("decisions", "Decisions committed", ["action", "outcome", "rule"]);
  readonly #ended = this.#counter("tasks_ended", "Tasks whose end was committed", ["state"]);
  readonly #entries = this.#counter("entries", "Journal entries committed", ["type"]);
  readonly #logOnly = this.#counter("log_only", "What log-only policies would have done", ["would"]);
  readonly #sinkLag = this.gauge("sink_lag_entries", "Entries that a sink has yet to take", ["sink"]);
  readonly #sinkAge = this.gauge("sink_lag_seconds", "The age of the oldest of those", ["sink"]);
  readonly #sinkFailing = this.gauge("sink_failing", "1 if the last request to a sink failed", ["sink"]);
  readonly #sinkError = this.gauge("sink_last_error_timestamp_seconds", "When a sink last had an error", ["sink"]);
  readonly #sinkIncomplete = this.gauge("sink_incomplete_entries", "Entries rejected or shortened", ["sink"]);
  readonly #failedBatches = this.#counter("batch_failures", "Write batches that the database did not commit", []);
  readonly #batchSize = this.#histogram("batch_size", "Writes in a batch", [], [1, 2, 4, 8, 16, 32, 64, 128, 256]);
  readonly #commitTime = this.#histogram("commit_seconds", "Time of a batch, with the wait for the journal's lock", []);

  constructor() {
    // A rate cannot be taken of a series that first appears with its first event.
    for (const state of END_STATES) this.#ended.inc({ state }, 0);
    this.#entries.inc({ type: "notification.failed" }, 0);
    for (const would of ["deny", "wait", "fail"]) this.#logOnly.inc({ would }, 0);
  }

  count({ size, seconds, events }: Commit): void {
    if (!events) return void this.#failedBatches.inc();
    this.#batchSize.observe(size);
    this.#commitTime.observe(seconds);
    for (const { type, data = {} } of events) {
      if (type === "decision") this.#decisions.inc(data as Record<string, string>);
      else this.#entries.inc({ type });
      if (data.logOnly) for (const { would } of data.logOnly as { would: string }[]) this.#logOnly.inc({ would });
      if (endsTask(type, data))
        this.#ended.inc({ state: END_STATES.find((end) => end === (data.outcome ?? data.state)) ?? "unknown" });
    }
  }

  sinkIs(cursor: Tables["audit_sinks"], lag: { entries: number; seconds: number }): void {
    const labels = { sink: cursor.id };
    this.#sinkLag.set(labels, lag.entries);
    this.#sinkAge.set(labels, lag.seconds);
    this.#sinkFailing.set(labels, cursor.failing);
    this.#sinkError.set(labels, (cursor.error_at ?? 0) / 1000);
    this.#sinkIncomplete.set(labels, cursor.rejected + cursor.shortened);
  }

  gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name: `legate_${name}`, help, labelNames, registers: [this.registry] });
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name: `legate_${name}_total`, help, labelNames, registers: [this.registry] });
  }

  #histogram(name: string, help: string, labelNames: string[], buckets: number[] = SECONDS): Histogram {
    return new Histogram({ name: `legate_${name}`, help, labelNames, buckets, registers: [this.registry] });
  }
}
