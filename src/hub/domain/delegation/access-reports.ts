import { z } from "zod";
import { ACCESSES_A_GROUP, type AccessGroup } from "../../../authority/access-report.ts";
import { scopesFault } from "../../../authority/scope.ts";
import { scopes, text } from "../../platform/config/fields.ts";
import { append } from "../../platform/journal/append.ts";
import type { Batch } from "../../platform/store/index.ts";
import { findDelegation, under } from "./delegations.ts";

/** The hub does not see an access to a resource, so the resource tells it. */

export const accessReport = z.strictObject({
  /** The same in a report that is sent again, so that a reader can tell a repeat. */
  id: text(64),
  delegation: text(64),
  kind: z.enum(["handoff", "held"]),
  at: z.iso.datetime(),
  method: z.string().max(32),
  path: z.string().max(1024),
  scope: scopes,
  /** How many times the same access happened since `at`. */
  count: z.int().min(1),
  refused: z.string().max(1024).optional(),
});

const { id, delegation, kind, at, method, path, count, refused } = accessReport.shape;
const listed = z.strictObject({ method, path, scope: z.array(z.string()), count, refused, afterMs: z.int() });

/** A burst of accesses under one delegation. Each first happened `afterMs` after `at`. */
export const accessGroup = z
  .strictObject({ id, delegation, kind, at, accesses: z.array(listed).min(1).max(ACCESSES_A_GROUP) })
  .superRefine(({ accesses }, context) => {
    if (new Set(accesses.map((access) => access.refused === undefined)).size > 1)
      context.addIssue(
        "a group's accesses must be all allowed or all refused; send the refusals in a group of their own",
      );
    // Checked here, since a refinement for each scope would cost more than storing it.
    for (const [nth, { scope }] of accesses.entries()) {
      const message = scopesFault(scope);
      if (message) context.addIssue({ code: "custom", message, path: ["accesses", nth, "scope"] });
    }
  });

/** Records a group as one entry. As for a single access, the paths are its content, and so can be erased. */
export async function reportGroup(batch: Batch, resource: string, group: AccessGroup): Promise<void> {
  const { id, kind, at, accesses } = group;
  const delegation = await findDelegation(batch, group.delegation);
  await append(batch, {
    type: accesses[0]?.refused === undefined ? "resource.accessed" : "resource.refused",
    source: "reported",
    actor: resource,
    target: resource,
    ...(delegation && under(delegation)),
    data: {
      report: id,
      kind,
      at,
      count: accesses.reduce((sum, { count }) => sum + count, 0),
      accesses: accesses.map(({ afterMs, count, method, refused, scope }) => ({
        afterMs,
        count,
        method,
        reason: refused,
        scope,
      })),
    },
    content: { paths: accesses.map(({ path }) => path) },
  });
}

/** Records an access. The chain is the hub's own, not the resource's word. */
export async function reportAccess(
  batch: Batch,
  resource: string,
  report: z.output<typeof accessReport>,
): Promise<void> {
  const { id, kind, at, method, path, scope, count, refused } = report;
  const delegation = await findDelegation(batch, report.delegation);
  await append(batch, {
    type: refused === undefined ? "resource.accessed" : "resource.refused",
    source: "reported",
    actor: resource,
    target: resource,
    ...(delegation && under(delegation)),
    data: { report: id, kind, at, method, scope, count, reason: refused },
    content: { path },
  });
}
