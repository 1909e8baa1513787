import type { Dispatcher } from "undici";
import { readChunks } from "../../net/body.ts";
import { decodedBody } from "../../net/content-encoding.ts";
import { withDeadline } from "../../net/deadline.ts";
import { headerOf, send } from "../../net/http.ts";
import { parseExactJson } from "../../net/json.ts";
import { CARD_PATHS } from "./model.ts";
import { MAX_CARD_BYTES } from "./read.ts";

const TIMEOUT_MS = 10_000;
/** @limit Registry: Fetching a card or a key set may take {TIMEOUT_MS} and {MAX_REDIRECTS} redirects. */
const MAX_REDIRECTS = 3;
/** What servers answer when a credential or a required header is missing. */
const TURNED_AWAY = [400, 401, 403, 422];

export interface Connection {
  dispatcher?: Dispatcher;
  signal?: AbortSignal;
  newConnection?: boolean;
  /** Presented only where a request without them is turned away, since a public card may lie on another's server. */
  credentials?(url: string): Promise<{ headers: Record<string, string>; query?: Record<string, string> }>;
}

export interface Download {
  url: string;
  status: number;
  headers: Record<string, string | string[] | undefined>;
  bytes: Buffer;
  /** A request without credentials was turned away. */
  restricted: boolean;
}

/** A card that is cached already: where it came from, and the headers that ask whether it has changed. */
export interface Held {
  url: string;
  conditions: Record<string, string>;
}

export const jsonIn = (bytes: Buffer): ReturnType<typeof parseExactJson> =>
  parseExactJson(new TextDecoder().decode(bytes));

/** A URL for a message: its query may hold a secret. */
export const redactUrl = (url: string): string => url.replace(/[?#].*/s, "").slice(0, 300);

/** Gets a card or a key set. Redirects are followed within the origin only, since the origin is what vouches for both. */
export async function download(
  start: string,
  connection: Connection,
  conditions: Held["conditions"] = {},
): Promise<Download> {
  const headers = { accept: "application/json", "a2a-version": "1.0", ...conditions };
  return withDeadline(
    TIMEOUT_MS,
    `${redactUrl(start)} took over ${TIMEOUT_MS / 1000} s`,
    connection.signal,
    async (signal) => {
      let shown: Awaited<ReturnType<NonNullable<Connection["credentials"]>>> | undefined;
      for (let url = start, redirects = 0; redirects <= MAX_REDIRECTS; ) {
        const query = Object.entries(shown?.query ?? {});
        const target = new URL(url);
        for (const [name, value] of query) target.searchParams.set(name, value);
        const request = { url: target.href, headers: { ...shown?.headers, ...headers } };
        const { dispatcher, newConnection } = connection;
        const reply = await send({ ...request, dispatcher, newConnection, signal });
        const [status, bytes] = [reply.statusCode, await readChunks(decodedBody(reply), MAX_CARD_BYTES)];
        const location = [301, 302, 303, 307, 308].includes(status) && headerOf(reply.headers, "location");
        const next = location ? URL.parse(location, url) : undefined;
        // A proxy that wants credentials may redirect to its sign-in page.
        const leaves = next !== undefined && next?.origin !== new URL(start).origin;
        if (!shown && connection.credentials && (leaves || TURNED_AWAY.includes(status))) {
          shown = await connection.credentials(url);
          continue;
        }
        if (leaves)
          throw new Error(`${redactUrl(url)} redirects to another origin (${next?.origin}), which is not followed`);
        if (!next) return { url, status, headers: reply.headers, bytes, restricted: shown !== undefined };
        // The URL is stored and shown, and a redirect may repeat the query.
        for (const [name] of query) next.searchParams.delete(name);
        url = next.href;
        redirects++;
      }
      throw new Error(`${redactUrl(start)} redirects more than ${MAX_REDIRECTS} times`);
    },
  );
}

/** The server answered at each place where a card could be, but with none. */
export class NoCardError extends Error {
  readonly statuses: number[];

  constructor(faults: string[], statuses: number[]) {
    super(`there is no card: ${faults.join("; ")}`);
    this.statuses = statuses;
  }
}

/** Gets the card of the agent at a base URL, or at the card's own URL. The status is 200, or 304 for a cached card. */
export async function downloadCard(location: string, connection: Connection = {}, cached?: Held): Promise<Download> {
  const { origin, pathname, search } = new URL(location);
  const wellKnown = CARD_PATHS.map((path) => origin + pathname.replace(/\/+$/, "") + path + search);
  const urls = pathname.endsWith(".json") ? [location] : pathname === "/" ? wellKnown : [...wellKnown, location];
  const faults: string[] = [];
  const statuses: number[] = [];
  for (const url of urls) {
    const conditions = url === cached?.url ? cached.conditions : undefined;
    const found = await download(url, connection, conditions);
    if (found.status === 304 && conditions) return found;
    const parsed = found.status === 200 ? jsonIn(found.bytes) : { fault: `answers ${found.status}` };
    if ("value" in parsed) return found;
    faults.push(`${redactUrl(url)} ${parsed.fault}`);
    statuses.push(found.status);
  }
  throw new NoCardError(faults, statuses);
}
