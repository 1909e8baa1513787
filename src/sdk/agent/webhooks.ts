import { setTimeout as sleep } from "node:timers/promises";
import type { Dispatcher } from "undici";
import { Fold } from "../../a2a/fold.ts";
import { legacyTask } from "../../a2a/legacy/write.ts";
import { isTerminal, type PushConfig, type Task } from "../../a2a/model.ts";
import type { Call } from "../../a2a/operations.ts";
import { checkPushConfig, type Notification, notify, pushConfigId } from "../../a2a/push.ts";
import type { Signer } from "../../a2a/signer.ts";
import { guardedDispatcher, type OutboundRules } from "../../net/address-guard.ts";
import { type Backoff, backoffMs } from "../../net/backoff.ts";
import { headersOf } from "../../net/trace-context.ts";
import type { TaskLog } from "./task-log.ts";

/**
 * Counted from the task's end. While it runs, its result is still to come, so a webhook is never given up.
 * @limit Library and CLI: An agent tries a push notification {MAX_ATTEMPTS} times after its task has ended.
 */
const MAX_ATTEMPTS = 10;
const BACKOFF: Backoff = { firstMs: 250, maxMs: 300_000 };

/** An agent's own push notifications. They are kept in memory; the gateway's are durable. */
export class Webhooks {
  readonly #rules: OutboundRules;
  readonly #signer: () => Signer;
  readonly #dispatcher: Dispatcher;
  readonly #byTask = new WeakMap<TaskLog, Map<string, { config: PushConfig; stop: AbortController }>>();
  readonly #delivering = new Set<AbortController>();

  constructor(rules: OutboundRules, signer: () => Signer) {
    this.#rules = rules;
    this.#signer = signer;
    this.#dispatcher = guardedDispatcher(rules);
  }

  of(log: TaskLog): PushConfig[] {
    return [...(this.#byTask.get(log)?.values() ?? [])].map(({ config }) => config);
  }

  /** Refuses a config before there is a task to add it to. */
  check(config: PushConfig): void {
    checkPushConfig(this.#rules, config, 0);
  }

  /** Adds a config, which is sent the events after number `after`. */
  add(
    log: TaskLog,
    given: PushConfig,
    { version, headers }: Pick<Call, "version" | "headers">,
    after: number,
  ): PushConfig {
    const config = { ...given, id: pushConfigId(given, log.id, this.of(log), headers), taskId: log.id };
    checkPushConfig(this.#rules, config, this.of(log).filter(({ id }) => id !== config.id).length);
    this.remove(log, config.id);
    const stop = new AbortController();
    this.#byTask.set(log, (this.#byTask.get(log) ?? new Map()).set(config.id, { config, stop }));
    this.#delivering.add(stop);
    void this.#deliver(log, config, version, after, stop.signal).finally(() => this.#delivering.delete(stop));
    return config;
  }

  remove(log: TaskLog, id: string): void {
    this.#byTask.get(log)?.get(id)?.stop.abort();
    this.#byTask.get(log)?.delete(id);
  }

  async close(): Promise<void> {
    for (const stop of this.#delivering) stop.abort();
    await this.#dispatcher.destroy();
  }

  async #deliver(
    log: TaskLog,
    config: PushConfig,
    version: Call["version"],
    after: number,
    signal: AbortSignal,
  ): Promise<void> {
    let fold: Fold | undefined;
    for await (const { id = 0, event } of log.follow(0, signal, isTerminal)) {
      if (version === "0.3") {
        fold ??= new Fold(event.task as Task);
        fold.apply(event);
      }
      // In 0.3 a notification is the whole task, so one goes for each change of status and not for each chunk.
      if (id <= after || (fold && event.artifactUpdate)) continue;
      const form = fold
        ? { contentType: "application/json", body: legacyTask(fold.view()) }
        : { contentType: "application/a2a+json", body: event };
      if (!(await this.#sendWithRetries(log, config, { task: log.id, event: id, ...form }, signal))) return;
    }
  }

  async #sendWithRetries(
    log: TaskLog,
    config: PushConfig,
    notification: Notification,
    signal: AbortSignal,
  ): Promise<boolean> {
    const trace = headersOf(log.trace);
    for (let failures = 0, sinceEnd = 0; sinceEnd < MAX_ATTEMPTS && !signal.aborted; failures++) {
      if (isTerminal(log.state)) sinceEnd++;
      const via = { signer: this.#signer(), dispatcher: this.#dispatcher, signal, trace };
      if ((await notify(config, notification, via)) === undefined) return true;
      await sleep(backoffMs(BACKOFF, failures), undefined, { signal }).catch(() => {});
    }
    return false;
  }
}
