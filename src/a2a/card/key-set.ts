import type { JWK } from "jose";
import { searchPause, searchTries } from "../replicas.ts";
import { type Connection, download, jsonIn, redactUrl } from "./download.ts";
import { keysIn, keysNamed } from "./signature.ts";

async function keySetAt(url: string, connection: Connection): Promise<JWK[] | string> {
  try {
    const { status, bytes } = await download(url, connection);
    const parsed = status === 200 ? jsonIn(bytes) : { fault: `answers ${status}` };
    return "fault" in parsed ? `the key set at ${redactUrl(url)} ${parsed.fault}` : keysIn(parsed.value);
  } catch (error) {
    return `the key set could not be fetched: ${(error as Error).message}`;
  }
}

/**
 * The keys that are published at a URL, or why there are none. Replicas behind one address may each publish a key of
 * their own, so it asks again on new connections until it has the key `kid`, and gives every key that it has met.
 */
export async function searchKeySet(
  url: string,
  kid: string | undefined,
  connection: Connection = {},
): Promise<JWK[] | string> {
  const sets = new Map<string, JWK[]>();
  const mayTry = searchTries();
  for (let tries = 0; mayTry(tries, Math.max(0, sets.size - 1)); tries++) {
    if (tries > 0) await searchPause();
    const set = await keySetAt(url, { ...connection, newConnection: tries > 0 });
    if (typeof set === "string") return set;
    sets.set(JSON.stringify(set), set);
    if (keysNamed(set, kid).length > 0) break;
  }
  return [...sets.values()].flat();
}
