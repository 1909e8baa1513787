import type { SignatureState } from "../../../a2a/card/signature.ts";
import type { TaskState } from "../../../a2a/model.ts";

/** The rows as stored. Times are milliseconds since the epoch; a column marked JSON holds JSON text. */
export interface Tables {
  /** Change notices of the last seconds, from nodes that cannot LISTEN. */
  notices: { id: string; sent_at: number; topics: string };
  schema_version: { version: number };
  journal_head: { seq: number /** The version of the directory. */; directory: number };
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
    /** The entry that records its erasure. An insert leaves it out. */
    erased_seq?: number | null;
  };
  /** One row: the head of the Merkle tree over the first `size` entries. */
  sealed: { size: number; root: string; at: number };
  /** `hashes` is up to 256 of them, in base64url, end to end. */
  tiles: { level: number; position: number; hashes: string };
  /** The rooms of the first `size` leaves of a lowest tile, whose hash is `hash`. `rooms` is JSON. */
  tile_rooms: { position: number; size: number; hash: string; rooms: string; mac: string };
  keys: {
    id: string;
    use: "sign" | "mac";
    /** A JWK, encrypted under the key that is kept outside the database. */
    secret: string;
    created_at: number;
    signs_from: number;
    /** Set once it signs no more: when the last token that it signed expires. */
    tokens_until: number | null;
    revoked_at: number | null;
  };
  principals: {
    id: string;
    kind: "user" | "agent" | "resource";
    status: "active" | "disabled" | "removed";
    /**
     * Set while an admin has disabled one that the config file or a peer defines, whatever becomes of that definition.
     * It is `both` if the file disables it too.
     */
    disabled_by: "api" | "both" | null;
    origin: "config" | "api" | "provider" | "peer";
    /** Rises whenever its login tokens are to stop counting. */
    epoch: number;
    /** JSON */
    settings: string;
    secret_digest: string | null;
    password_hash: string | null;
    /** Encrypted JSON: what the hub shows an agent that has its own authentication. */
    encrypted: string | null;
  };
  /** Who a user is at their identity provider, as it said at `as_of`, in seconds. */
  outside_users: {
    issuer: string;
    subject: string;
    principal_id: string;
    /** JSON: the mapped groups that they were in. */
    groups: string;
    /** JSON: a digest of each required claim that they had. */
    claims: string;
    as_of: number;
  };
  /** When an identity provider last vouched for one of its users, and how the hub can ask it again. */
  confirmations: {
    user_id: string;
    issuer: string;
    /** The `sub` of their ID tokens, and a digest of the `sid` of the latest. */
    sub: string | null;
    provider_sid: string | null;
    /** JSON: their refresh token, with the user and the client that it is for. */
    encrypted: string | null;
    /** 1 if that token outlasts the user's session at the provider. */
    offline: 0 | 1;
    /** What that token may be, so that its refusal would not show that the user is refused. */
    doubt: "spent" | "expired" | null;
    refreshed_at: number | null;
    consent_asked_at: number | null;
    confirmed_at: number;
    /** When the time to their deadline began to run: `confirmed_at`, or the upgrade for a user from before it. */
    counted_from: number;
    /** Until their next sign-in, a user who has had no chance to give a token has `recheck.maxUnconfirmed` from then. */
    carried_from: number | null;
    /** Until then they may hold a login token, of which there is no record. */
    active_until: number;
    /** Null while they have nothing that could be ended. */
    check_at: number | null;
    /** The check that is under way. One that outlives `claimed_until` has lost its answer. */
    claim: string | null;
    claimed_until: number | null;
    /** Why the last check gave no answer. */
    problem: string | null;
    suspended_at: number | null;
    suspended_as: "refused" | "lapsed" | null;
  };
  api_keys: {
    id: string;
    principal_id: string;
    digest: string;
    name: string | null;
    created_at: number;
    expires_at: number | null;
    /** The newest key that has come of this one by rotation. */
    successor_id?: string | null;
  };
  /** One for each agent that has a `url`, a given card or `connect`. */
  cards: {
    agent_id: string;
    /** JSON: the card that came with the registration. */
    given: string | null;
    /** JSON: the card last adopted, in the model of 1.0. */
    card: string | null;
    /** Of `card`; null while it is not in force. */
    digest: string | null;
    /** Base64: that card's bytes. */
    received: string | null;
    url: string | null;
    /** JSON: the caching headers that it came with. */
    cache: string | null;
    signature: SignatureState;
    signed_by: string | null;
    /** A digest of the hub-wide rules under which it was adopted. */
    trust: string | null;
    /** JSON */
    warnings: string;
    /** Why the latest check failed. */
    fault: string | null;
    failures: number;
    /** JSON: problems met in calling the agent. */
    reported: string;
    /** Why the latest delivery failed; null if it did not. */
    undelivered: string | null;
    /** 1 if the hub showed credentials to get the card. */
    restricted: number | null;
    /** 1 if the agent is known to take what the hub presents now, whatever its card requires. */
    admitted: number | null;
    /** 1 if the latest check got no answer. */
    down: number | null;
    /** JSON: the card that `card` took the place of, at `changed_at`. */
    previous: string | null;
    changed_at: number | null;
    checked_at: number | null;
    due_at: number;
  };
  /** The last entry that each rule of retention has looked at. */
  retention_cursors: { rule: string; seq: number };
  /** Entries behind that, which were old enough but still needed. */
  retention_deferred: { rule: string; seq: number };
  audit_sinks: {
    id: string;
    /** The node that sends to it, for as long as that holds its lease. */
    node: string | null;
    /** The last entry that it has taken. */
    seq: number;
    delivered_at: number | null;
    checkpoint_size: number | null;
    checkpoint_at: number | null;
    failing: 0 | 1;
    /** The last one, which stays after a success. */
    error: string | null;
    error_at: number | null;
    /** How many entries it has rejected in a partial success, and how many it took only in part. */
    rejected: number;
    shortened: number;
  };
  /** One row: the last entry that `usage_totals` counts, and the last that was written in format 1. */
  usage_cursor: { seq: number; upgraded_at: number };
  /** Amounts are decimal text. An agent or a resource is empty where there is none. */
  usage_totals: {
    span: "hour" | "day";
    starts_at: number;
    user_id: string;
    agent_id: string;
    resource_id: string;
    unit: string;
    enforced: string;
    reported: string;
  };
  /** Calls that one node asks of another, which holds the agent's socket. `errand` and `outcome` are JSON. */
  errands: { id: string; node: string; agent_id: string; errand: string; outcome: string | null; expires_at: number };
  /** A request to a connected resource on its way to another node, then the parts of its reply. `body` is encrypted. */
  forwarded: { id: string; seq: number; sender: string; holder: string; body: string | null };
  nodes: { id: string; lease_until: number };
  /** A connected agent's replica, and the node that holds its socket. `cause` is set once it has left. */
  presence: { agent_id: string; replica: string; node: string; since: number; seen_at: number; cause: string | null };
  tasks: {
    id: string;
    agent_id: string;
    /** The root principal and the caller, joined by "/". */
    owner: string;
    delegation_id: string;
    context_id: string;
    state: TaskState;
    /** When its status last changed. */
    updated_at: number;
    last_event: number;
    bytes: number;
    /** The event with which the latest message's turn began. */
    turn: number;
    /** By which a retry of that message is recognised. */
    turn_digest: string | null;
    /** That message is held for approval, queued, on its way, or answered; or the task waits for input; or nothing more will happen. */
    relay: "held" | "queued" | "sending" | "sent" | "idle" | "done";
    /** 1 until the relay is done. An index can hold just the rows where a column is not null. */
    open: 1 | null;
    /** JSON */
    outgoing: string | null;
    /** JSON */
    answer: string | null;
    /** The node whose relay has the task. */
    node: string | null;
    /** Rises each time that the task changes hands, and fences off the relay before. */
    epoch: number;
    remote_id: string | null;
    remote_context_id: string | null;
    /** The replica of a connected agent that has the task. */
    replica: string | null;
    /** What the agent said when told to cancel. */
    cancel: "accepted" | "refused" | null;
    has_push: 0 | 1;
    /** What a held message waits for. */
    approval_id: string | null;
    /** The `task.requested` entry of a message that has yet to be released. An insert leaves it out. */
    request_seq?: number | null;
    /** How the client that opened it writes files, if that speaks REST in 0.3. */
    client_form?: string | null;
    /** Of the large parts that its events refer to. `bytes` counts only the events. */
    part_bytes?: number | null;
    /** The grant or issued API key with which the latest follow-up was sent. */
    credential_id?: string | null;
    /** The `turn` of a follow-up whose credential was revoked before it was delivered. No relay writes it. */
    withdrawn_turn?: number | null;
  };
  /** How many rows of `tasks` each account has, since every page of a list states that. */
  task_counts: { owner: string; agent_id: string; tasks: number };
  /** `events` is a JSON list, whose last has the number `last_event`. */
  task_events: { task_id: string; last_event: number; events: string };
  /** A large part, and how many of its pieces are stored. It is loose until an event refers to it. */
  task_parts: { task_id: string; digest: string; pieces: number; loose_since: number | null };
  task_pieces: { task_id: string; digest: string; piece: number; json: string };
  /** By which a retry is recognised. `parent_id` is the delegation under which a first message was sent, or empty. */
  task_requests: { digest: string; parent_id: string; task_id: string; turn: number };
  /** `holder` is the process that runs the attempt, until it lets go. `steps` and `bytes` count the task's steps. */
  task_attempts: {
    task_id: string;
    attempt: number;
    holder: string | null;
    lease_ms: number;
    lease_until: number;
    /** JSON */
    opening: string | null;
    steps: number;
    bytes: number;
  };
  /** `seq` is the journal entry of the step's start or, once it has an `outcome`, of its end. */
  task_steps: {
    task_id: string;
    step_key: string;
    kind: string;
    name: string;
    repeatable: 0 | 1;
    seq: number;
    outcome: string | null;
  };
  push_configs: {
    /** 1 if a wait for approval is to be told as work in progress. */
    approvals_as_work: number;
    task_id: string;
    id: string;
    /** Encrypted JSON */
    encrypted: string;
    version: "1.0" | "0.3";
    /** The last event that the receiver has taken. */
    delivered: number;
    /** The grant or issued API key with which it was set. */
    credential_id: string | null;
    /** The newest key that has come of that one by rotation. */
    successor_id: string | null;
  };
  /** A destination that is owed something: a sender's `recipient`, about a `subject` such as a task. */
  outbox: {
    sender: string;
    subject: string;
    recipient: string;
    /** Whose share of the sender's concurrency it uses. */
    owner: string;
    /** Rises each time that something is enqueued. */
    version: number;
    /** Null once it has been given up on. */
    due_at: number | null;
    failures: number;
    failing_since: number | null;
    /** The node that has claimed it. */
    node: string | null;
  };
  /** At most one row: the set in force. `files` is JSON. */
  policies: { digest: string; files: string };
  /** The proxied calls that have started, and whose outcome is not yet on record. */
  calls: { id: string; node: string; delegation_id: string; resource_id: string; operation: string };
  /** An MCP tool as it was pinned, and as its server offered it when that last differed. */
  tool_definitions: {
    resource_id: string;
    name: string;
    pinned: string | null;
    pinned_digest: string | null;
    offered: string | null;
    offered_digest: string | null;
    seen_at: number;
  };
  /** Each covers delegations up to `last_seq` whose endings have yet to be recorded. `terms` is JSON. */
  revocations: { id: string; last_seq: number; terms: string };
  /** It has one row while the hub is stopped. `seq` is the entry that stopped it. */
  stops: { seq: number; actor: string; reason: string; at: number };
  /** Recent MCP cancels that arrived at a node which did not have their call. */
  call_cancels: { id: string; at: number };
  approvals: {
    /** Of the kind `account`: the one user who is asked. */
    user_id: string | null;
    id: string;
    /** The entry that asked for it, whose content is what is to be approved. */
    seq: number;
    /**
     * Of a handoff, a further message to a task, a token for a resource, what an agent is about to do, a step-up, one
     * proxied call, the connecting of a user's account at a resource, or more budget.
     */
    kind: "handoff" | "message" | "access" | "action" | "scope" | "call" | "account" | "budget";
    /** JSON. Of the kind `budget`: how much more is asked for. */
    budget: string | null;
    /** The delegation that a step-up was granted. */
    granted_id: string | null;
    delegation_id: string;
    room_id: string;
    requester: string;
    target: string;
    /** JSON */
    scope: string;
    /** By which a caller who polls is recognised, until they have collected the outcome. */
    request_digest: string | null;
    /** JSON */
    gates: string;
    /** JSON */
    votes: string;
    status: "pending" | "approved" | "denied" | "expired" | "withdrawn";
    reason: string | null;
    created_at: number;
    deadline: number;
    settled_at: number | null;
    /** The journal entry of its latest change. */
    changed_seq: number;
    /** The grant or issued API key with which a further message was sent. */
    credential_id: string | null;
  };
  /** A message's mention of an agent, until the agent has its task or its answer, or a refusal is on record. */
  pending_mentions: { message_seq: number; agent_id: string; node: string; due_at: number };
  questions: {
    id: string;
    /** The entry that asked it. */
    seq: number;
    room_id: string;
    delegation_id: string;
    /** JSON */
    chain: string;
    to_id: string;
    /** 1 if it was put to a named person. */
    personal: 0 | 1;
    /** 1 if the task has not paused for it. */
    aside: 0 | 1;
    status: "open" | "answered" | "rejected" | "withdrawn";
    /** Of the id of the status message that asked, through the gateway. */
    message_digest: string | null;
    /** The entry that asked it again, because its answer was rejected. */
    rejected_seq: number | null;
    /** JSON: the entries of the answers that came too late. */
    late_seqs: string | null;
    /** The entry that answered or withdrew it. */
    closed_seq: number | null;
  };
  /** DPoP proofs and client assertions that have been used. `nth` numbers each owner's. */
  used_once: { digest: string; owner: string; nth: number; expires_at: number };
  /** `digest` and `fingerprint` are MACs, of the caller's key and of the request. */
  idempotency_keys: {
    digest: string;
    owner: string;
    nth: number;
    fingerprint: string;
    /** The one arrival of the request that may write, and the node that serves it. */
    attempt: string;
    node: string;
    /** `erased` is still running, but an erasure has come since it began, so its reply will not be kept. */
    state: "running" | "erased" | "answered" | "lost";
    /** The room whose erasure removes the reply. */
    room_id: string | null;
    /** Encrypted. */
    reply: string | null;
    expires_at: number;
  };
  /** One that a link opened has that link's `jti` and `key_id`. */
  sessions: {
    digest: string;
    user_id: string;
    jti: string | null;
    key_id: string | null;
    expires_at: number;
    /** A digest of the session at an identity provider that it came from. */
    provider_sid?: string | null;
  };
  sign_in_links: {
    digest: string;
    /** The entry that records it. */
    seq: number;
    user_id: string;
    /** The login token that asked for it. */
    jti: string;
    /** The issued API key that this token was got with. */
    key_id: string | null;
    next: string;
    expires_at: number;
  };
  /** `told` is 1 once the journal says that the allowance is used up. */
  attempts: { digest: string; made: number; told: 0 | 1; expires_at: number };
  /** Browsers that are away at an identity provider. `encrypted` holds JSON. */
  provider_visits: { digest: string; encrypted: string; expires_at: number };
  device_requests: {
    digest: string;
    user_code: string;
    client_id: string;
    scope: string | null;
    audience: string;
    status: "waiting" | "allowed" | "denied";
    answered_by?: string | null;
    grant_id: string | null;
    /** Between polls. */
    seconds: number;
    polled_at: number;
    ends_at: number;
    expires_at: number;
  };
  grants: {
    /** The entry that records the consent. */
    seq: number;
    id: string;
    user_id: string;
    client_id: string;
    client_name: string;
    scope: string;
    audience: string;
    /** What an agent was given. Null for a public client's login. */
    delegation_id: string | null;
    redirect_uri: string | null;
    /** 1 if the authorization request named none, and so got the client's only one. */
    redirect_implied: number;
    /** That of the session in which it was given. */
    provider_sid?: string | null;
    challenge: string | null;
    /** A MAC of the session and the authorization request, by which a second Allow is recognised. */
    request_digest?: string | null;
    /** When its client first brought the code, if it then had to wait for an approval. */
    presented_at?: number | null;
    /** JSON: the key that its code or refresh token is bound to. */
    cnf: string | null;
    /** The ticket that counts now: 0 for the code, then each refresh token. */
    turn: number;
    /** When the refresh token before this one was consumed. */
    rotated_at: number | null;
    /** The first turn that `cnf` holds for, if a refresh bound the grant. */
    bound_from: number;
    created_at: number;
    ends_at: number;
    /** Until the code is collected, its deadline; then `ends_at`. */
    expires_at: number;
  };
  /** Each hub that has ever been a peer. `fault` is why its agents could not be read, the last time. */
  peers: { id: string; issuer: string; fault: string | null };
  crossings: {
    peer: string;
    /** "out" where this hub is its home. */
    side: "in" | "out";
    /** The id of the delegation at home. */
    id: string;
    /** This hub's own delegation, once there is one. */
    delegation_id: string | null;
    /** JSON */
    terms: string | null;
    /** JSON */
    admitted: string | null;
    /** For the digests in its receipts, until the last is issued. */
    salt: string | null;
    /** By which a retry of its first message is recognised. */
    opening: string | null;
    /** 1 once it can no longer open a delegation here. */
    ended: 0 | 1;
    expires_at: number;
    /** How many of the three stages of receipts this hub has been through. */
    told: number;
    /** A bit for each stage whose receipt has come from the peer. */
    heard: number;
    /** 1 until its last receipt is issued. */
    open: 1 | null;
  };
  /** The entries whose receipts a peer has yet to take. */
  receipts_due: { peer: string; seq: number };
  /** A user's own credential for a resource. */
  accounts: {
    user_id: string;
    resource_id: string;
    /** The resource's `accountBinding` when it was connected. */
    binding: string;
    encrypted: string;
    /** New with each change of its tokens. */
    version: string;
    connected_at: number;
    /** The node that has claimed its refresh, and until when. */
    refreshing_node: string | null;
    refreshing_until: number | null;
  };
  /** A user who has left for a resource's provider. `digest` is that of the `state`. */
  account_visits: { user_id: string; resource_id: string; digest: string; encrypted: string; expires_at: number };
  revoked_logins: { jti: string; expires_at: number };
  /** `scope` is that of the token which opened the room empty (`*` if it was not narrowed), and of requests refused there. */
  rooms: {
    id: string;
    title: string;
    label: string | null;
    scope: string | null;
    created_by: string;
    created_at: number;
  };
  /** A `member` opened the room or was added to it. Anyone else has been a delegate, and reads only while they are one. */
  participants: { principal_id: string; room_id: string; since_seq: number; member: 0 | 1 };
  /** Each amounts column is JSON, from units to decimal text. Only a delegation's counter has `limits`, and only a period's `ends_at`. */
  budget_counters: {
    id: string;
    limits: string | null;
    spent: string | null;
    reported: string | null;
    ends_at: number | null;
  };
  /**
   * A price that `call_id` paid. `attempts` counts the calls that share it and may have run, and
   * `counted_in` is JSON: the counters that took it.
   */
  budget_retries: { id: string; call_id: string; attempts: number; counted_in: string; ends_at: number };
  delegations: {
    id: string;
    /** JSON: the budgets that it draws on, if it or one above it was given any. */
    draws_on: string | null;
    /** JSON, of one that had to wait for approval: the counters that took its charge. */
    counted_in: string | null;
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
    /** Set below a handoff from another hub. */
    max_depth: number | null;
    /** The `traceparent` of the request that opened it. */
    trace: string | null;
    scope: string;
    intent: string;
    intent_digest: string;
    door: string;
    /** Its number in its tree, from 1. */
    nth: number;
    skill: string | null;
    sole_skill: string | null;
    content_digest: string | null;
    reads_from: number;
    /** The first entry that the root principal could read when the tree was opened. */
    horizon_seq: number;
    /** In a tree that a step-up opened: the delegation whose intent is the user's request. */
    intent_id: string | null;
    /** Of a root: the grant or issued API key with which it was opened. */
    credential_id: string | null;
    task_id: string | null;
    outcome: string | null;
    status: "pending" | "active" | "closed" | "revoked" | "expired" | "denied";
    created_at: number;
    expires_at: number;
    ended_at: number | null;
    /** The journal entry that ended it. */
    ended_seq: number | null;
    /** Until when its delegate has vouched that the task of a direct call is still running. */
    lease_until: number | null;
    /** 1 while no handoff, approval or question has been made under it, so that ending it needs no search for those. */
    leaf: 0 | 1;
  };
}
