import { setImmediate as nextTurn } from "node:timers/promises";
import { type Amount, amountOf, amountText } from "../../../authority/budget.ts";
import { bucketOf } from "../../../authority/usage.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { journalHead } from "../../platform/journal/read.ts";
import { query, type Sql, type Store, type Tables, table } from "../../platform/store/index.ts";
import type { Uses } from "../services.ts";
import { type Use, usesIn } from "./uses.ts";

/**
 * Adds the journal up into rows by the hour and by the day, behind a stored cursor. A step reads outside the lock, and
 * stores its rows only if the cursor has not moved since, so each entry counts once however many nodes are at it.
 */

/** Entries that one step reads, and rows that it writes. */
const STEP = 2_000;
const STEP_ROWS = 512;

const KEY = ["span", "starts_at", "user_id", "agent_id", "resource_id", "unit"] as const;
const totals = table("usage_totals", { key: [...KEY], mutable: ["enforced", "reported"] });
const byKey = totals.by(KEY);

interface Change {
  key: Omit<Tables["usage_totals"], "enforced" | "reported">;
  enforced: Amount;
  reported: Amount;
}

function changesBy(uses: Use[]): Change[] {
  const changes = new Map<string, Change>();
  for (const { at, user, agent, resource, unit, amount, isReported } of uses)
    for (const span of ["hour", "day"] as const) {
      const key = { span, starts_at: bucketOf(at, span), user_id: user, agent_id: agent, resource_id: resource, unit };
      const id = Object.values(key).join(" ");
      const change = changes.get(id) ?? { key, enforced: 0n, reported: 0n };
      change[isReported ? "reported" : "enforced"] += amount;
      changes.set(id, change);
    }
  return [...changes.values()];
}

const cursorIn = async (sql: Sql): Promise<Tables["usage_cursor"]> =>
  (await sql.one(query.selectFrom("usage_cursor").selectAll())) as Tables["usage_cursor"];

async function step(store: Store, head: number): Promise<void> {
  const { seq: after, upgraded_at: upgradedAt } = await cursorIn(store);
  if (after >= head) return;
  let through = Math.min(head, after + STEP);
  let changes = changesBy(await usesIn(store, { after, through, upgradedAt }));
  while (changes.length > STEP_ROWS && through > after + 1) {
    through = after + Math.max(1, Math.floor((through - after) * Math.min(0.5, STEP_ROWS / changes.length)));
    changes = changesBy(await usesIn(store, { after, through, upgradedAt }));
  }
  const found = await Promise.all(
    changes.map(({ key }) =>
      byKey(store, key.span, key.starts_at, key.user_id, key.agent_id, key.resource_id, key.unit),
    ),
  );
  await store.write(async (batch) => {
    const move = query.updateTable("usage_cursor").set({ seq: through }).where("seq", "=", after);
    if (!(await batch.one(move.returning("seq")))) return;
    for (const [nth, { key, enforced, reported }] of changes.entries()) {
      const stored = found[nth]?.[0];
      totals[stored ? "update" : "insert"](batch, {
        ...key,
        enforced: amountText(amountOf(stored?.enforced ?? "0") + enforced),
        reported: amountText(amountOf(stored?.reported ?? "0") + reported),
      });
    }
  });
}

/** A node's job and its queries share one step at a time. */
const underWay = new WeakMap<Store, Promise<void>>();

/** Counts every entry that there is now. Gives how many are left if it is stopped first. */
export async function rollUp(store: Store, stop?: AbortSignal): Promise<number> {
  const head = await journalHead(store);
  for (; ; await nextTurn()) {
    const left = Math.max(0, head - (await cursorIn(store)).seq);
    if (left === 0 || stop?.aborted) return left;
    if (!underWay.has(store))
      underWay.set(
        store,
        step(store, head).finally(() => underWay.delete(store)),
      );
    await underWay.get(store);
  }
}

export function usageJob({ store, closing }: Uses<"store" | "closing">): Job {
  return { topic: "usage", everyMs: 5_000, run: () => rollUp(store, closing) };
}
