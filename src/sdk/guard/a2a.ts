import { randomUUID } from "node:crypto";
import { BUDGET_KEY } from "../../a2a/extension.ts";
import { hasBudget, MISPLACED_BUDGET } from "../../a2a/task-rules.ts";
import { contentDigest, digest } from "../../authority/claims.ts";
import { readBody, TooLarge } from "../../net/body.ts";
import { isObject, parseExactJson, withPlainNumbers } from "../../net/json.ts";
import { isTransient } from "../error.ts";
import { forExpress, type Middleware, type Needed, type NodeRequest, sendAnswer } from "./adapters.ts";
import type { RequestGuard } from "./request-guard.ts";
import { type Access, ownerOf, type Refusal } from "./verifier.ts";

/** Guards an agent that was written on the official A2A SDK. */

/** @limit Library and CLI: `guard.a2a` reads a body of up to {MAX_BODY_BYTES}. */
const MAX_BODY_BYTES = 36 * 1024 * 1024;

export type ParsedRequest = NodeRequest & { body?: unknown; _body?: boolean };

/** The official SDK's `User`. Its stores keep each `userName` apart. */
export interface A2AUser {
  isAuthenticated: boolean;
  userName: string;
  /** The root principal and the caller. It is the same for all their tasks, so it is the key for an agent's memory. */
  owner: string;
  access: Access;
}

/** Whatever some binding or version would read as a message. */
function messagesIn(body: unknown): Record<string, unknown>[] {
  const holders = isObject(body) ? [body, body.params] : [];
  return holders.flatMap((holder) => (isObject(holder) ? [holder.message, holder.request] : [])).filter(isObject);
}

/** 0.3 reads only `taskId`, so the proto's spelling does not count as naming a task. */
const namesTask = ({ taskId }: Record<string, unknown>): boolean => typeof taskId === "string" && taskId !== "";

const opensTask = (body: unknown): boolean => !messagesIn(body).every(namesTask);

/**
 * An approval covers the parts that were declared, as they are sent. A guard cannot tell an answer to the agent's
 * question from any other follow-up, so it lets none through.
 */
function notApproved(body: unknown, approved: string | undefined): Refusal | undefined {
  if (approved === undefined) return undefined;
  const refuse = (reason: string): Refusal => ({ status: 403, error: "insufficient_scope", reason });
  for (const message of messagesIn(body)) {
    if (namesTask(message)) return refuse("the approval covers one message; to send more, call through the gateway");
    // 0.3's REST binding calls the parts `content`.
    const given = [message.parts, message.content].filter((parts) => parts !== undefined);
    if (given.length !== 1 || contentDigest(given[0]) !== approved)
      return refuse("this is not the request that was approved");
  }
  return undefined;
}

/** The SDK would not find another delegation's task, and would run the executor without it and without a word. */
function refersElsewhere(body: unknown): Refusal | undefined {
  const refers = messagesIn(body).some(({ taskId, referenceTaskIds, reference_task_ids }) =>
    [referenceTaskIds ?? [], reference_task_ids ?? []].flat().some((id) => id !== taskId),
  );
  const reason = "a direct handoff reaches only its own task; to refer to another, call through the gateway";
  return refers ? { status: 403, error: "insufficient_scope", reason } : undefined;
}

/** The agent would ignore it, and its sender would take the work for limited. */
function misplacedBudget(body: Record<string, unknown>): Refusal | undefined {
  const holders = [body, body.params, ...messagesIn(body)].filter(isObject);
  return holders.some(({ metadata }) => isObject(metadata) && hasBudget(metadata))
    ? { status: 400, error: "invalid_request", reason: `${BUDGET_KEY} ${MISPLACED_BUDGET.direct}` }
    : undefined;
}

const WIND_DOWN = ["GetTask", "CancelTask", "SubscribeToTask", "tasks/get", "tasks/cancel", "tasks/resubscribe"];

