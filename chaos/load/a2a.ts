import type { StreamEvent } from "../../src/a2a/model.ts";
import type { Seen } from "../history.ts";
import { type Client, TryAgain } from "./client.ts";

interface Envelope<Result> {
  result: Result;
  error?: { message: string; data?: { reason?: string; metadata?: { taskId?: string } }[] };
}

/** A definite answer that is an error. `task` is the one that the request opened or continued before it failed. */
export class Refused extends Error {
  readonly reason: string | undefined;
  readonly task: string | undefined;

  constructor(message: string, reason?: string, task?: string) {
    super(`${reason}: ${message}`);
    this.reason = reason;
    this.task = task;
  }
}

function resultOf<Result>({ result, error }: Envelope<Result>): Result {
  if (!error) return result;
  const { reason, metadata } = error.data?.[0] ?? {};
  if (!metadata?.taskId && (reason === "UNAVAILABLE" || reason === "RATE_LIMITED")) throw new TryAgain();
  throw new Refused(error.message, reason, metadata?.taskId);
}

/** Gives a refusal for one of these reasons as a value. */
export const unless =
  (...reasons: string[]) =>
  (error: unknown): Refused => {
    if (error instanceof Refused && (error.task !== undefined || reasons.includes(error.reason ?? ""))) return error;
    throw error;
  };

/** One agent's JSON-RPC address. */
export class Address {
  readonly #client: Client;
  readonly #url: string;
  readonly #token: () => Promise<string>;

  constructor(client: Client, url: string, token: () => Promise<string>) {
    this.#client = client;
    this.#url = url;
    this.#token = token;
  }

  static atGateway(client: Client, agent: string): Address {
    return new Address(client, `${client.hub}/agents/${agent}/`, () => client.login("user"));
  }

  /** Sends the same request until it has a definite answer. */
  call<Result>(method: string, params: object): Promise<Result> {
    return this.#client.persist(async () =>
      resultOf((await this.#client.read<Envelope<Result>>(await this.#open(method, params))).body),
    );
  }

  /** One connection's events. */
  async *stream(method: string, params: object, after?: number): AsyncGenerator<Seen> {
    const response = await this.#open(method, params, after);
    if (!response.headers["content-type"]?.startsWith("text/event-stream"))
      return void resultOf((await this.#client.read<Envelope<unknown>>(response)).body);
    for await (const { id, data } of this.#client.events<Envelope<StreamEvent>>(response))
      yield { id, event: resultOf(data) };
  }

  /** Adds a task's events to `seen`, resuming after each break, until the hub ends the stream. */
  subscribe(id: string, seen: Seen[]): Promise<void> {
    return this.#client.persist(async () => {
      for await (const next of this.stream("SubscribeToTask", { id }, seen.at(-1)?.id ?? 0)) seen.push(next);
    });
  }

  async #open(method: string, params: object, after?: number) {
    const json = { jsonrpc: "2.0", id: 1, method, params };
    return this.#client.open({ url: this.#url, token: await this.#token(), json, after });
  }
}
