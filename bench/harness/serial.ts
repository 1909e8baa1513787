import { setImmediate as nextTurn } from "node:timers/promises";
import type { Round } from "./compare.ts";

const CALLS_A_TURN = 200;

/** Awaits one call after another in this process. `call` says whether its result was right. It stops early once `more` says no. */
export function serialLoad(call: () => Promise<boolean>, more = (): boolean => true): (ms: number) => Promise<Round> {
  return async (ms) => {
    const counts = { right: 0, wrong: 0 };
    for (const deadline = performance.now() + ms; performance.now() < deadline && more(); ) {
      for (let made = 0; made < CALLS_A_TURN && more(); made++) {
        if (await call()) counts.right++;
        else counts.wrong++;
      }
      // Timers and sockets get their turn, as in a server, so background work is done and paid for.
      await nextTurn();
    }
    return { tally: async () => counts };
  };
}
