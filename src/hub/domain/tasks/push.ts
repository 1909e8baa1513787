import { legacyTask } from "../../../a2a/legacy/write.ts";
import type { StreamEvent, Task } from "../../../a2a/model.ts";
import { type Notification, notify } from "../../../a2a/push.ts";
import { guardedDispatcher } from "../../../net/address-guard.ts";
import { append } from "../../platform/journal/append.ts";
import { spanFor, traceHeaders } from "../../platform/monitoring/span.ts";
import type { Message, Sender } from "../../platform/outbox/deliver.ts";
import type { Destination } from "../../platform/outbox/queue.ts";
import { type Batch, query, type Sql, type Tables } from "../../platform/store/index.ts";
import { type Delegation, findDelegation, under } from "../delegation/delegations.ts";
import { memberOf } from "../federation/federated.ts";
import type { Uses } from "../services.ts";
import { type ApprovalView, approvalsAsWork } from "./approval-view.ts";
import { expanding, MAX_FILLED_BYTES, replaceStubs, trimmed, withPlaceholders } from "./contents.ts";
import { asSent, eventsOf, foldOf } from "./events.ts";
import { bytesApart, partsIn } from "./parts.ts";
import { hasLapsed, PUSH, removePushConfig } from "./push-configs.ts";
import { readTask } from "./tasks.ts";

/** Large parts go from the store to the receiver. A task that is too large for one delivery only names them. */
function withContent(task: string, whole: StreamEvent): StreamEvent {
  const event = trimmed(whole, MAX_FILLED_BYTES);
  if (bytesApart(partsIn(event)) <= MAX_FILLED_BYTES) return withPlaceholders(task, event);
  return replaceStubs(event, (part) => ({ ...part, text: "[too large for a notification; get the task]" }));
}

/** The first event, up to number `last`, that this config has yet to be told of. */
async function nextNotification(
  store: Sql,
  { task_id: task, delivered, version }: Tables["push_configs"],
  last: number,
  view: ApprovalView | undefined,
): Promise<Notification | undefined> {
  for await (const { id, event: stored } of eventsOf(store, task, delivered, last)) {
    const event = asSent(stored);
    if (!event) continue;
    if (version === "1.0")
      return {
        task,
        event: id,
        contentType: "application/a2a+json",
        body: withContent(task, view?.event(event) ?? event),
      };
    // In 0.3 a notification is the whole task, so one goes for each change of status and not for each chunk.
    if (event.artifactUpdate) continue;
    const then = (await foldOf(store, task, id)).view();
    // Progress from the history leaves the stored status as it was, which may be a wait that is over.
    const status = stored.isProgress ? { state: "TASK_STATE_WORKING" as const } : then.status;
    const whole = withContent(task, { task: { ...then, status } }).task as Task;
    const body = legacyTask(view?.task(whole) ?? whole);
    return { task, event: id, contentType: "application/json", body };
  }
  return undefined;
}

/** Sends a task's own events to each of its push configs, which keeps the number of the last one that it took. */
export function pushSender({
  store,
  keys,
  config,
  tracer,
  closing,
}: Uses<"store" | "keys" | "config" | "tracer" | "closing">): Sender {
  const dispatcher = guardedDispatcher(config.outbound);
  const expand = expanding(store);

  async function next({ subject: taskId, recipient: id }: Destination): Promise<Message | undefined> {
    const stored = query.selectFrom("push_configs").selectAll().where("task_id", "=", taskId).where("id", "=", id);
    const row = await store.one(stored);
    const task = await readTask(store, taskId);
    if (!row || !task || row.delivered >= task.last_event) return undefined;
    const advanceTo = (delivered: number) => (batch: Batch) =>
      batch.all(
        query.updateTable("push_configs").set({ delivered }).where("task_id", "=", taskId).where("id", "=", id),
      );
    const view = row.approvals_as_work ? approvalsAsWork : undefined;
    const notification = await nextNotification(store, row, task.last_event, view);
    if (!notification) return { sent: advanceTo(task.last_event) };
    const delegation = (await findDelegation(store, task.delegation_id)) as Delegation;
    // An owner who is disabled is told no more.
    if (!(await memberOf(store, delegation.from, delegation)))
      return { sent: (batch) => removePushConfig(batch, taskId, id) };
    if (await hasLapsed(store, row))
      return {
        async sent(batch) {
          // It may have been set again, or its key rotated, since it was read.
          const now = await batch.one(stored);
          if (!now || !(await hasLapsed(batch, now))) return;
          await removePushConfig(batch, taskId, id);
          const cause = "the grant or API key that it was set with has ended";
          const data = { task: taskId, event: notification.event, cause, abandoned: true };
          await append(batch, { type: "push.failed", ...under(delegation), data, content: { config: id } });
        },
      };

    const receiver = JSON.parse(keys.decrypt(row.encrypted));
    const post = () =>
      notify(receiver, notification, {
        signer: keys.signer,
        dispatcher,
        signal: closing,
        expand,
        trace: traceHeaders(),
      });
    return {
      send: () => spanFor(tracer, "push", delegation, post, Boolean),
      sent: advanceTo(notification.event),
      async failed(batch, { cause, first, abandoned }) {
        if (!first && !abandoned) return;
        const data = { task: taskId, event: notification.event, cause, abandoned };
        await append(batch, { type: "push.failed", ...under(delegation), data, content: { config: id } });
      },
    };
  }

  return {
    name: PUSH,
    backoff: { firstMs: 250, maxMs: 300_000 },
    giveUpMs: 24 * 3_600_000,
    perOwner: 64,
    next,
    close: () => dispatcher.destroy(),
  };
}
