import type { History } from "../history.ts";
import type { Random } from "../random.ts";
import type { Client } from "./client.ts";

/** What one operation of the load works with. */
export interface Scene {
  /** Unique in the run. */
  key: string;
  client: Client;
  random: Random;
  history: History;
  /** The order of what clients saw. */
  tick(): number;
  /** Counts a task as in flight while `following` runs. */
  inFlight(following: () => Promise<unknown>): Promise<void>;
  /** The messages on which an agent has begun work so far. */
  received(): string[];
  webhook: string;
  /** Where the library agent takes direct calls. */
  library: string;
}
