import type { Uses } from "../../services.ts";
import type { Destination } from "../destinations.ts";

/** One message. Its title and lines are plain text, each on one short line. */
export interface Notice {
  /** The same in every attempt, so that a receiver can drop a repeat. */
  id: string;
  /** The approval or question, and the entry that asked. */
  about: string;
  seq: number;
  title: string;
  lines: string[];
  /** The console's page for it. It carries no credential, and opening it decides nothing. */
  link: string;
  /** The same, for a program. */
  event?: Record<string, unknown>;
}

export interface Outcome {
  delivered: boolean;
  /** What the receiver said. It is logged and journaled, so it holds no URL, address or credential. */
  answer: string;
  /** Another attempt would be refused too. */
  permanent?: boolean;
  /** The receiver wants nothing for this long. */
  retryAfterMs?: number;
}

/** A way to tell people. Each is a file in this folder, and is listed in `index.ts`. */
export interface Channel {
  /** How many messages a node has under way to one destination. */
  atOnce: number;
  /** The receiver's own limit for one destination. */
  pace?: { perSecond: number; burst: number };
  /** One attempt, which ends when `signal` aborts. `address` is that of the person whom it is for, if it is for one. */
  send(
    services: Uses<"keys">,
    delivery: { destination: Destination; address?: string; notice: Notice; signal: AbortSignal },
  ): Promise<Outcome>;
}
