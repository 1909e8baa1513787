/** One message of the revocation feed. An empty one is a heartbeat: the hub has just read its store. */
export interface FeedMessage {
  /** Delegations that have ended, each with how and when (in milliseconds). One may be sent more than once. */
  ended: { id: string; status: string; at: number }[];
  /** Every ending since this time, by the hub's clock, has now been sent. Absent while a backlog is being sent. */
  completeSince?: number;
  /** Many delegations have just ended, and their ids follow. Accept no token until a message has `completeSince`. */
  revoking?: true;
  /** The ids of those of the hub's keys that verify tokens. */
  keys: string[];
}

export const FEED_HEARTBEAT_MS = 1_000;
