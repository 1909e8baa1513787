import { excess } from "../../../authority/scope.ts";
import type { Definition, Kind } from "../../platform/config/principals.ts";

type Stored<K extends Kind> = Omit<Definition<K>, "secret" | "apiKey" | "password" | "auth" | "card"> & {
  kind: K;
  origin: "config" | "api" | "provider" | "peer";
  /** Where it was disabled. It is enabled again only once each of them says so. */
  disabledBy?: ("config" | "api")[];
  /** A login token counts only in the epoch in which it was issued. */
  epoch: number;
  /** The issued API key that it has just authenticated with. */
  keyId?: string;
  /** When the platform's token that it has just authenticated with expires. */
  provenUntil?: number;
};

export type User = Stored<"user">;
/** `encrypted` holds its `auth`. A `card` that was given is stored apart, and `cardDigest` stands for it. */
export type Agent = Stored<"agent"> & {
  encrypted?: string;
  cardDigest?: string;
  /** Whose it is, if it is another hub's. */
  peer?: { id: string; issuer: string };
};
/** `encrypted` holds its `auth`. It has an `accountBinding` if that takes each user's own account. */
export type Resource = Stored<"resource"> & { encrypted?: string; accountBinding?: string };
/** `scope` is a ceiling: the principal is never granted more. */
export type Principal = User | Agent | Resource;

export function isAdmin(principal: Principal): boolean {
  return principal.kind === "user" && principal.groups.includes("admin");
}

/** What a principal may start work with. An agent cannot shed its user to gain authority: it has only `ownScope`. */
export function startingScope(principal: Principal): string[] {
  if (principal.kind === "resource") return [];
  return principal.kind === "user" ? principal.scope : principal.ownScope;
}

/** All of a principal's settings that its live delegations must stay within. */
export interface Allowance {
  scope: string[];
  startingScope: string[];
  delegatesTo: string[];
}

export function allowanceOf(principal: Principal): Allowance {
  const delegatesTo = principal.kind === "agent" ? principal.delegatesTo : principal.kind === "user" ? ["*"] : [];
  return { scope: principal.scope, startingScope: startingScope(principal), delegatesTo };
}

export const allowsDelegate = ({ delegatesTo }: Allowance, agent: string): boolean =>
  delegatesTo.includes("*") || delegatesTo.includes(agent);

export const mayDelegateTo = (principal: Principal, agent: string): boolean =>
  allowsDelegate(allowanceOf(principal), agent);

/** Whether a change can leave any of a principal's live delegations out of bounds. */
export function hasLostAuthority(before: Principal, after: Principal): boolean {
  if (before.disabled || after.disabled) return !before.disabled;
  const [was, now] = [allowanceOf(before), allowanceOf(after)];
  return (
    excess(now.scope, was.scope).length > 0 ||
    excess(now.startingScope, was.startingScope).length > 0 ||
    was.delegatesTo.some((agent) => !allowsDelegate(now, agent))
  );
}
