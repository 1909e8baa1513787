import { randomUUID } from "node:crypto";
import { A2AError, ruleOf } from "../../../a2a/errors.ts";
import { ANSWERS_KEY } from "../../../a2a/extension.ts";
import type { Message } from "../../../a2a/model.ts";
import { requiredExtensions } from "../../../a2a/task-rules.ts";
import type { Config } from "../../platform/config/schema.ts";
import { Problem } from "../../platform/problem.ts";
import type { Batch, Sql, Store } from "../../platform/store/index.ts";
import { addresseesOf } from "../access/authorize.ts";
import type { Authority, Caller } from "../access/caller.ts";
import { decide } from "../delegation/decide.ts";
import { type Delegation, readUnder, under } from "../delegation/delegations.ts";
import type { Denial } from "../delegation/rules.ts";
import type { Agent } from "../directory/principal.ts";
import { findPrincipal } from "../directory/principals.ts";
import {
  type Asked,
  findQuestion,
  passUp,
  type Question,
  questionFacts,
  recordAnswer,
  recordLateAnswer,
  whyNotAnswerable,
  whyNotOpen,
  withdrawQuestion,
} from "../rooms/questions.ts";
import type { Services, Uses } from "../services.ts";
import { accept, type OnStored } from "./accept.ts";
import { statusOf } from "./events.ts";
import { asDelegate, askForInput, isDirect } from "./lifecycle.ts";
import type { Relays } from "./relays.ts";
import { deniedError, readTask, type TaskRow } from "./tasks.ts";
import { upstreamOf } from "./upstream.ts";

/** What callers can do with a task's questions. rooms/questions.ts stores them. */

export async function visibleQuestion(
  sql: Sql,
  caller: Caller,
  id: string,
): Promise<{ question: Question; delegation: Delegation }> {
  const question = await findQuestion(sql, id);
  return { delegation: await readUnder(sql, caller, "question", question), question: question as Question };
}

/** Only a direct task's delegate tells the hub of its questions. For a gateway task, the hub sees each step itself. */
const NOT_DIRECT = {
  ask: "a task that came through the gateway asks by going to input-required",
  withdraw: "a task that came through the gateway withdraws its question by going on",
  received: "the hub itself sees the answers to a task that came through the gateway",
};

function asDirectDelegate<T>(
  store: Store,
  caller: Caller,
  id: string,
  step: keyof typeof NOT_DIRECT,
  change: (batch: Batch, delegation: Delegation) => Promise<T | Problem>,
): Promise<T> {
  return asDelegate<T>(store, caller, id, async (batch, delegation) =>
    isDirect(delegation) ? change(batch, delegation) : new Problem("conflict", "not_direct", NOT_DIRECT[step]),
  );
}

export function reportQuestion(store: Store, caller: Caller, delegationId: string, asked: Asked): Promise<Question> {
  return asDirectDelegate(store, caller, delegationId, "ask", (batch, delegation) =>
    askForInput(batch, under(delegation), "reported", asked),
  );
}

export async function reportWithdrawal(store: Store, caller: Caller, id: string): Promise<void> {
  const { delegation } = await visibleQuestion(store, caller, id);
  await asDirectDelegate(store, caller, delegation.id, "withdraw", async (batch) => {
    const question = (await findQuestion(batch, id)) as Question;
    if (question.status === "open") await withdrawQuestion(batch, delegation.id, question);
  });
}

/** Records the answer that the delegator gave the agent in an A2A message. */
export async function reportAnswer(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  id: string,
  content: unknown,
): Promise<void> {
  const { delegation } = await visibleQuestion(store, caller, id);
  const denial = await asDirectDelegate(store, caller, delegation.id, "received", async (batch) => {
    const question = (await findQuestion(batch, id)) as Question;
    // A question that the delegator passed up is no longer the delegator's to answer.
    if (!addresseesOf(questionFacts(question, delegation)).includes(delegation.from))
      return new Problem("forbidden", "not_asked", `this question is for ${question.to_id}`);
    const by = { principal: delegation.from, scope: delegation.scope };
    return whyNotOpen(question) ?? storeAnswer(batch, config, by, question, "reported", content);
  });
  if (denial) throw deniedError(denial);
}

