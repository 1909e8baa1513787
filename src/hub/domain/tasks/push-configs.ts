import type { PushConfig } from "../../../a2a/model.ts";
import type { Call } from "../../../a2a/operations.ts";
import { checkPushConfig, pushConfigId } from "../../../a2a/push.ts";
import { dequeue, enqueue, resetBackoff } from "../../platform/outbox/queue.ts";
import { type Batch, prepared, query, type Sql, type Tables } from "../../platform/store/index.ts";
import type { Authority } from "../access/caller.ts";
import { liveApiKey } from "../credentials/api-keys.ts";
import { findGrant } from "../credentials/find-grant.ts";
import type { Uses } from "../services.ts";
import type { TaskRow } from "./tasks.ts";

/** A config holds the receiver's credentials, and its URL may be one too, so all of it is stored encrypted. */

/** The sender's name in the outbox, where the subject is a task and the recipient is one of its configs. */
export const PUSH = "push";

const configIds = prepared(($: { task: string }) =>
  query.selectFrom("push_configs").select("id").where("task_id", "=", $.task),
);

/** Tells the outbox that a task has new events. */
export async function enqueuePush(batch: Batch, task: TaskRow): Promise<void> {
  for (const { id } of await batch.all(configIds({ task: task.id })))
    await enqueue(batch, { sender: PUSH, subject: task.id, recipient: id }, task.owner);
}

export async function pushConfigsOf(sql: Sql, { keys }: Uses<"keys">, task: string): Promise<PushConfig[]> {
  const rows = await sql.all(query.selectFrom("push_configs").select("encrypted").where("task_id", "=", task));
  return rows.map(({ encrypted }) => JSON.parse(keys.decrypt(encrypted)));
}

/** Adds a config, which is sent the events after number `after`. One that is replaced keeps its place. */
export async function addPushConfig(
  batch: Batch,
  context: Uses<"keys" | "config">,
  { credential }: Authority,
  task: TaskRow,
  given: PushConfig,
  {
    version,
    approvalsAsWork,
    headers = {},
  }: Pick<Call, "version"> & { approvalsAsWork?: boolean; headers?: Call["headers"] },
  after: number,
): Promise<PushConfig> {
  const configs = await pushConfigsOf(batch, context, task.id);
  const config = { ...given, id: pushConfigId(given, task.id, configs, headers), taskId: task.id };
  const others = configs.filter(({ id }) => id !== config.id);
  checkPushConfig(context.config.outbound, config, others.length);
  const fields = {
    encrypted: context.keys.encrypt(JSON.stringify(config)),
    version,
    approvals_as_work: approvalsAsWork ? 1 : 0,
    credential_id: credential?.id ?? null,
    successor_id: (credential?.type === "key" && (await liveApiKey(batch, credential.id))?.successor_id) || null,
  };
  await batch.all(
    query
      .insertInto("push_configs")
      .values({ task_id: task.id, id: config.id, delivered: after, ...fields })
      .onConflict((conflict) => conflict.columns(["task_id", "id"]).doUpdateSet(fields)),
  );
  await batch.all(query.updateTable("tasks").set({ has_push: 1 }).where("id", "=", task.id));
  const destination = { sender: PUSH, subject: task.id, recipient: config.id };
  await enqueue(batch, destination, task.owner);
  await resetBackoff(batch, destination);
  return config;
}

export async function removePushConfig(batch: Batch, task: string, id: string): Promise<void> {
  await batch.all(query.deleteFrom("push_configs").where("task_id", "=", task).where("id", "=", id));
  await dequeue(batch, PUSH, [task], id);
}

export async function removePushConfigsOf(batch: Batch, tasks: string[]): Promise<void> {
  await batch.all(query.deleteFrom("push_configs").where("task_id", "in", tasks));
  await dequeue(batch, PUSH, tasks);
}

/** Rotating a key ends no work, so its configs last as long as its successor. */
export async function passPushConfigsOn(batch: Batch, key: string, successor_id: string): Promise<void> {
  const configs = query.updateTable("push_configs").set({ successor_id });
  await batch.all(configs.where((where) => where.or({ credential_id: key, successor_id: key })));
}

/** Whether a config was set with a grant or an API key that has since ended, and has no live successor. */
export async function hasLapsed(sql: Sql, { credential_id, successor_id }: Tables["push_configs"]): Promise<boolean> {
  if (credential_id === null) return false;
  if (successor_id !== null && (await liveApiKey(sql, successor_id))) return false;
  return !(await liveApiKey(sql, credential_id)) && !(await findGrant(sql, credential_id));
}

export async function removePushConfigsSetWith(batch: Batch, credential: string): Promise<void> {
  const removed = query.deleteFrom("push_configs").where("credential_id", "=", credential).returning(["task_id", "id"]);
  for (const { task_id, id } of await batch.all(removed)) await dequeue(batch, PUSH, [task_id], id);
}
