import { setTimeout as sleep } from "node:timers/promises";
import { parseExact } from "../authority/exact-json.ts";
import type { HubLink } from "../sdk/hub-link.ts";

/** The feed sends keep-alives, so a longer silence is a dead connection. */
const SILENCE_MS = 60_000;
const RECONNECT_MS = 500;

/** A room's entries, until `signal` aborts. A feed ends with its token or its hub, and is then resumed where it stopped. */
export async function* followRoom<Entry extends { id: number }>(
  hub: HubLink,
  room: string,
  signal: AbortSignal,
): AsyncGenerator<Entry> {
  const { isTransient, LegateError } = await import("../sdk/error.ts");
  for (let cursor = 0; !signal.aborted; await sleep(RECONNECT_MS, undefined, { signal }).catch(() => {})) {
    try {
      for await (const event of hub.events(
        `rooms/${encodeURIComponent(room)}/feed?cursor=${cursor}`,
        signal,
        SILENCE_MS,
      )) {
        const entry: Entry = parseExact(event.data);
        yield entry;
        cursor = entry.id;
      }
    } catch (error) {
      if (error instanceof LegateError && !isTransient(error)) throw error;
    }
  }
}
