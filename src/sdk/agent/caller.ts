import type { SpanContext } from "@opentelemetry/api";
import { A2AError, type Reason } from "../../a2a/errors.ts";
import type { DelegationClaims } from "../../authority/claims.ts";
import { excess } from "../../authority/scope.ts";
import { challengeHeaders } from "../../net/possession.ts";
import type { Presented } from "../../net/presented.ts";
import { scopeRefusal } from "../guard/request-guard.ts";
import { type Access, ownerOf, type Refusal, type Verifier } from "../guard/verifier.ts";
import { traceOf } from "../trace.ts";

/** Someone with a genuine token for this agent. If its delegation has ended, they may only read. */
export type Caller = { access: Access; trace?: SpanContext } & (
  | { live: { token: string; claims: DelegationClaims } }
  | { live?: undefined; refusal: Refusal }
);

const REASONS: Record<Refusal["status"], Reason> = {
  400: "INVALID_PARAMS",
  401: "UNAUTHENTICATED",
  403: "PERMISSION_DENIED",
  503: "UNAVAILABLE",
};

function refused({ status, error, reason, ended, unproved }: Refusal, scope?: string[]): A2AError {
  const challenge = challengeHeaders(
    { realm: "legate", error, error_description: error && reason, scope: scope?.join(" ") },
    unproved,
  );
  const headers: Record<string, string> = status === 503 ? { "retry-after": "1" } : challenge;
  return new A2AError(REASONS[status], reason, {
    headers,
    rule: ended ? "parent_ended" : status === 503 ? "not_ready" : error,
  });
}

export async function callerFrom(verifier: Verifier, presented: Presented): Promise<Caller> {
  const verdict = await verifier.verify(presented);
  if (verdict.reason === undefined)
    return { access: verdict.access, live: verdict, trace: traceOf(presented.headers, verdict.claims) };
  if (verdict.ended && verdict.access) return { access: verdict.access, refusal: verdict };
  throw refused(verdict);
}

export function requireLive(caller: Caller): NonNullable<Caller["live"]> {
  if (!caller.live) throw refused(caller.refusal);
  return caller.live;
}

/** A task closes its own delegation as it ends, which may be before its caller has set a webhook. */
export function requireLiveOrClosed(caller: Caller): void {
  if (!caller.live && caller.refusal.ended !== "closed") throw refused(caller.refusal);
}

export function requireScope({ access }: Caller, scope: string[]): void {
  const refusal = scopeRefusal(access, scope);
  if (refusal) throw refused(refusal, refusal.status === 403 ? scope : undefined);
}

/** Whether the task that `opener` opened is that of the caller's delegation or, while that lives, of the same owner. */
export function isOwner({ access, live }: Caller, opener: Access): boolean {
  return live ? ownerOf(opener) === ownerOf(access) : opener.delegation === access.delegation;
}

export function mayRead(caller: Caller, opener: Access): boolean {
  return isOwner(caller, opener) && excess(caller.access.scope, opener.scope).length === 0;
}

/** A token changes only what lies at or below its delegation. No chain repeats an agent, so here that is one task. */
export function requireOpener({ access }: Caller, opener: Access): void {
  if (access.delegation === opener.delegation) return;
  throw new A2AError(
    "PERMISSION_DENIED",
    "another delegation opened this task, so this token can only read it; use the handoff that opened it",
    { rule: "other_delegation" },
  );
}
