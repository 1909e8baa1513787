import { setTimeout as sleep } from "node:timers/promises";

const WAIT_MS = 15_000;
const POLL_MS = 25;

/** Waits for what a hub does off a request's path. `otherwise` is the error if it does not happen. */
export async function eventually<Found>(
  otherwise: string,
  look: () => Promise<Found | false | undefined>,
): Promise<Found> {
  for (const deadline = Date.now() + WAIT_MS; Date.now() < deadline; await sleep(POLL_MS)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(otherwise);
}
