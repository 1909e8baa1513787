import { EMPTY_ROOT } from "../../../authority/merkle.ts";
import { type Driver, StoreError } from "./driver.ts";
import type { Execute } from "./execute.ts";
import { refuseIfMoved } from "./moved.ts";

/**
 * SQLite stores rows by their primary key, and saves an index, only if told to: `key` is the type of a 64-bit key, and
 * `clustered` follows a table of small rows that has another.
 */
type Migration = (key: string, clustered: string) => string;

/** Applied in order, in one transaction. Never edit one that was released: add another. */
const MIGRATIONS: Migration[] = [
  (key, clustered) => `
    create table journal_head (seq bigint not null);
    insert into journal_head values (0);
    create table entries (
      seq ${key} primary key, at bigint not null, type text not null, source text not null, actor text, target text,
      room_id text, delegation_id text, chain text, data text not null, content text, salt text, content_digest text,
      erased_seq bigint);
    create index entries_by_room on entries (room_id, seq);
    create table sealed (size bigint not null, root text not null, at bigint not null);
    insert into sealed values (0, '${EMPTY_ROOT}', ${Date.now()});
    create table tiles (
      level integer not null, position bigint not null, hashes text not null, primary key (level, position));

    create table keys (
      id text primary key, use text not null, secret text not null, created_at bigint not null,
      signs_from bigint not null, tokens_until bigint, revoked_at bigint);
    create table principals (
      id text primary key, kind text not null, status text not null, origin text not null, settings text not null,
      epoch integer not null, secret_digest text, password_hash text, encrypted text);
    create index principals_by_secret on principals (secret_digest);
    create table outside_users (
      issuer text not null, subject text not null, principal_id text not null unique, groups text not null,
      as_of bigint not null, primary key (issuer, subject));
    create table api_keys (
      id text primary key, principal_id text not null, digest text not null unique, name text,
      created_at bigint not null, expires_at bigint);
    create index api_keys_by_principal on api_keys (principal_id);
    create table cards (
      agent_id text primary key, digest text, signature text not null, signed_by text, trust text, fault text,
      failures integer not null, reported text not null, checked_at bigint, due_at bigint not null, url text, cache text,
      warnings text not null, card text, given text, received text);
    create index cards_due on cards (due_at);
    create table used_once (
      digest text primary key, owner text not null, nth bigint not null, expires_at bigint not null) ${clustered};
    create index used_once_by_owner on used_once (owner, nth);
    create index used_once_by_expiry on used_once (expires_at);
    create table sessions (
      digest text primary key, user_id text not null, jti text, key_id text, expires_at bigint not null);
    create index sessions_by_user on sessions (user_id);
    create table sign_in_links (
      digest text primary key, seq bigint not null, user_id text not null, jti text not null, key_id text,
      next text not null, expires_at bigint not null);
    create index sign_in_links_by_user on sign_in_links (user_id);
    create table attempts (digest text primary key, made integer not null, told integer not null, expires_at bigint not null);
    create table provider_visits (digest text primary key, encrypted text not null, expires_at bigint not null);
    create table device_requests (
      digest text primary key, user_code text not null unique, client_id text not null, scope text, audience text not null,
      status text not null, grant_id text, seconds integer not null, polled_at bigint not null, ends_at bigint not null,
      expires_at bigint not null);
    create table grants (
      seq ${key} primary key, id text not null unique, user_id text not null, client_id text not null,
      client_name text not null, scope text not null, audience text not null, delegation_id text, redirect_uri text,
      challenge text, cnf text, turn integer not null, created_at bigint not null, ends_at bigint not null,
      expires_at bigint not null);
    create index grants_by_user on grants (user_id, seq);
    create index grants_by_expiry on grants (expires_at);
    create table revoked_logins (jti text primary key, expires_at bigint not null);

    create table rooms (
      id text primary key, title text not null, label text, created_by text not null, created_at bigint not null) ${clustered};
    create table participants (
      principal_id text not null, room_id text not null, since_seq bigint not null, primary key (room_id, principal_id))
      ${clustered};
    create index participants_by_principal on participants (principal_id, room_id);

    create table delegations (
      seq ${key} primary key, id text not null unique, root_id text not null, parent_id text, path text not null,
      room_id text not null, from_id text not null, to_id text not null, chain text not null, depth integer not null,
      scope text not null, intent text not null, intent_digest text not null, door text not null, nth integer not null,
      skill text, sole_skill text, content_digest text, reads_from bigint not null, task_id text, outcome text,
      status text not null, created_at bigint not null, expires_at bigint not null, ended_at bigint, ended_seq bigint,
      lease_until bigint, max_depth integer, trace text);
    create index delegations_by_room on delegations (room_id, root_id, nth);
    create index delegations_by_outcome on delegations (room_id, outcome) where outcome is not null;
    create index delegations_by_expiry on delegations (expires_at) where ended_seq is null;
    create index delegations_by_lease on delegations (lease_until) where lease_until is not null;
    create index delegations_by_ending on delegations (ended_seq) where ended_seq is not null;

    create table policies (digest text primary key, files text not null);
    create table approvals (
      seq ${key} primary key, id text not null unique, kind text not null, delegation_id text not null,
      room_id text not null, requester text not null, target text not null, scope text not null,
      request_digest text unique, gates text not null, votes text not null, status text not null, reason text,
      created_at bigint not null, deadline bigint not null, settled_at bigint, announce_at bigint, granted_id text);
    create index approvals_granted on approvals (delegation_id) where granted_id is not null;
    create index approvals_by_room on approvals (room_id);
    create index approvals_pending on approvals (delegation_id) where settled_at is null;
    create index approvals_unannounced on approvals (announce_at) where announce_at is not null;
    create table questions (
      seq ${key} primary key, id text not null unique, room_id text not null, delegation_id text not null,
      chain text not null, to_id text not null, personal integer not null, aside integer not null,
      status text not null, closed_seq bigint);
    create index questions_by_room on questions (room_id);
    create index questions_open on questions (delegation_id) where closed_seq is null;

    create table peers (id text primary key, issuer text not null unique, fault text);
    create table crossings (
      peer text not null, side text not null, id text not null, delegation_id text, terms text, admitted text, salt text,
      opening text, ended integer not null, expires_at bigint not null, told integer not null, heard integer not null,
      open integer, primary key (peer, side, id));
    create index crossings_open on crossings (open) where open is not null;
    create index crossings_by_delegation on crossings (delegation_id) where opening is not null;
    create table receipts_due (peer text not null, seq bigint not null, primary key (peer, seq)) ${clustered};

    create table retention_cursors (rule text primary key, seq bigint not null);
    create table retention_deferred (rule text not null, seq bigint not null, primary key (rule, seq)) ${clustered};

    create table nodes (id text primary key, lease_until bigint not null);
    create table presence (
      agent_id text not null, replica text not null, node text not null, since bigint not null, seen_at bigint not null,
      cause text, primary key (agent_id, replica, node));
    create table errands (
      id text primary key, node text not null, agent_id text not null, errand text not null, outcome text,
      expires_at bigint not null);
    create table tasks (
      id text primary key, agent_id text not null, owner text not null, delegation_id text not null,
      context_id text not null, state text not null, updated_at bigint not null, last_event integer not null,
      bytes bigint not null, turn integer not null, turn_digest text, relay text not null, open integer, outgoing text, answer text,
      node text, epoch integer not null, remote_id text, remote_context_id text, cancel text, has_push integer not null,
      replica text, approval_id text);
    create index tasks_by_owner on tasks (owner, agent_id, updated_at, id);
    create index tasks_by_context on tasks (owner, agent_id, context_id);
    create index tasks_open on tasks (open) where open is not null;
    create table task_counts (
      owner text not null, agent_id text not null, tasks bigint not null, primary key (owner, agent_id)) ${clustered};
    create table task_events (
      task_id text not null, last_event integer not null, events text not null, primary key (task_id, last_event));
    create table task_requests (
      digest text primary key, task_id text not null, turn integer not null) ${clustered};
    create index task_requests_by_task on task_requests (task_id);
    create table push_configs (
      task_id text not null, id text not null, encrypted text not null, version text not null, delivered integer not null,
      due_at bigint, failures integer not null, failing_since bigint, node text, primary key (task_id, id));
    create index push_configs_due on push_configs (due_at) where due_at is not null;
  `,
  (key, clustered) => `
    alter table participants add column member integer not null default 1;
    update participants set member = 0
      where exists (select 1 from delegations where room_id = participants.room_id and to_id = participants.principal_id)
      and not exists (select 1 from rooms where id = participants.room_id and created_by = participants.principal_id)
      and not exists (select 1 from entries
        where room_id = participants.room_id and type = 'room.changed' and target = participants.principal_id);

    alter table delegations add column horizon_seq bigint not null default 0;
    update delegations set horizon_seq = coalesce((select since_seq from participants, delegations as root
        where root.id = delegations.root_id and participants.room_id = root.room_id and principal_id = root.from_id), 0)
      where ended_seq is null;
    create index delegations_by_delegate on delegations (to_id, room_id) where ended_seq is null;
    alter table delegations add column intent_id text;

    alter table delegations add column credential_id text;
    create index delegations_by_credential on delegations (credential_id) where credential_id is not null;
    alter table approvals add column credential_id text;
    alter table push_configs add column credential_id text;
    alter table push_configs add column approvals_as_work integer not null default 0;
    create index push_configs_by_credential on push_configs (credential_id) where credential_id is not null;

    create table task_messages (
      digest text not null, parent_id text not null, task_id text not null, turn integer not null,
      primary key (digest, parent_id, task_id)) ${clustered};
    insert into task_messages
      select digest, case when task_requests.turn = 1 then coalesce(parent_id, '') else '' end, tasks.id, task_requests.turn
      from task_requests join tasks on tasks.id = task_requests.task_id join delegations on delegations.id = delegation_id;
    drop table task_requests;
    alter table task_messages rename to task_requests;
    create index task_requests_by_task on task_requests (task_id);

    alter table outside_users add column claims text not null default '[]';

    create table tile_rooms (
      position ${key} primary key, size integer not null, hash text not null, rooms text not null, mac text not null);
    alter table tasks add column request_seq bigint;

    create table outbox (
      sender text not null, subject text not null, recipient text not null, owner text not null, version bigint not null,
      due_at bigint, failures integer not null, failing_since bigint, node text,
      primary key (sender, subject, recipient)) ${clustered};
    create index outbox_due on outbox (due_at) where due_at is not null;
    insert into outbox (sender, subject, recipient, owner, version, due_at, failures, failing_since)
      select 'push', task_id, push_configs.id, owner, 0, due_at, failures, failing_since
      from push_configs join tasks on tasks.id = task_id where due_at is not null or failures > 0;
    insert into outbox (sender, subject, recipient, owner, version, due_at, failures)
      select 'approvals webhook', id, 'default', 'default', 0, announce_at, 0 from approvals where announce_at is not null;
    insert into outbox (sender, subject, recipient, owner, version, due_at, failures)
      select 'receipts', peer, peer, peer, 0, 0, 0 from receipts_due group by peer;
    drop index push_configs_due;
    alter table push_configs drop column due_at;
    alter table push_configs drop column failures;
    alter table push_configs drop column failing_since;
    alter table push_configs drop column node;
    drop index approvals_unannounced;
    alter table approvals drop column announce_at;

    create table calls (
      id text primary key, node text not null, delegation_id text not null, resource_id text not null,
      operation text not null) ${clustered};

    create table tool_definitions (
      resource_id text not null, name text not null, pinned text, pinned_digest text, offered text, offered_digest text,
      seen_at bigint not null, primary key (resource_id, name));
    create table call_cancels (id text primary key, at bigint not null) ${clustered};

    create table accounts (
      user_id text not null, resource_id text not null, binding text not null, encrypted text not null,
      version text not null, connected_at bigint not null, refreshing_node text, refreshing_until bigint,
      primary key (user_id, resource_id));
    create table account_visits (
      user_id text not null, resource_id text not null, digest text not null unique, encrypted text not null,
      expires_at bigint not null, primary key (user_id, resource_id));
    alter table approvals add column user_id text;
    alter table cards add column undelivered text;
    alter table cards add column restricted integer;
    create table forwarded (
      id text not null, seq integer not null, sender text not null, holder text not null, body text,
      primary key (id, seq));
    alter table grants add column rotated_at bigint;
    alter table grants add column bound_from integer not null default 0;
    alter table grants add column redirect_implied integer not null default 0;

    alter table journal_head add column directory bigint not null default 0;
    alter table delegations add column leaf integer not null default 0;
    create index delegations_by_parent on delegations (parent_id) where parent_id is not null and ended_seq is null;

    create table revocations (id text primary key, last_seq bigint not null, terms text not null);
    create index approvals_by_grant on approvals (granted_id) where granted_id is not null;
    alter table approvals add column changed_seq bigint not null default 0;
    create index approvals_by_change on approvals (changed_seq);
    create index approvals_by_deadline on approvals (deadline) where settled_at is null;
    create index tasks_by_approval on tasks (approval_id) where approval_id is not null;
    create index tasks_by_node on tasks (node) where node is not null;

    alter table tasks add column client_form text;
    alter table tasks add column part_bytes bigint;
    create table task_parts (
      task_id text not null, digest text not null, pieces integer not null, loose_since bigint,
      primary key (task_id, digest));
    create index task_parts_loose on task_parts (loose_since) where loose_since is not null;
    create table task_pieces (
      task_id text not null, digest text not null, piece integer not null, json text not null,
      primary key (task_id, digest, piece));

    alter table rooms add column scope text;
    update rooms set scope = '*'
      where (select type from entries where room_id = rooms.id order by seq limit 1) = 'room.changed';
    alter table tasks add column credential_id text;
    alter table tasks add column withdrawn_turn integer;
    alter table api_keys add column successor_id text;
    alter table push_configs add column successor_id text;

    alter table delegations add column draws_on text;
    alter table delegations add column counted_in text;
    create table budget_counters (id text primary key, limits text, spent text, reported text, ends_at bigint);
    create index budget_counters_by_end on budget_counters (ends_at) where ends_at is not null;

    create index delegations_open_by_credential on delegations (credential_id, expires_at)
      where credential_id is not null and ended_seq is null;
    update delegations set draws_on = '{"grant":{"id":"' || grants.id || '","budgets":[]}}'
      from grants where grants.delegation_id = delegations.id;
    create table usage_cursor (seq bigint not null, upgraded_at bigint not null);
    insert into usage_cursor select 0, seq from journal_head;
    create table usage_totals (
      span text not null, starts_at bigint not null, user_id text not null, agent_id text not null,
      resource_id text not null, unit text not null, enforced text not null, reported text not null,
      primary key (span, starts_at, user_id, agent_id, resource_id, unit)) ${clustered};
    create table budget_retries (
      id text primary key, call_id text not null, attempts integer not null, counted_in text not null, ends_at bigint not null
    );
    create index budget_retries_by_end on budget_retries (ends_at);
    alter table approvals add column budget text;

    create table task_attempts (
      task_id text primary key, attempt integer not null, holder text, lease_ms integer not null,
      lease_until bigint not null, opening text, steps integer not null, bytes integer not null) ${clustered};
    create table task_steps (
      task_id text not null, step_key text not null, kind text not null, name text not null,
      repeatable integer not null, seq bigint not null, outcome text, primary key (task_id, step_key));

    alter table sessions add column provider_sid text;
    create index sessions_by_provider_sid on sessions (provider_sid) where provider_sid is not null;
    alter table grants add column provider_sid text;
    create index grants_by_provider_sid on grants (provider_sid) where provider_sid is not null;
    create table confirmations (
      user_id text primary key, issuer text not null, sub text, provider_sid text, encrypted text,
      offline integer not null, doubt text, refreshed_at bigint, consent_asked_at bigint,
      confirmed_at bigint not null, counted_from bigint not null, carried_from bigint,
      active_until bigint not null, check_at bigint,
      claim text, claimed_until bigint, problem text, suspended_at bigint, suspended_as text);
    create index confirmations_by_check on confirmations (check_at) where check_at is not null;
    create index confirmations_by_sub on confirmations (sub);
    create index confirmations_by_provider_sid on confirmations (provider_sid);
    create table notices (id text primary key, sent_at bigint not null, topics text not null);
    alter table principals add column disabled_by text;
    create table stops (seq bigint primary key, actor text not null, reason text not null, at bigint not null);
    create table audit_sinks (
      id text primary key, node text, seq bigint not null, delivered_at bigint, checkpoint_size bigint,
      checkpoint_at bigint, failing integer not null, error text, error_at bigint, rejected bigint not null,
      shortened bigint not null) ${clustered};
    alter table cards add column admitted integer;
    alter table cards add column down integer;
    alter table cards add column previous text;
    alter table cards add column changed_at bigint;
    alter table questions add column message_digest text;
    alter table questions add column rejected_seq bigint;
    alter table questions add column late_seqs text;
    create table idempotency_keys (
      digest text primary key, owner text not null, nth bigint not null, fingerprint text not null,
      attempt text not null, node text not null, state text not null, room_id text, reply text,
      expires_at bigint not null);
    create index idempotency_keys_by_owner on idempotency_keys (owner, nth);
    create index idempotency_keys_by_room on idempotency_keys (room_id, state);
    create index idempotency_keys_by_expiry on idempotency_keys (expires_at);
    alter table grants add column request_digest text;
    alter table grants add column presented_at bigint;
    alter table device_requests add column answered_by text;
    create table pending_mentions (
      message_seq bigint not null, agent_id text not null, node text not null, due_at bigint not null,
      primary key (message_seq, agent_id));
  `,
];

