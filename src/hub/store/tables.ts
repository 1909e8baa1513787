/** The rows as stored. Times are milliseconds since the epoch; a column marked JSON holds JSON text. */
export interface Tables {
  schema_version: { version: number };
  journal_head: { seq: number };
  entries: {
    seq: number;
    at: number;
    type: string;
    source: "hub" | "reported";
    actor: string | null;
    target: string | null;
    room_id: string | null;
    delegation_id: string | null;
    /** JSON */
    chain: string | null;
    /** JSON */
    data: string;
    /** JSON */
    content: string | null;
    salt: string | null;
    content_digest: string | null;
  };
  keys: { id: string; use: "sign" | "mac"; secret: string; created_at: number };
  principals: {
    id: string;
    kind: "user" | "agent" | "resource";
    status: "active" | "disabled" | "removed";
    origin: "config" | "api";
    /** JSON */
    settings: string;
    secret_digest: string | null;
  };
  revoked_logins: { jti: string; expires_at: number };
  rooms: { id: string; title: string; label: string | null; created_by: string; created_at: number };
  participants: { principal_id: string; room_id: string; since_seq: number };
  delegations: {
    id: string;
    /** The journal entry that opened it. */
    seq: number;
    root_id: string;
    parent_id: string | null;
    /** The ancestors' ids, the root first, each followed by "/". */
    path: string;
    room_id: string;
    from_id: string;
    to_id: string;
    /** JSON */
    chain: string;
    depth: number;
    scope: string;
    intent: string;
    intent_digest: string;
    door: string;
    task_id: string | null;
    status: "active" | "closed" | "revoked" | "expired";
    created_at: number;
    expires_at: number;
    ended_at: number | null;
    /** The journal entry that ended it. */
    ended_seq: number | null;
  };
}
