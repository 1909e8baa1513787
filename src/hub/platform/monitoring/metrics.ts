import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { endsTask } from "../journal/entry.ts";
import type { Commit } from "../store/index.ts";

/** Anyone may read /metrics, so each label's values are words of the hub's own: no id, path or caller's text. */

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
  readonly #failedBatches = this.#counter("batch_failures", "Write batches that the database did not commit", []);
  readonly #batchSize = this.#histogram("batch_size", "Writes in a batch", [], [1, 2, 4, 8, 16, 32, 64, 128, 256]);
  readonly #commitTime = this.#histogram("commit_seconds", "Time of a batch, with the wait for the journal's lock", []);

  constructor() {
    // A rate cannot be taken of a series that first appears with its first event.
    for (const state of END_STATES) this.#ended.inc({ state }, 0);
    this.#entries.inc({ type: "notification.failed" }, 0);
  }

  count({ size, seconds, events }: Commit): void {
    if (!events) return void this.#failedBatches.inc();
    this.#batchSize.observe(size);
    this.#commitTime.observe(seconds);
    for (const { type, data = {} } of events) {
      if (type === "decision") this.#decisions.inc(data as Record<string, string>);
      else this.#entries.inc({ type });
      if (endsTask(type, data))
        this.#ended.inc({ state: END_STATES.find((end) => end === (data.outcome ?? data.state)) ?? "unknown" });
    }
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
