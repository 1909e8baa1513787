import { ApiError, api, at } from "../api/client.ts";
import { queries } from "../api/queries.ts";
import type { Patch } from "./form.tsx";

/** Changes to an agent or a resource. Each is safe to repeat. */

export type Kind = "agent" | "resource";

export const listPath = (kind: Kind): string => (kind === "agent" ? "/registry" : "/tools");
export const pagePath = (kind: Kind, id: string): string => `${listPath(kind)}/${encodeURIComponent(id)}`;

/** Resolves once the screen shows what is stored, so that a form which is opened next starts from that. */
export async function reread(kind: Kind): Promise<void> {
  await Promise.all([kind, `${kind}s`, "accounts"].map((key) => queries.invalidateQueries({ queryKey: [key] })));
}

/** A merge patch, so whatever it does not name stays as it is, at every depth. */
export async function change(kind: Kind, id: string, patch: Patch): Promise<void> {
  const request = { ...at(id), body: patch, headers: { "content-type": "application/merge-patch+json" } };
  await api.PATCH(`/api/v1/${kind}s/{id}`, request);
  await reread(kind);
}

export async function remove(kind: Kind, id: string): Promise<void> {
  await api.DELETE(`/api/v1/${kind}s/{id}`, at(id)).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
  });
  queries.removeQueries({ queryKey: [`${kind}s`] });
}