/** Reading or cancelling a task that the caller can name. Its token may do that after the delegation has ended. */
function windsDown({ method, url = "", body }: ParsedRequest): boolean {
  if (opensTask(body)) return false;
  const path = url.split("?")[0] as string;
  // A JSON-RPC body proves nothing on a REST route, which would not read it.
  if (isObject(body) && "method" in body)
    return method === "POST" && !/\/tasks|:/.test(path) && WIND_DOWN.includes(body.method as string);
  return method === "GET"
    ? /\/tasks\/[^/]+$/.test(path)
    : method === "POST" && /\/tasks\/[^/]+:(cancel|subscribe)$/.test(path);
}

/** Each body with its numbers as they were sent, which is how an approval covers them. */
const asSent = new WeakMap<object, unknown>();

async function parseBody(request: ParsedRequest): Promise<Refusal | undefined> {
  if (request.method !== "POST" || request.readableEnded) return undefined;
  const refuse = (reason: string): Refusal => ({ status: 400, error: "invalid_request", reason });
  try {
    const text = (await readBody(request, MAX_BODY_BYTES)).toString();
    const parsed = text === "" ? { value: {} } : parseExactJson(text);
    if ("fault" in parsed) return refuse(`the body ${parsed.fault}`);
    // The SDK's own body parser sees that the work is done.
    Object.assign(request, { body: withPlainNumbers(parsed.value), _body: true });
    asSent.set(request, parsed.value);
    return undefined;
  } catch (error) {
    if (error instanceof TooLarge) return refuse(error.message);
    throw error;
  }
}

/** The hub remembers that the delegation has opened its one task. The SDK does not deduplicate, so a retry is refused too.
 * The gateway needs no claim: it sends each task once. */
async function claim({ link }: RequestGuard, access: Access): Promise<Refusal | undefined> {
  try {
    await link.api("POST", `delegations/${access.delegation}/reports`, { event: "started", task: randomUUID() });
    return undefined;
  } catch (error) {
    const reason = (error as Error).message;
    return isTransient(error)
      ? { status: 503, error: "temporarily_unavailable", reason }
      : { status: 401, error: "invalid_token", reason };
  }
}

export function forA2A<Request extends ParsedRequest>(
  guard: RequestGuard,
  needed: Needed<Request>,
): Middleware<Request> {
  const middleware = forExpress(guard, needed);
  async function admit(request: Request): Promise<Refusal | undefined> {
    const refusal = await parseBody(request);
    const { body } = request;
    if (refusal || body === undefined) return refusal;
    // The SDK parses a body that is a string once more, and would find a message there that was not seen here.
    if (!isObject(body)) return { status: 400, error: "invalid_request", reason: "the body must be a JSON object" };
    const verdict = await guard.verifier.verify(guard.fromNode(request));
    if (verdict.reason !== undefined) return verdict;
    const unapproved = notApproved(asSent.get(request) ?? body, verdict.claims.content_digest);
    if (unapproved || verdict.claims.relayed) return unapproved;
    return (
      refersElsewhere(body) ?? misplacedBudget(body) ?? (opensTask(body) ? claim(guard, verdict.access) : undefined)
    );
  }
  /** The access of a token whose delegation has ended, for a request that may still use it. */
  async function ended(request: Request): Promise<Access | undefined> {
    const verdict = await guard.verifier.verify(guard.fromNode(request));
    return verdict.reason !== undefined && verdict.ended && !(await parseBody(request)) && windsDown(request)
      ? verdict.access
      : undefined;
  }
  return (request, response, next) => {
    const admitted = (error?: unknown): void => {
      if (error) next(error);
      else
        admit(request).then(
          async (refusal) => (refusal ? sendAnswer(response, await guard.answer(refusal)) : next()),
          next,
        );
    };
    ended(request).then((access) => {
      if (!access) return middleware(request, response, admitted);
      request.legate = access;
      next();
    }, next);
  };
}

/**
 * The SDK lets one `userName` both read and change all its tasks, and a guard does not see which task a call opened.
 * So in a direct call the name stands for one delegation, with one scope.
 */
export async function a2aUser({ legate: access }: NodeRequest): Promise<A2AUser> {
  if (!access) throw new Error("mount guard.a2a(…) before the handler that uses guard.a2aUser");
  const owner = ownerOf(access);
  const userName = access.relayed
    ? owner
    : `${owner}/${digest([access.delegation, ...access.scope.toSorted()].join(" "))}`;
  return { isAuthenticated: true, userName, owner, access };
}
