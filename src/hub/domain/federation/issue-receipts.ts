import { setTimeout as sleep } from "node:timers/promises";
import { stateName } from "../../../a2a/model.ts";
import { contentDigest } from "../../../authority/claims.ts";
import type { FederationTerms, Receipt } from "../../../authority/federation.ts";
import { append } from "../../platform/journal/append.ts";
import { type Batch, query, type Sql } from "../../platform/store/index.ts";
import { type Delegation, findDelegation, under } from "../delegation/delegations.ts";
import { delegationStates } from "../delegation/views.ts";
import type { Uses } from "../services.ts";
import { digestOfParts } from "../tasks/contents.ts";
import { foldOf } from "../tasks/events.ts";
import { readTask, type TaskRow } from "../tasks/tasks.ts";
import { taskStates } from "../tasks/views.ts";
import {
  FEDERATED,
  type FederatedDelegation,
  type FederationKey,
  findFederated,
  updateFederated,
} from "./federated.ts";
import { enqueueReceipt } from "./send-receipts.ts";

/** This hub's receipts, made from its own records as a federated delegation goes through its stages. */

const AT_A_TIME = 200;
const GATHER_MS = 20;

/** Home waits for the peer's first receipt, by when the peer has a room to put home's in. */
const due = (now: number) =>
  query
    .selectFrom("crossings")
    .leftJoin(delegationStates, "delegations.id", "crossings.delegation_id")
    .leftJoin(taskStates, "tasks.id", "delegations.task_id")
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

type Context = Uses<"store" | "config" | "limits" | "closing">;

async function requestDigest(context: Context, { salt }: FederatedDelegation, task: TaskRow): Promise<string> {
  const [message] = (await foldOf(context.store, task.id, 1)).view({}).history ?? [];
  return digestOfParts(context, task.id, message ? [message.parts] : [], ([parts]) => [salt, parts]);
}

/** No erasure reaches a receipt, so the digest of what was approved is salted like the others. */
function termsOnRecord({ salt, terms }: FederatedDelegation): FederationTerms {
  const { contentDigest: approved, ...rest } = terms as FederationTerms;
  return approved === undefined ? rest : { ...rest, contentDigest: contentDigest([salt, approved]) };
}

/** Many an agent gives its result as its last message. In any other state, that may be a hub's word, which stays there. */
async function resultDigest(context: Context, { salt }: FederatedDelegation, task: TaskRow): Promise<string> {
  const { artifacts = [], status } = (await foldOf(context.store, task.id, task.last_event)).view({ historyLength: 0 });
  const reply = status.state === "TASK_STATE_COMPLETED" ? status.message?.parts : undefined;
  const lists = [reply ?? [], ...artifacts.map(({ parts }) => parts)];
  return digestOfParts(context, task.id, lists, ([said, ...made]) => [salt, made, said]);
}

/** How far a federated delegation has come. */
interface Progress {
  federated: FederatedDelegation;
  delegation?: Delegation;
  task?: TaskRow;
  ended: boolean;
  /** Its task has ended too. */
  over: boolean;
}

async function progressOf(sql: Sql, key: FederationKey): Promise<Progress | undefined> {
  const federated = await findFederated(sql, key);
  if (!federated?.open) return undefined;
  const delegation = federated.delegation_id ? await findDelegation(sql, federated.delegation_id) : undefined;
  const task = delegation?.task ? await readTask(sql, delegation.task) : undefined;
  const ended = delegation ? delegation.endedAt !== null : true;
  return { federated, delegation, task, ended, over: ended && (task === undefined || task.open === null) };
}

/** All that its receipts depend on. */
const stageOf = ({ federated, delegation, task, ended, over }: Progress): string =>
  JSON.stringify([federated.told, delegation?.id, task?.id, ended, over, over && task?.last_event]);

async function receiptsFor(context: Context, home: string, progress: Progress): Promise<Receipt[]> {
  const { federated, delegation, task, ended, over } = progress;
  const about = { home, handoff: federated.id };
  const receipts: Receipt[] = [];
  if (federated.told < 1) {
    const request = task ? await requestDigest(context, federated, task) : null;
    receipts.push({ ...about, stage: "handoff", terms: termsOnRecord(federated), request });
  }
  // An agent may take long to stop, and the other hub's part of the chain must not wait for that.
  if (federated.told < 2 && delegation && ended && (!over || delegation.status === "revoked"))
    receipts.push({ ...about, stage: "end", status: delegation.status as "revoked" });
  if (over) {
    const [state, result] = task ? [stateName(task.state), await resultDigest(context, federated, task)] : [null, null];
    receipts.push({ ...about, stage: "result", state, result });
  }
  return receipts;
}

interface Draft {
  progress: Progress;
  issuer: string;
  receipts: Receipt[];
}

/** Made before the journal's lock is taken, since a digest reads the whole task. */
async function draftFor(context: Context, key: FederationKey): Promise<Draft | undefined> {
  const { store, config } = context;
  const progress = await progressOf(store, key);
  const peer = await store.one(query.selectFrom("peers").select("issuer").where("id", "=", key.peer));
  if (!progress || !peer) return undefined;
  const { issuer } = peer;
  return { progress, issuer, receipts: await receiptsFor(context, key.side === "out" ? config.url : issuer, progress) };
}

async function issue(batch: Batch, { progress, issuer, receipts }: Draft): Promise<void> {
  const { federated, delegation, ended, over } = progress;
  const current = await progressOf(batch, federated);
  // It has moved on, or another node was first. The next turn drafts it anew.
  if (!current || stageOf(current) !== stageOf(progress)) return batch.notify(FEDERATED);
  // Once it is over, its row keeps nothing that a guess at the content could be tested against.
  const blank = { salt: null, terms: JSON.stringify({ ...federated.terms, contentDigest: undefined }) };
  await updateFederated(batch, federated, over ? { told: 3, ended: 1, open: null, ...blank } : { told: ended ? 2 : 1 });
  for (const receipt of receipts) {
    const seq = await append(batch, {
      type: "receipt.issued",
      ...(delegation && under(delegation)),
      data: { peer: federated.peer, issuer, receipt },
      content: receipt.stage === "handoff" ? { salt: federated.salt } : null,
    });
    await enqueueReceipt(batch, federated.peer, seq);
  }
}

export async function issueReceipts(context: Context): Promise<void> {
  const { store } = context;
  const outcomes: Promise<unknown>[] = [];
  for (const key of await store.all(due(Date.now()))) {
    const drafted = draftFor(context, key);
    const issued = drafted.then((draft) => draft && store.write((batch) => issue(batch, draft)));
    // One task is in memory at a time, and a federated delegation that fails holds up no other.
    issued.catch(() => {});
    outcomes.push(issued);
    await drafted.catch(() => {});
  }
  await Promise.all(outcomes);
  // Every task ends a delegation, so a busy hub looks at many endings at a time.
  await sleep(GATHER_MS);
}