/** The format that this release writes. */
export const FORMAT: number = MIGRATIONS.length;

// Any number, as long as every node uses the same.
const MIGRATION_LOCK = 7420;

export function refuseIfNewer(format: number, what: string = "the database"): void {
  if (format > FORMAT)
    throw new StoreError(
      `${what} has format ${format}, from a newer release; this one reads up to ${FORMAT}. Upgrade Legate.`,
    );
}

/** Until the transaction ends. Without it, `create table if not exists` races on PostgreSQL. */
export async function lockFormat(engine: Driver["engine"], execute: Execute): Promise<void> {
  if (engine !== "postgres") return;
  // A node that is starting is slow at times, and holds up no write yet.
  await execute("set local idle_in_transaction_session_timeout = '60s'", []);
  await execute(`select pg_advisory_xact_lock(${MIGRATION_LOCK})`, []);
}

export async function storedFormat(execute: Execute): Promise<number> {
  const [row] = (await execute("select max(version) as version from schema_version", [])) as {
    version: number | null;
  }[];
  return row?.version ?? 0;
}

/** Brings a database up to a format, in the caller's transaction. */
export async function upgrade(engine: Driver["engine"], execute: Execute, format: number = FORMAT): Promise<void> {
  await lockFormat(engine, execute);
  await execute("create table if not exists schema_version (version integer primary key)", []);
  const stored = await storedFormat(execute);
  refuseIfNewer(stored);
  for (const [index, migration] of MIGRATIONS.slice(0, format).entries()) {
    if (index < stored) continue;
    const text = engine === "sqlite" ? migration("integer", "without rowid") : migration("bigint", "");
    for (const statement of text.split(";")) if (statement.trim()) await execute(statement, []);
    await execute("insert into schema_version values (?)", [index + 1]);
  }
}

/** A node checks the format only when it starts, so one of an older release would go on by its own rules. */
async function refuseUnderOlderNodes(execute: Execute): Promise<void> {
  await lockFormat("postgres", execute);
  const [{ used }] = (await execute("select to_regclass('schema_version') is not null as used", [])) as [
    { used: boolean },
  ];
  const stored = used ? await storedFormat(execute) : 0;
  if (stored === 0 || stored >= FORMAT) return;
  const { length } = await execute("select id from nodes where lease_until > ?", [Date.now()]);
  if (length > 0)
    throw new StoreError(
      `the database has format ${stored}, and ${length} node(s) of an older release are running on it; stop them, then start this one`,
    );
}

export function migrate(driver: Driver): Promise<void> {
  return driver.transaction(async ({ execute }) => {
    if (driver.engine === "sqlite") await refuseIfMoved(execute);
    else await refuseUnderOlderNodes(execute);
    await upgrade(driver.engine, execute);
  });
}
