import { setTimeout as sleep } from "node:timers/promises";
import { stateName } from "../../a2a/model.ts";
import { contentDigest } from "../../authority/claims.ts";
import type { CrossingTerms, Receipt } from "../../authority/crossing.ts";
import type { Context } from "../context.ts";
import { type Crossing, type CrossingKey, findCrossing, updateCrossing } from "../delegation/crossings.ts";
import { type Delegation, findDelegation, under } from "../delegation/delegations.ts";
import { foldOf } from "../gateway/events.ts";
import { readTask, type TaskRow } from "../gateway/tasks.ts";
import { append } from "../journal/append.ts";
import { type Batch, query } from "../store/index.ts";
import { dueTopic } from "./outbox.ts";

/** This hub's receipts, made from its own records as a crossing goes through its stages. */

const AT_A_TIME = 200;
const GATHER_MS = 20;

/** Home waits for the peer's first receipt, by when the peer has a room to put home's in. */
const due = (now: number) =>
  query
    .selectFrom("crossings")
    .leftJoin("delegations", "delegations.id", "crossings.delegation_id")
    .leftJoin("tasks", "tasks.id", "delegations.task_id")
    .select(["crossings.peer", "crossings.side", "crossings.id"])
    .where("crossings.open", "is not", null)
    .where(({ eb, and, or }) =>
      or([
        and([
          eb("told", "=", 0),
          eb("crossings.delegation_id", "is not", null),
          or([eb("side", "=", "in"), eb("heard", ">", 0)]),
        ]),
        and([eb("ended_seq", "is not", null), or([eb("told", "<", 2), eb("tasks.open", "is", null)])]),
        and([
          eb("crossings.delegation_id", "is", null),
          or([eb("ended", "=", 1), eb("crossings.expires_at", "<=", now)]),
        ]),
      ]),
    )
    .limit(AT_A_TIME);

async function requestDigest(batch: Batch, { salt }: Crossing, task: TaskRow): Promise<string> {
  const [message] = (await foldOf(batch, task.id, 1)).view({}).history ?? [];
  return contentDigest([salt, message?.parts]);
}

/** Many an agent gives its result as its last message. In any other state, that may be a hub's word, which stays there. */
async function resultDigest(batch: Batch, { salt }: Crossing, task: TaskRow): Promise<string> {
  const { artifacts = [], status } = (await foldOf(batch, task.id, task.last_event)).view({ historyLength: 0 });
  const reply = status.state === "TASK_STATE_COMPLETED" ? status.message?.parts : undefined;
  return contentDigest([salt, artifacts.map(({ parts }) => parts), reply ?? []]);
}

async function receiptsFor(
  batch: Batch,
  home: string,
  crossing: Crossing,
  delegation?: Delegation,
): Promise<Receipt[]> {
  const about = { home, handoff: crossing.id };
  const task = delegation?.task ? await readTask(batch, delegation.task) : undefined;
  const ended = delegation ? delegation.endedAt !== null : true;
  const over = ended && (task === undefined || task.open === null);
  const receipts: Receipt[] = [];
  if (crossing.told < 1) {
    const request = task ? await requestDigest(batch, crossing, task) : null;
    receipts.push({ ...about, stage: "handoff", terms: crossing.terms as CrossingTerms, request });
  }
  // An agent may take long to stop, and the other hub's part of the chain must not wait for that.
  if (crossing.told < 2 && delegation && ended && (!over || delegation.status === "revoked"))
    receipts.push({ ...about, stage: "end", status: delegation.status as "revoked" });
  if (over) {
    const [state, result] = task ? [stateName(task.state), await resultDigest(batch, crossing, task)] : [null, null];
    receipts.push({ ...about, stage: "result", state, result });
  }
  await updateCrossing(batch, crossing, over ? { told: 3, ended: 1, open: null, salt: null } : { told: ended ? 2 : 1 });
  return receipts;
}

async function issue(batch: Batch, url: string, key: CrossingKey): Promise<void> {
  const crossing = await findCrossing(batch, key);
  const peer = await batch.one(query.selectFrom("peers").select("issuer").where("id", "=", key.peer));
  if (!crossing?.open || !peer) return;
  const delegation = crossing.delegation_id ? await findDelegation(batch, crossing.delegation_id) : undefined;
  for (const receipt of await receiptsFor(batch, key.side === "out" ? url : peer.issuer, crossing, delegation)) {
    const seq = await append(batch, {
      type: "receipt.issued",
      ...(delegation && under(delegation)),
      data: { peer: key.peer, issuer: peer.issuer, receipt },
      content: receipt.stage === "handoff" ? { salt: crossing.salt } : null,
    });
    await batch.all(query.insertInto("receipts_due").values({ peer: key.peer, seq }));
    batch.notify(dueTopic(key.peer));
  }
}

export async function issueReceipts({ store, config }: Context): Promise<void> {
  const keys = await store.all(due(Date.now()));
  await Promise.all(keys.map((key) => store.write((batch) => issue(batch, config.url, key))));
  // Every task ends a delegation, so a busy hub looks at many endings at a time.
  await sleep(GATHER_MS);
}
