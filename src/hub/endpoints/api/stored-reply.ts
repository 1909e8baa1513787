import type { FastifyReply } from "fastify";
import { excess } from "../../../authority/scope.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { enter } from "../../domain/rooms/rooms.ts";
import type { Uses } from "../../domain/services.ts";
import { decrypt, encrypt } from "../../platform/keys/encryption-key.ts";
import { Problem } from "../../platform/problem.ts";

/** A reply that is kept for a repeat: encrypted, and given again only to a caller who may still see it. */

/** @limit Requests: A reply of up to {MAX_REPLY_BYTES} is kept for a repeat with the same `Idempotency-Key`. */
const MAX_REPLY_BYTES = 64 * 1024;

interface Stored {
  status: number;
  type?: string;
  payload?: string;
  /** What the caller held then. */
  scope: string[];
  roles: string[];
  /** The room that it is about, if the caller could read that. */
  reads?: string;
}

/** A caller's groups, and the powers of their token. */
const rolesOf = ({ principal, claims }: Caller): string[] => [
  ...(principal.kind === "user" ? principal.groups : []).map((group) => `group ${group}`),
  ...((claims.kind === "login" && claims.powers) || []),
];

/** Every view of something in a room names it as `room`. */
function roomOf({ request: { routeOptions, params } }: FastifyReply, view: Record<string, unknown>): string | null {
  const ofRooms = routeOptions.url?.startsWith("/api/v1/rooms");
  const room = ofRooms ? ((params as { id?: string }).id ?? view.id) : view.room;
  return typeof room === "string" ? room : null;
}

/** Undefined if the hub failed, since such a reply does not say what was done. One that is too large becomes null. */
export async function sealReply(
  { store }: Uses<"store">,
  secret: Buffer,
  reply: FastifyReply,
  sent: unknown,
): Promise<{ room: string | null; reply: string | null } | undefined> {
  const { caller } = reply.request;
  const [status, type] = [reply.statusCode, reply.getHeader("content-type") as string | undefined];
  const payload = typeof sent === "string" ? sent : undefined;
  if ((sent && !payload) || Buffer.byteLength(payload ?? "") > MAX_REPLY_BYTES) return { room: null, reply: null };
  const view = (payload && type?.includes("json") && JSON.parse(payload)) || {};
  if (status >= 500 && ["internal", "store_unavailable"].includes(view.rule)) return undefined;
  const room = roomOf(reply, view);
  const stored: Stored = { status, type, payload, scope: caller.authority.scope, roles: rolesOf(caller) };
  try {
    if (room !== null) await enter(store, room, caller);
    stored.reads = room ?? undefined;
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
  }
  return { room, reply: encrypt(secret, JSON.stringify(stored)) };
}

/** @throws Problem if the caller now holds less than when the request ran, or can no longer read its room. */
export async function openReply(
  { store }: Uses<"store">,
  caller: Caller,
  secret: Buffer,
  sealed: string,
): Promise<Pick<Stored, "status" | "type" | "payload">> {
  const stored: Stored = JSON.parse(decrypt(secret, sealed));
  const roles = rolesOf(caller);
  if (excess(caller.authority.scope, stored.scope).length > 0 || !stored.roles.every((role) => roles.includes(role))) {
    const detail = "this request was answered earlier, and its reply is not shown to a caller who now has less access";
    throw new Problem("forbidden", "forbidden", detail);
  }
  if (stored.reads !== undefined) await enter(store, stored.reads, caller);
  return stored;
}