/** Asks without pausing the task. Its agent collects the answer from the hub. */
export async function askAside(store: Store, { place }: Caller, asked: Asked): Promise<Question> {
  if (!place)
    throw new Problem(
      "forbidden",
      "no_delegation",
      "only an agent that holds a delegation can ask; post a message instead",
    );
  const result = await store.write((batch) => askForInput(batch, place, "aside", asked));
  if (result instanceof Problem) throw result;
  return result;
}

export async function passQuestion(store: Store, caller: Caller, id: string): Promise<void> {
  const { delegation } = await visibleQuestion(store, caller, id);
  const refusal = await store.write(async (batch) =>
    passUp(batch, caller, (await findQuestion(batch, id)) as Question, delegation),
  );
  if (refusal) throw refusal;
}

/** Stores an answer that the hub does not deliver, if policy still lets the task go on. A refusal is on record. */
async function storeAnswer(
  batch: Batch,
  config: Config,
  by: Authority,
  question: Question,
  source: "hub" | "reported",
  content: unknown,
): Promise<Denial | undefined> {
  const request = { action: "continue", content, answers: true, cannotWait: true } as const;
  const decision = await decide(batch, config, { ...request, by: { ...by, delegation: question.delegation_id } });
  if (decision.outcome === "deny") return decision;
  await recordAnswer(batch, question, by.principal, source, content);
  return undefined;
}

/** As a `Problem`, it is put on record by the endpoint. The decision has recorded its own refusals. */
const refusalFor = (error: A2AError): Error =>
  error.reason === "UNSUPPORTED_OPERATION" ? new Problem("invalid", ruleOf(error), error.message) : error;

/** Answers a question. A person's answer that comes too late is refused, and put on record. */
export async function answerQuestion(
  context: Services,
  relays: Relays,
  caller: Caller,
  id: string,
  content: unknown,
  onStored?: OnStored,
): Promise<void> {
  try {
    await deliverAnswer(context, relays, caller, id, content, onStored);
  } catch (error) {
    const { kind, id: by } = caller.principal;
    if (!(error instanceof Problem) || error.rule !== "already_settled" || kind !== "user") throw error;
    const recorded = await context.store.write(async (batch) => {
      const question = (await findQuestion(batch, id)) as Question;
      return question.status !== "open" && recordLateAnswer(batch, question, by, content);
    });
    if (!recorded) throw error;
    const detail = `${error.message}. Your answer came too late: it is on record, but was not sent to the agent`;
    throw new Problem(error.kind, error.rule, detail);
  }
}

/** The gateway sends the answer on; an agent that was called directly, or asked aside, collects it. */
async function deliverAnswer(
  context: Services,
  relays: Relays,
  caller: Caller,
  id: string,
  content: unknown,
  onStored?: OnStored,
): Promise<void> {
  const { store, config } = context;
  const { question, delegation } = await visibleQuestion(store, caller, id);
  const refusal = whyNotAnswerable(caller, question, delegation);
  if (refusal) throw refusal;
  if (isDirect(delegation) || question.aside) {
    const late = await store.write(async (batch) => {
      const current = (await findQuestion(batch, id)) as Question;
      const refused =
        whyNotAnswerable(caller, current, delegation) ??
        (await storeAnswer(batch, config, caller.authority, current, "hub", content));
      if (!refused) await onStored?.(batch);
      return refused;
    });
    if (late) throw late instanceof Problem ? late : deniedError(late);
    return;
  }

  const task = (await readTask(store, delegation.task as string)) as TaskRow;
  try {
    const agent = (await findPrincipal(store, task.agent_id)) as Agent;
    const { card } = await upstreamOf(context, agent);
    const asked = (await statusOf(store, task)).message;
    const message: Message = {
      messageId: randomUUID(),
      role: "ROLE_USER",
      taskId: task.id,
      metadata: asked && { [ANSWERS_KEY]: asked.messageId },
      parts: [typeof content === "string" ? { text: content } : { data: content }],
    };
    // The task was opened with whatever its agent requires.
    const extensions = requiredExtensions(card.capabilities.extensions);
    const call = { extensions, version: "1.0" } as const;
    await accept(context, relays, { caller, agent, request: { message }, call, question: id, onStored });
  } catch (error) {
    if (!(error instanceof A2AError)) throw error;
    const late = whyNotAnswerable(caller, (await findQuestion(store, id)) as Question, delegation);
    throw late ?? refusalFor(error);
  }
}
