import { writeExact } from "../../../../authority/exact-json.ts";
import { whenAborted } from "../../../../net/abort.ts";
import { isObject } from "../../../../net/json.ts";
import { CONNECTED_MCP_URL } from "../../../../net/tunnel/mcp.ts";
import { sanitize } from "../../../platform/journal/redact.ts";
import { Problem } from "../../../platform/problem.ts";
import { usesAccounts } from "../../accounts/accounts.ts";
import type { Resource } from "../../directory/principal.ts";
import type { Services } from "../../services.ts";
import { NotSent } from "../call.ts";
import { type Credential, CredentialRefused, credentialFor } from "../credential.ts";
import { INSTRUCTIONS, noteOffered, type Version, versionOf } from "./definitions.ts";
import { MODERN, type Tool } from "./protocol.ts";
import { Session, SessionLost } from "./session.ts";
import type { Holder, Pooled } from "./state.ts";

/** The sessions that a node keeps with MCP servers. None is used before its tools have been compared with their pins. */

export const SESSIONS = "mcp sessions";

const MAX_TOOLS = 5_000;
/**
 * @limit Tool servers: An MCP server lists at most {MAX_TOOLS} tools, in {MAX_PAGES} pages and {MAX_LIST_LENGTH}
 * characters. A tool whose definition has more than {MAX_DEFINITION_LENGTH} characters counts as not offered.
 */
const MAX_PAGES = 500;
const MAX_DEFINITION_LENGTH = 512 * 1024;
const MAX_LIST_LENGTH = 32 * 1024 * 1024;

/** A session is good for as long as this stays the same. */
export const sourceOf = ({ url = CONNECTED_MCP_URL, encrypted }: Resource): string => `${url} ${encrypted}`;

export function closeSession({ mcp }: Services, pooled: Pooled, lost = false): void {
  if (mcp.sessions.get(pooled.key) === pooled) mcp.sessions.delete(pooled.key);
  pooled.retired = { lost: lost || pooled.retired?.lost === true };
  // The last request that is using it comes here again.
  if (pooled.busy > 0) return;
  const closing = pooled.session.close(pooled.retired.lost).finally(() => mcp.closing.delete(closing));
  mcp.closing.add(closing);
}

function makeRoom(services: Services): void {
  const { mcp, config } = services;
  if (mcp.sessions.size < config.calls.maxSessions) return;
  let oldest: Pooled | undefined;
  for (const pooled of mcp.sessions.values())
    if (pooled.busy === 0 && pooled.usedAt < (oldest?.usedAt ?? Infinity)) oldest = pooled;
  const detail = `all ${config.calls.maxSessions} of this node's MCP sessions are in use, which is calls.maxSessions`;
  if (!oldest) throw new NotSent(detail, { cause: new Problem("unavailable", "too_many_sessions", detail, 1) });
  closeSession(services, oldest);
}

function sessionOf(services: Services, resource: Resource, holder: Holder, credential: Credential): Pooled {
  const { mcp, store } = services;
  const [key, source] = [`${resource.id} ${holder.delegation ?? ""} ${holder.user ?? ""}`, sourceOf(resource)];
  const found = mcp.sessions.get(key);
  // A server may go on acting as the account that opened the session.
  if (found?.source === source && found.session.credential.connectedAt === credential.connectedAt) return found;
  if (found) closeSession(services, found);
  if (mcp.stopped) throw new NotSent("the hub is shutting down");
  makeRoom(services);
  const session = new Session(resource.url ?? CONNECTED_MCP_URL, credential, () => {
    pooled.changes++;
    store.announce(SESSIONS);
  });
  const opened = session.open(mcp.legacy.get(resource.id) === source).then(
    () => {
      if (session.version !== MODERN) mcp.legacy.set(resource.id, source);
    },
    (error: unknown) => {
      mcp.legacy.delete(resource.id);
      closeSession(services, pooled);
      throw error;
    },
  );
  const usedAt = Date.now();
  const pooled: Pooled = { key, source, resource: resource.id, holder, session, opened, busy: 0, usedAt, changes: 0 };
  mcp.sessions.set(key, pooled);
  return pooled;
}

/** A tool that no operation could name is left out, as is one that no client could read. */
const isTool = (tool: unknown): tool is Tool =>
  isObject(tool) && typeof tool.name === "string" && /^[\w.\-/]{1,128}$/.test(tool.name) && isObject(tool.inputSchema);

async function offersIn(session: Session): Promise<Map<string, Version>> {
  const offers = new Map<string, Version>();
  let [cursor, total]: [unknown, number] = [undefined, 0];
  for (let pages = 0; pages < MAX_PAGES && offers.size <= MAX_TOOLS && total <= MAX_LIST_LENGTH; pages++) {
    const { tools, nextCursor } = await session.ask("tools/list", { cursor });
    if (!Array.isArray(tools)) throw new Error("the server's answer to tools/list has no tools");
    for (const tool of tools.filter(isTool)) {
      const { length } = writeExact(tool);
      total += length;
      if (length <= MAX_DEFINITION_LENGTH) offers.set(tool.name, versionOf(tool));
    }
    cursor = nextCursor;
    if (!cursor && offers.size <= MAX_TOOLS && total <= MAX_LIST_LENGTH) return offers;
  }
  throw new Error(`the server's list of tools passes ${MAX_TOOLS} tools, ${MAX_PAGES} pages or 32 MiB`);
}

