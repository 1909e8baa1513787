import type { Context } from "../../context.ts";
import { append } from "../../journal/append.ts";
import { Problem } from "../../problem.ts";
import { type Batch, query } from "../../store/index.ts";

/** Throttling. It is in the store, so it holds across nodes and restarts. */

const WINDOW_MS = 15 * 60_000;

/** Who or what is counted, and how many attempts it gets in a window. */
export type Allowance = [key: string, most: number];

/**
 * Counts an attempt before it is made, so that guesses sent side by side count too. `what` names it in the journal.
 * @throws Problem if an allowance is used up.
 */
export async function countAttempt({ store, keys }: Context, what: string, allowances: Allowance[]): Promise<void> {
  const until = await store.write(async (batch) => {
    const rows = [];
    for (const [key, most] of allowances) {
      const digest = keys.mac("attempt", key);
      const live = query.selectFrom("attempts").selectAll().where("expires_at", ">", batch.now);
      const row = (await batch.one(live.where("digest", "=", digest))) ?? {
        digest,
        made: 0,
        told: 0 as const,
        expires_at: batch.now + WINDOW_MS,
      };
      if (row.made < most) {
        rows.push({ ...row, made: row.made + 1 });
        continue;
      }
      // Once a window, or a flood of attempts would be a flood of entries.
      if (!row.told) {
        await batch.all(query.updateTable("attempts").set({ told: 1 }).where("digest", "=", digest));
        const data = { rule: "too_many_attempts", reason: `too many ${what}` };
        await append(batch, { type: "sign_in.refused", data });
      }
      return row.expires_at;
    }
    for (const row of rows) {
      const insert = query.insertInto("attempts").values(row);
      await batch.all(insert.onConflict((conflict) => conflict.column("digest").doUpdateSet(row)));
    }
    return undefined;
  });
  if (until === undefined) return;
  const minutes = Math.max(1, Math.ceil((until - Date.now()) / 60_000));
  throw new Problem(
    429,
    "too_many_attempts",
    `There have been too many ${what}. Try again in ${minutes} min.`,
    60 * minutes,
  );
}

/** An attempt that succeeded is not held against anyone. The failed ones before it still are. */
export async function refundAttempt(batch: Batch, { keys }: Context, allowances: Allowance[]): Promise<void> {
  const digests = allowances.map(([key]) => keys.mac("attempt", key));
  await batch.all(
    query
      .updateTable("attempts")
      .set((row) => ({ made: row("made", "-", 1) }))
      .where("digest", "in", digests)
      .where("made", ">", 0),
  );
}
