import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import { json } from "node:stream/consumers";
import { decodeJwt } from "jose";
import type { StreamEvent } from "../../src/a2a/model.ts";
import { freePort } from "../../tests/support/ports.ts";
import type { History } from "../history.ts";
import { Random } from "../random.ts";
import type { Site, System } from "../system/system.ts";
import { budgetedTree } from "./budgeted.ts";
import { bodyOf, Client, TryAgain } from "./client.ts";
import { directTask, revocationRace } from "./direct.ts";
import { gatewayTask } from "./gateway-task.ts";
import { proxiedCalls } from "./proxied.ts";
import type { Scene } from "./scene.ts";

const UNDER_WAY = { backlog: 20, most: 64 };
const CHECKPOINT_EVERY_MS = 3_000;

async function note({ key, client, history }: Scene): Promise<void> {
  const posting = client.api<{ id: number }>("user", `rooms/${history.feed.room}/notes`, {
    kind: "decided",
    text: key,
  });
  history.notes.push({ entry: bodyOf(await posting).id, text: key });
}

const OPERATIONS = [
  ...Array<typeof gatewayTask>(6).fill(gatewayTask),
  directTask,
  revocationRace,
  proxiedCalls,
  budgetedTree,
  note,
  note,
];

/** The clients. All that they are told goes into `history`. */
export class Load {
  readonly history: History;
  readonly client: Client;
  /** Tasks in flight. */
  open = 0;
  operations = 0;
  readonly underWay = new Set<string>();
  readonly #system: System;
  readonly #signal: AbortSignal;
  readonly #seed: number;
  #webhook = "";
  #clock = 0;
  #stopped = false;

  /** `signal` ends every request. */
  constructor(system: System, history: History, seed: number, signal: AbortSignal) {
    this.history = history;
    this.client = new Client(system.wires.clients.url, system.secretOf, signal);
    this.#system = system;
    this.#seed = seed;
    this.#signal = signal;
  }

  async start(site: Site): Promise<void> {
    const { client, history } = this;
    const port = await freePort();
    const webhook = createServer((request, response) =>
      this.#takePush(request).then(
        () => response.end(),
        () => response.destroy(),
      ),
    );
    site.keep(webhook, () => webhook.close().closeAllConnections());
    await once(webhook.listen(port, "127.0.0.1"), "listening");
    history.feed.room = bodyOf(await client.api<{ id: string }>("user", "rooms", { title: "Shared" })).id;
    void this.#noting("the feed", this.#followFeed());
    void this.#noting("checkpoints", this.#keepCheckpoints());
    this.#webhook = `http://127.0.0.1:${port}`;
  }

  get isBehind(): boolean {
    return this.underWay.size > UNDER_WAY.backlog;
  }

  get ended(): number {
    return this.operations - this.underWay.size;
  }

  /** Begins the next operation. It goes on through any fault, until it has its answer. */
  begin(): void {
    if (this.underWay.size >= UNDER_WAY.most) return;
    const { client, history } = this;
    const key = `op-${++this.operations}`;
    const random = new Random(this.#seed, key);
    const inFlight = async (following: () => Promise<unknown>): Promise<void> => {
      this.open++;
      await following().finally(() => this.open--);
    };
    const { wires, received } = this.#system;
    const places = { webhook: this.#webhook, library: wires.library.url };
    const scene = { key, client, random, history, inFlight, received, tick: () => ++this.#clock, ...places };
    this.underWay.add(key);
    void this.#noting(key, random.pick(OPERATIONS)(scene)).then(() => this.underWay.delete(key));
  }

  /** Takes no more checkpoints. */
  stop(): void {
    this.#stopped = true;
  }

  /** Gives the number of entries that it covers. */
  async takeCheckpoint(): Promise<number> {
    const { checkpoint, size } = bodyOf(
      await this.client.api<{ checkpoint: string; size: number }>("lead", "audit/checkpoint"),
    );
    this.history.checkpoints.push(checkpoint);
    return size;
  }

  #noting(what: string, work: Promise<void>): Promise<void> {
    return work.catch(({ message }: Error) => {
      if (!this.#signal.aborted) this.history.surprises.push(`${what}: ${message}`);
    });
  }

  async #keepCheckpoints(): Promise<void> {
    for (; !this.#stopped; await this.client.pause(CHECKPOINT_EVERY_MS)) await this.takeCheckpoint();
  }

  #followFeed(): Promise<void> {
    const { client } = this;
    const { room, entries } = this.history.feed;
    return client.persist(async () => {
      const url = `${client.hub}/api/v1/rooms/${room}/feed`;
      const response = await client.open({ url, token: await client.login("user"), after: entries.at(-1)?.id });
      if (response.statusCode !== 200) bodyOf(await client.read(response));
      for await (const { id, data } of client.events<{ type: string }>(response)) entries.push({ id, type: data.type });
      throw new TryAgain();
    });
  }

  async #takePush(request: IncomingMessage): Promise<void> {
    const event = (await json(request)) as StreamEvent;
    const id = decodeJwt(String(request.headers["legate-signature"])).event as number;
    this.history.sent.findLast(({ message }) => request.url === `/${message}`)?.pushed?.push({ id, event });
  }
}