/** With users' own accounts, the hub has no session of its own in which to hear of changes. */
const listen = (resource: Resource, { session, holder }: Pooled): Promise<void> =>
  session.listen(holder.delegation === undefined || usesAccounts(resource));

async function list({ store }: Services, resource: Resource, pooled: Pooled): Promise<void> {
  await pooled.opened;
  const { session } = pooled;
  await listen(resource, pooled);
  const [at, { changes }] = [Date.now(), pooled];
  const offers = await offersIn(session);
  // Instructions come only as a session opens. What a server tells one user's account is not for other users' agents.
  if (pooled.listed === undefined && !usesAccounts(resource)) {
    const description = session.instructions.slice(0, MAX_DEFINITION_LENGTH);
    offers.set(INSTRUCTIONS, versionOf({ name: INSTRUCTIONS, description, inputSchema: {} }));
  }
  await noteOffered(store, resource, offers, at);
  pooled.listed = { at, changes, digests: new Map([...offers].map(([name, { digest }]) => [name, digest])) };
}

/** Reads the session's tools again. Those who ask meanwhile share the reading. */
export function relist(services: Services, resource: Resource, pooled: Pooled): Promise<void> {
  pooled.listing ??= list(services, resource, pooled).finally(() => {
    pooled.listing = undefined;
  });
  return pooled.listing;
}

export const hasChanged = ({ listed, changes }: Pooled): boolean => listed !== undefined && listed.changes !== changes;

/** Stops waiting when `signal` aborts. The work goes on, since others share it. */
export function orAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    void work.then(resolve, reject).finally(whenAborted(signal, () => reject(signal.reason)));
    if (signal.aborted) reject(signal.reason);
  });
}

interface Use {
  resource: Resource;
  holder: Holder;
  credential: Credential;
  signal?: AbortSignal;
  /** Whether the session's last list of tools will do, if it is recent. */
  suffices(digests: Map<string, string>): boolean;
}

/**
 * Runs `work` in the holder's session, and once more in a new one if the server had lost that.
 * @throws NotSent, or CredentialRefused, for all that fails before `work`.
 */
export async function withSession<T>(services: Services, use: Use, work: (pooled: Pooled) => Promise<T>): Promise<T> {
  const { resource, holder, credential, signal, suffices } = use;
  for (let reopened = false; ; reopened = true) {
    const pooled = sessionOf(services, resource, holder, credential);
    pooled.session.credential = credential;
    pooled.busy++;
    let working = false;
    try {
      const { listed } = pooled;
      const recent = listed && Date.now() - listed.at < services.config.calls.relist && !hasChanged(pooled);
      if (!recent || !suffices(listed.digests)) {
        const listing = relist(services, resource, pooled);
        await (signal ? orAborted(listing, signal) : listing);
      } else await listen(resource, pooled);
      signal?.throwIfAborted();
      working = true;
      return await work(pooled);
    } catch (error) {
      if (error instanceof SessionLost) {
        services.mcp.legacy.delete(resource.id);
        closeSession(services, pooled, true);
        if (!reopened) continue;
      } else if (working || error instanceof CredentialRefused) throw error;
      throw new NotSent((error as Error).message, { cause: error });
    } finally {
      pooled.busy--;
      if (signal) pooled.usedAt = Date.now();
      if (pooled.retired) closeSession(services, pooled);
    }
  }
}

/**
 * Has the holder's session list its tools, unless its last list `suffices`, and gives their digests.
 * @throws Problem if the server cannot be asked.
 */
export async function readTools(
  services: Services,
  resource: Resource,
  holder: Holder,
  suffices: Use["suffices"] = () => false,
): Promise<Map<string, string>> {
  for (let renewed = false; ; renewed = true) {
    let credential: Credential | undefined;
    try {
      credential = await credentialFor(services, resource, holder.user, holder.delegation);
      const use = { resource, holder, credential, suffices };
      return await withSession(services, use, async ({ listed }) => listed?.digests ?? new Map());
    } catch (error) {
      if (error instanceof CredentialRefused && !renewed && credential?.renew) {
        await credential.renew();
        continue;
      }
      if (error instanceof Problem) throw error;
      const { message } = error as Error;
      const rule = error instanceof CredentialRefused ? "resource_credentials" : "resource_unavailable";
      const cause = sanitize(credential?.masker.text(message) ?? message);
      throw new Problem("bad_upstream", rule, `the hub could not list the tools of ${resource.id}: ${cause}`);
    }
  }
}
