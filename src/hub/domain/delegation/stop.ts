import { append } from "../../platform/journal/append.ts";
import { redact, sanitize } from "../../platform/journal/redact.ts";
import { type Batch, query, type Sql, type Store, type Tables } from "../../platform/store/index.ts";
import { endUnopenedFederated } from "../federation/federated.ts";
import { revoke } from "./end.ts";

/** A stop ends every delegation, and `decide` refuses all work until an admin lifts it. */

export type Stop = Tables["stops"];

/** For a count in another folder's query. */
export const stops = query.selectFrom("stops").select("seq").as("stops_in_force");

export async function stopInForce(sql: Sql): Promise<Stop | undefined> {
  return (await sql.shared("stops", "all", () => sql.all(query.selectFrom("stops").selectAll())))[0];
}

/** Stopping a hub that is stopped already changes only the reason. */
export function stopHub(store: Store, actor: string, given: string): Promise<Stop> {
  const reason = sanitize(redact(given));
  return store.write(async (batch) => {
    const before = await stopInForce(batch);
    if (before?.reason === reason) return before;
    const seq = await append(batch, { type: "hub.stopped", actor, data: {}, content: { reason } });
    const stop = { seq, actor, reason, at: before?.at ?? batch.now };
    await batch.all(query.deleteFrom("stops"));
    await batch.all(query.insertInto("stops").values(stop));
    if (before) return stop;
    await revoke(batch, { of: "everything", id: `${seq}`, actor, cause: `${actor} stopped all work at the hub` });
    await endUnopenedFederated(batch);
    return stop;
  });
}

export async function liftStop(batch: Batch): Promise<void> {
  await batch.all(query.deleteFrom("stops"));
}

/** Lets new work start. What the stop ended stays ended, also where its ending has yet to be recorded. */
export function resumeHub(store: Store, actor: string, given?: string): Promise<void> {
  return store.write(async (batch) => {
    const stop = await stopInForce(batch);
    if (!stop) return;
    await liftStop(batch);
    const content = given ? { reason: sanitize(redact(given)) } : null;
    await append(batch, { type: "hub.resumed", actor, data: { stop: stop.seq }, content });
  });
}
