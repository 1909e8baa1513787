import { setTimeout as sleep } from "node:timers/promises";
import {
  type CommitEvent,
  type Load,
  type Member,
  type MemberOutcome,
  type Outcome,
  runBatch,
  type Work,
} from "./batch.ts";
import type { DirectoryCache } from "./directory-cache.ts";
import { DiskFull, type Driver, StoreError } from "./driver.ts";

const MAX_BATCH = 256;
/**
 * @limit Database and nodes: At most {MAX_WAITING} writes wait for the database, and they go in batches of {MAX_BATCH}.
 */
const MAX_WAITING = 20_000;
/** A small write may still fit on a full disk, so only a time without refusals shows that there is room. */
const FULL_MS = 3_000;

/** A batch that is over. One that failed has no `events`. */
export interface Commit {
  size: number;
  seconds: number;
  events?: CommitEvent[];
}

interface Waiting extends Member {
  since: number;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

export interface Batches {
  /** Resolves once the change is on disk. */
  write<T>(work: Work<T>, load?: Load): Promise<T>;
  /** The same, ahead of all that waits and however much does. It is for the node's lease, which load must not cost it. */
  writeFirst<T>(work: Work<T>): Promise<T>;
  /** Runs `task` at the next moment when no batch holds the lock. Under load, a timer would never find one. */
  between<T>(task: () => T): Promise<T>;
  /** The writes that wait for a batch, and how long the first has. */
  backlog(): { writes: number; ageMs: number };
  /** The cause, if a write has just been refused for want of space. */
  diskFull(): string | undefined;
  /** Refuses new work, and resolves when what was waiting is done. */
  drain(): Promise<void>;
}

/** Gives everything that is waiting one transaction and one fsync. */
export function batches(
  driver: Driver,
  cache: DirectoryCache | undefined,
  announce: (topics: Set<string>) => void,
  onCommit?: (commit: Commit) => void,
): Batches {
  const waiting: Waiting[] = [];
  const interludes: (() => void)[] = [];
  let running: Promise<void> | undefined;
  let delayed: Promise<void> | undefined;
  let draining = false;
  let full: { cause: string; until: number } | undefined;

  function refuse(member: Waiting, error: unknown): void {
    if (error instanceof DiskFull) full = { cause: error.message, until: performance.now() + FULL_MS };
    member.reject(error);
  }

  async function commit(members: Member[]): Promise<Outcome> {
    const altered = new Set<string>();
    let outcome: Outcome | undefined;
    try {
      outcome = await driver.transaction((transaction) => runBatch(transaction, members, cache, altered));
      return outcome;
    } finally {
      // Before any member is told, so that nothing is remembered past an acknowledged change.
      cache?.changed(altered, outcome?.directory);
    }
  }

  function acknowledge(members: Waiting[], outcomes: MemberOutcome[], isDue: (one: MemberOutcome) => boolean): void {
    const topics = new Set<string>();
    for (const [index, outcome] of outcomes.entries()) {
      if (!isDue(outcome)) continue;
      const [member, { result }] = [members[index] as Waiting, outcome];
      if (result.status === "fulfilled") member.resolve(result.value);
      else refuse(member, result.reason);
      for (const topic of outcome.topics) topics.add(topic);
    }
    announce(topics);
  }

  async function flush(): Promise<void> {
    // Requests that arrived in this turn of the event loop join the batch. The next gathers while it is being stored.
    await new Promise(setImmediate);
    while (waiting.length > 0) {
      const members = waiting.splice(0, MAX_BATCH);
      const began = performance.now();
      let events: CommitEvent[] | undefined;
      try {
        const outcome = await commit(members);
        events = outcome.events;
        const unsettledMs = cache?.unsettledMs ?? 0;
        // One that journals nothing may have found its change already made, here or at another node, and so vouches for it.
        const waits = ({ changedDirectory, journaled }: MemberOutcome): boolean =>
          unsettledMs > 0 && (changedDirectory || !journaled);
        acknowledge(members, outcome.members, (one) => !waits(one));
        // A timer may fire a millisecond early.
        if (outcome.members.some(waits))
          delayed = sleep(Math.ceil(unsettledMs) + 2).then(() => acknowledge(members, outcome.members, waits));
      } catch (error) {
        for (const member of members) refuse(member, error);
      }
      onCommit?.({ size: members.length, seconds: (performance.now() - began) / 1000, events });
      for (const interlude of interludes.splice(0)) interlude();
    }
    running = undefined;
  }

  function join<T>(work: Work<T>, first: boolean, load?: Load): Promise<T> {
    if (draining) return Promise.reject(new StoreError("the hub is shutting down"));
    if (waiting.length >= MAX_WAITING && !first)
      return Promise.reject(new StoreError(`${MAX_WAITING} writes are already waiting`));
    return new Promise<T>((resolve, reject) => {
      // The head of the queue tells how long writes wait, so one that goes first takes on its age.
      const member = { since: (first && waiting[0]?.since) || performance.now(), work, load, resolve, reject };
      if (first) waiting.unshift(member);
      else waiting.push(member);
      running ??= flush();
    });
  }

  return {
    write: (work, load) => join(work, false, load),
    writeFirst: (work) => join(work, true),
    async between(task) {
      if (!running) return task();
      const now = async () => task();
      return new Promise((resolve) => interludes.push(() => resolve(now())));
    },
    backlog: () => ({ writes: waiting.length, ageMs: waiting[0] ? performance.now() - waiting[0].since : 0 }),
    diskFull: () => (full && performance.now() < full.until ? full.cause : undefined),
    async drain() {
      draining = true;
      await running;
      await delayed;
    },
  };
}
