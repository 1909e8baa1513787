import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  ACCESSES_A_GROUP,
  type AccessGroup,
  type AccessReport,
  REPORTS_A_REQUEST,
  type ReportedAccess,
} from "../../authority/access-report.ts";
import { backoffMs } from "../../net/backoff.ts";
import type { LegateError } from "../error.ts";
import { HUB_BACKOFF, type HubLink } from "../hub-link.ts";
import type { Access } from "./verifier.ts";

/**
 * @limit Library and CLI: A guard holds {MAX_WAITING} different accesses that wait for the hub. When {BURST} or more
 * wait under one delegation, they are reported in groups.
 */
const MAX_WAITING = 10_000;
const BURST = 20;
const BYTES_A_REQUEST = 512 * 1024;
/** So that a group's entry fits in the cells of a spreadsheet. */
const BYTES_A_GROUP = 16 * 1024;
const GATHER_MS = 25;

type Waiting = ReportedAccess & { at: number; nth: number };

/** The accesses that may share a group. */
type Queue = Pick<Access, "delegation" | "kind"> & { waiting: Map<string, Waiting> };

interface Reports {
  accesses: AccessReport[];
  groups?: AccessGroup[];
}

const UNESCAPED = /^[ !#-[\]-~]*$/;
const textBytes = (text: string): number => (UNESCAPED.test(text) ? text.length : 6 * text.length);

/** No less than an access takes in a group's JSON. */
function bytesOf({ method, path, scope, refused }: ReportedAccess): number {
  const names = scope.reduce((sum, name) => sum + name.length + 3, 0);
  return 80 + names + textBytes(method) + textBytes(path) + (refused === undefined ? 0 : 16 + textBytes(refused));
}

const headOf = ({ delegation, kind }: Queue, at: number) => ({
  id: randomUUID(),
  delegation,
  kind,
  at: new Date(at).toISOString(),
});

function takeGroup(queue: Queue): { group: AccessGroup; bytes: number } {
  const accesses: AccessGroup["accesses"] = [];
  let first: number | undefined;
  let bytes = 0;
  for (const [key, access] of queue.waiting) {
    const { method, path, scope, count, refused, at } = access;
    first ??= at;
    accesses.push({ method, path, scope, count, refused, afterMs: at - first });
    queue.waiting.delete(key);
    bytes += bytesOf(access);
    if (accesses.length === ACCESSES_A_GROUP || bytes > BYTES_A_GROUP) break;
  }
  return { group: { ...headOf(queue, first as number), accesses }, bytes };
}

/**
 * Tells the hub of each access, off the request's path. Like accesses that wait together go as one, with a count, and a
 * burst under one delegation goes in groups.
 */
export class Reporter {
  readonly #link: HubLink;
  readonly #queues = new Map<string, Queue>();
  #waiting = 0;
  #added = 0;
  #sending: Promise<void> | undefined;
  #closing = false;

  constructor(link: HubLink) {
    this.#link = link;
  }

  /** Returns false if too much is waiting: an access that cannot be put on record must be refused. */
  add({ delegation, kind }: Access, method: string, path: string, scope: string[], refused?: string): boolean {
    const name = `${delegation} ${kind} ${refused === undefined}`;
    // One flat string, where a template would keep each of its pieces alive for as long as the access waits.
    const key = [method, scope.join(" "), refused, path].join("\n");
    let queue = this.#queues.get(name);
    const known = queue?.waiting.get(key);
    if (known) {
      known.count++;
      return true;
    }
    if (this.#waiting >= MAX_WAITING) return false;
    if (!queue) {
      queue = { delegation, kind, waiting: new Map() };
      this.#queues.set(name, queue);
    }
    queue.waiting.set(key, {
      method: method.slice(0, 32),
      path,
      scope,
      count: 1,
      refused: refused?.slice(0, 1024),
      at: Date.now(),
      nth: this.#added++,
    });
    this.#waiting++;
    this.#sending ??= this.#send();
    return true;
  }

  /** Sends what is waiting. If the hub is away, that is lost, with a warning. */
  async close(): Promise<void> {
    this.#closing = true;
    await this.#sending;
  }

  #take(): Reports {
    const singles: { nth: number; report: AccessReport }[] = [];
    const groups: AccessGroup[] = [];
    let bytes = 0;
    const isFull = (): boolean =>
      bytes > BYTES_A_REQUEST || singles.length === REPORTS_A_REQUEST || groups.length === REPORTS_A_REQUEST;
    for (const [name, queue] of this.#queues) {
      const { waiting } = queue;
      this.#waiting -= waiting.size;
      while (waiting.size >= BURST && !isFull()) {
        const taken = takeGroup(queue);
        groups.push(taken.group);
        bytes += taken.bytes;
      }
      for (const [key, { at, nth, ...access }] of waiting) {
        if (isFull()) break;
        singles.push({ nth, report: { ...headOf(queue, at), ...access } });
        waiting.delete(key);
        bytes += bytesOf(access);
      }
      this.#waiting += waiting.size;
      // What is left goes to the back, so that one delegation's burst does not hold up the others.
      this.#queues.delete(name);
      if (waiting.size > 0) this.#queues.set(name, queue);
      if (isFull()) break;
    }
    const accesses = singles.sort((a, b) => a.nth - b.nth).map(({ report }) => report);
    return groups.length > 0 ? { accesses, groups } : { accesses };
  }

  async #send(): Promise<void> {
    do {
      if (this.#waiting < REPORTS_A_REQUEST) await sleep(GATHER_MS);
      await this.#deliver(this.#take());
    } while (this.#waiting > 0);
    this.#sending = undefined;
  }

  async #deliver(reports: Reports): Promise<void> {
    for (let failures = 0; ; failures++) {
      try {
        return await this.#link.api("POST", "accesses", reports);
      } catch (error) {
        if (this.#closing || (error as LegateError).status === 400) {
          const lost = reports.accesses.length + (reports.groups ?? []).flatMap(({ accesses }) => accesses).length;
          return process.emitWarning(`${lost} access reports did not reach the hub: ${(error as Error).message}`);
        }
        await sleep(backoffMs(HUB_BACKOFF, failures));
      }
    }
  }
}
