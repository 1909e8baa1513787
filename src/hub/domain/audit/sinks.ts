import { backoffMs } from "../../../net/backoff.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import type { Sink } from "../../platform/config/audit.ts";
import { signCheckpoint } from "../../platform/journal/checkpoint.ts";
import { leafWriter } from "../../platform/journal/leaf.ts";
import { searchRows } from "../../platform/journal/read.ts";
import { lastSealed } from "../../platform/journal/seal.ts";
import type { Uses } from "../services.ts";
import { addCursors, type Cursor, claim, cursorOf, type Lag, lagOf, moveCursor } from "./cursors.ts";
import { type Answer, post } from "./post.ts";
import { type Detail, recordOf, type SinkRecord } from "./records.ts";

/**
 * Each sink follows the journal behind a stored cursor, which moves only once the sink has answered. The journal is the
 * queue, so appending costs nothing more and a sink that is away loses nothing. Every attempt reads its entries anew,
 * so it holds nothing that was erased before it began.
 */

/**
 * @limit Rooms and the journal: A batch for a sink holds at most {BATCH.entries} entries and {BATCH.characters}
 * characters, unless its first entry alone is larger.
 */
const BATCH = { entries: 500, characters: 512 * 1024 };
/**
 * @limit Rooms and the journal: A sink that fails is tried again for ever, at most {RETRY.maxMs} apart. Its
 * `Retry-After` is followed up to {MAX_RETRY_AFTER_MS}.
 */
const RETRY = { firstMs: 250, maxMs: 60_000 };
const MAX_RETRY_AFTER_MS = 900_000;
const POLL_MS = 500;

type Dependencies = Uses<"store" | "config" | "keys" | "node" | "lease" | "log" | "metrics" | "closing">;
type Failure = Extract<Answer, { error: string }>;

class Follower {
  readonly #context: Dependencies;
  readonly #sink: Sink;
  /** What is tried, in turn, for an entry that the sink refuses by itself. */
  readonly #details: Detail[];
  /** The entry that is being shortened, and its place in `#details`. */
  #refused = { seq: 0, step: 0 };
  #characters = BATCH.characters;
  /** The size of a checkpoint that a partial success rejected, which is not sent again. */
  #rejectedCheckpoint = 0;
  #failures = 0;
  #notBefore = 0;

  constructor(context: Dependencies, sink: Sink) {
    this.#context = context;
    this.#sink = sink;
    this.#details = sink.content ? ["content", "data", "head"] : ["data", "head"];
  }

