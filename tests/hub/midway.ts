import { configOf } from "../../src/hub/platform/config/schema.ts";
import { loadKeys } from "../../src/hub/platform/keys/index.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { closeAfter } from "../support/closing.ts";
import { keyFor } from "../support/databases.ts";

/** For a refusal that lies between two steps of one request, where no other request can be timed to land. */

/** What a domain function needs, over a running hub's database. A wait in it looks once, and then its time is up. */
export async function contextOf({ url, database }, settings = {}) {
  const config = configOf({ url, database, ...keyFor(database), ...settings });
  const store = closeAfter(await openStore(database));
  const watch = (topic, everyMs, signals) => store.watch(topic, everyMs, signals, 0);
  const keys = await loadKeys(store, config);
  return { config, keys, store: { ...store, watch }, closing: new AbortController().signal };
}

/** The same context, in which `meanwhile` runs after the first write, and is given that write's result. */
export function afterFirstWrite(context, meanwhile) {
  let writes = 0;
  async function write(...work) {
    const result = await context.store.write(...work);
    if (++writes === 1) await meanwhile(result);
    return result;
  }
  return { ...context, store: { ...context.store, write } };
}

/** The secret in a visitor's session cookie. */
export const sessionOf = ({ cookies }) => [...cookies].find(([name]) => name.includes("session"))[1].split("=")[1];