  /** Sends until the sink has everything, or fails. At a node that does not hold the sink, it only measures. */
  async turn(): Promise<void> {
    const { store, node, lease, metrics, closing } = this.#context;
    while (!closing.aborted) {
      const stored = await cursorOf(store, this.#sink.id);
      const lag = await lagOf(store, stored);
      metrics.sinkIs(stored, lag);
      if (performance.now() < this.#notBefore || !lease.isHeld) return;
      const cursor = stored.node === node ? stored : await claim(store, stored, node);
      if (!cursor) return;
      // A checkpoint does not wait behind a backlog, since it protects the journal only once it has left.
      const sent = (await this.#sendCheckpoint(cursor)) || (lag.entries > 0 && (await this.#sendEntries(cursor)));
      if (!sent) return;
    }
  }

  /** Says whether one was due. */
  async #sendCheckpoint(cursor: Cursor): Promise<boolean> {
    const { store, keys, config, closing } = this.#context;
    if (Math.abs(Date.now() - (cursor.checkpoint_at ?? 0)) < this.#sink.checkpoints) return false;
    const sealed = await lastSealed(store);
    const { size, root } = sealed;
    if (size === (cursor.checkpoint_size ?? 0) || size === this.#rejectedCheckpoint) return false;
    const checkpoint = { checkpoint: await signCheckpoint(keys, sealed), size, root };
    const answer = await post(this.#sink, config.url, { records: [], checkpoint }, closing);
    if ("error" in answer) await this.#fail(cursor, answer);
    else if (answer.rejected > 0) {
      this.#rejectedCheckpoint = size;
      await this.#succeed(cursor, { checkpoint_at: Date.now() }, "the sink rejected a checkpoint");
    } else await this.#succeed(cursor, { checkpoint_at: Date.now(), checkpoint_size: size });
    return true;
  }

  /** Says whether there were any. */
  async #sendEntries(cursor: Cursor): Promise<boolean> {
    const { config, closing } = this.#context;
    const step = this.#refused.seq === cursor.seq ? this.#refused.step : 0;
    const { records, characters } = await this.#read(cursor.seq, step);
    const [first, last] = [records[0]?.entry.id, records.at(-1)?.entry.id];
    if (last === undefined) return false;
    const answer = await post(this.#sink, config.url, { records }, closing);

    if ("rejected" in answer) {
      // A limit that was learnt from one bad moment must not last for ever.
      this.#characters = Math.min(BATCH.characters, Math.ceil(this.#characters * 1.05));
      // OTLP does not say which records a partial success rejects, and forbids sending them again.
      const rejected = Math.min(answer.rejected, records.length);
      const counts = { rejected: cursor.rejected + rejected, shortened: cursor.shortened + Math.sign(step) };
      const loss =
        rejected > 0
          ? `the sink rejected ${rejected} of the entries ${first} to ${last}`
          : step > 0
            ? `the sink took entry ${last} only when it was shortened`
            : undefined;
      await this.#succeed(cursor, { seq: last, delivered_at: Date.now(), ...counts }, loss);
    } else if (answer.unfit && records.length > 1) this.#characters = Math.floor(characters / 2);
    else if (answer.unfit && step + 1 < this.#details.length) this.#refused = { seq: cursor.seq, step: step + 1 };
    else {
      // A sink that refuses even the least has a fault of its own, and gets everything once that is mended.
      if (answer.unfit) this.#characters = BATCH.characters;
      this.#refused = { seq: 0, step: 0 };
      await this.#fail(cursor, answer);
    }
    return true;
  }

  async #read(after: number, step: number): Promise<{ records: SinkRecord[]; characters: number }> {
    const { store, keys } = this.#context;
    const { rows } = await searchRows(store, { after, limit: step > 0 ? 1 : BATCH.entries });
    const leafOf = leafWriter(keys);
    const records: SinkRecord[] = [];
    let characters = 0;
    for (const row of rows) {
      const record = recordOf(row, leafOf(row), this.#details[step] as Detail, step > 0);
      if (records.length > 0 && characters + record.json.length > this.#characters) break;
      records.push(record);
      characters += record.json.length;
    }
    return { records, characters };
  }

  /** `loss` is what the sink did not take, although it answered with success. */
  async #succeed(cursor: Cursor, changes: Partial<Cursor>, loss?: string): Promise<void> {
    const { store, log } = this.#context;
    this.#failures = 0;
    if (loss) log.warn({ sink: cursor.id }, loss);
    else if (cursor.failing) log.info({ sink: cursor.id }, "a sink takes batches again");
    await moveCursor(store, cursor, { ...changes, failing: 0, ...(loss && { error: loss, error_at: Date.now() }) });
  }

  async #fail(cursor: Cursor, { error, retryAfter = 0 }: Failure): Promise<void> {
    const { store, log } = this.#context;
    const pause = Math.max(backoffMs(RETRY, this.#failures++), Math.min(retryAfter * 1000, MAX_RETRY_AFTER_MS));
    this.#notBefore = performance.now() + pause;
    if (!cursor.failing || cursor.error !== error) log.warn({ sink: cursor.id, cause: error }, "a sink failed");
    await moveCursor(store, cursor, { failing: 1, error, error_at: Date.now() });
  }
}

/** A job for each sink, so that none waits for another. */
export async function sinkJobs(context: Dependencies): Promise<Job[]> {
  const { sinks } = context.config.audit;
  if (sinks.length > 0) await addCursors(context.store, sinks);
  return sinks.map((sink) => {
    const follower = new Follower(context, sink);
    return { topic: `sink of ${sink.id}`, everyMs: POLL_MS, run: () => follower.turn() };
  });
}

interface SinkStatus extends Pick<Sink, "id" | "type" | "content"> {
  /** The rest of a URL may hold a secret. */
  origin: string;
  delivered: number;
  deliveredAt: string | null;
  checkpoint: number | null;
  lag: Lag;
  failing: boolean;
  lastError: { message: string; at: string } | null;
  rejected: number;
  shortened: number;
}

export function sinkStatuses({ store, config }: Uses<"store" | "config">): Promise<SinkStatus[]> {
  return Promise.all(
    config.audit.sinks.map(async ({ id, type, url, content }) => {
      const cursor = await cursorOf(store, id);
      const { seq, delivered_at, checkpoint_size, failing, error, error_at, rejected, shortened } = cursor;
      return {
        id,
        type,
        content,
        origin: new URL(url).origin,
        delivered: seq,
        deliveredAt: delivered_at === null ? null : new Date(delivered_at).toISOString(),
        checkpoint: checkpoint_size,
        lag: await lagOf(store, cursor),
        failing: failing === 1,
        lastError: error === null ? null : { message: error, at: new Date(error_at ?? 0).toISOString() },
        rejected,
        shortened,
      };
    }),
  );
}
