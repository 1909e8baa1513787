import { cutText } from "../../../../authority/cut-text.ts";
import { isObject } from "../../../../net/json.ts";
import { Problem } from "../../../platform/problem.ts";
import type { Caller } from "../../access/caller.ts";
import { usesAccounts } from "../../accounts/accounts.ts";
import { type Denial, deny } from "../../delegation/rules.ts";
import type { Resource } from "../../directory/principal.ts";
import type { Services } from "../../services.ts";
import { type Attempt, makeCall, NotSent, refuseCall } from "../call.ts";
import { type Input, listedOperation, type Operation } from "../operations.ts";
import { type Definition, findDefinition, isCurrent, unseen, type Version } from "./definitions.ts";
import { delegationOf, listerFor, needsTask, reachOf, scopeWithin } from "./list.ts";
import { type Answer, CODES, encodeHeader, type Json, mirroredArguments, type Tool } from "./protocol.ts";
import { HttpError } from "./session.ts";
import { orAborted, readTools, withSession } from "./sessions.ts";
import type { Pooled } from "./state.ts";

/** A call to an MCP tool: from its pinned definition, through `makeCall`, to the delegation's session with the server. */

export interface ToolCall {
  caller: Caller;
  resource: Resource;
  name: string;
  input: Input;
  signal: AbortSignal;
  /** May throw, to refuse a request that does not fit the tool. */
  onTool(tool: Tool): void;
  /** The call is about to leave the hub. */
  onSend(): void;
  onProgress?(progress: Json): void;
}

const MAX_RECORDED_TEXT = 2_000;
/** The tool was first seen in the session that this call opened, so the call has yet to be judged by its schema. */
const JUST_PINNED = "just_pinned";

const notOffered = (resource: string, name: string): Denial =>
  deny("unknown_operation", `the server behind ${resource} does not offer the tool ${name}`);

const changed = (resource: string, name: string): Denial =>
  deny(
    "definition_changed",
    `the server behind ${resource} has changed the definition of ${name}, so it is held until an admin accepts the change`,
  );

const notSent = ({ rule, reason }: { rule: string; reason: string }): NotSent =>
  new NotSent(reason, { cause: new Problem("conflict", rule, reason) });

/**
 * A tool that has not been seen yet is looked for now, if there is a credential to look with. With users' own accounts,
 * the pin counts only once the caller's has been offered it: its defaults and choices would show in refusals and records.
 */
async function definitionFor(services: Services, call: ToolCall, operation: Operation): Promise<Definition | Denial> {
  const { caller, resource, name, signal } = call;
  let found = await findDefinition(services.store, resource.id, name);
  if (found.state === "unseen" || usesAccounts(resource)) {
    const delegation = await delegationOf(services, caller);
    const reachable = scopeWithin(reachOf(caller, resource, delegation), operation).length > 0;
    const lister = reachable && (await listerFor(services, resource, delegation));
    // The decision refuses the call, or asks the user to connect an account.
    if (!lister) return unseen(name);
    let offered: Map<string, string>;
    try {
      const suffices = (digests: Map<string, string>): boolean => isCurrent(found, digests);
      offered = await orAborted(readTools(services, resource, lister, suffices), signal);
    } catch (error) {
      if (signal.aborted) throw new Problem("gone", "cancelled", "the caller cancelled the call");
      if (!(error instanceof Problem)) throw error;
      return error.rule === "account_not_connected" ? unseen(name) : deny("resource_unavailable", error.message);
    }
    found = await findDefinition(services.store, resource.id, name);
    if (!offered.has(name)) return notOffered(resource.id, name);
    if (offered.get(name) !== found.pinned?.digest) return changed(resource.id, name);
  } else if (found.state === "changed") return changed(resource.id, name);
  else if (found.state !== "pinned") return notOffered(resource.id, name);
  return needsTask((found.pinned as Version).definition)
    ? deny("not_governed", `${name} runs only as an MCP task, and the hub does not govern those`)
    : found;
}

/** Why an answer cannot be passed on. A retry with input, or a task's result, would go round the decision. */
function ungoverned(answer: Answer): string | undefined {
  const asksForInput = "the tool asked its caller for input (elicitation, sampling or roots)";
  if ("error" in answer) {
    const { code } = answer.error;
    return code === CODES.urlElicitation || code === CODES.missingCapability ? asksForInput : undefined;
  }
  const { resultType = "complete", task, content } = answer.result;
  if (resultType === "input_required") return asksForInput;
  const isTask = resultType !== "complete" || (isObject(task) && content === undefined);
  return isTask ? "the tool answered with a task, or another kind of result that is not final" : undefined;
}

function failureIn(answer: Answer): string | undefined {
  if ("error" in answer) return answer.error.message;
  const { isError, content } = answer.result;
  if (isError !== true) return undefined;
  const first = Array.isArray(content) ? content.find((part) => typeof part?.text === "string") : undefined;
  return first?.text ?? "";
}

/** A Problem is what the server answered, so it is given and not thrown: the call was not cut short. */
function sendCall(
  services: Services,
  { resource, name, onSend, onProgress }: ToolCall,
  pinned: Version | null,
  { delegation, input, credential, signal, record }: Attempt,
): Promise<Answer | Problem> {
  const holder = { delegation: delegation.id, user: delegation.chain[0] };
  const suffices = (digests: Map<string, string>): boolean => pinned !== null && digests.get(name) === pinned.digest;

  async function work({ session, listed }: Pooled): Promise<Answer | Problem> {
    // The definition may have changed while the call was held, or be another in this session.
    const offered = listed?.digests.get(name);
    if (offered === undefined) throw notSent(notOffered(resource.id, name));
    if (!pinned) throw notSent({ rule: JUST_PINNED, reason: `${name} has only now been seen, so it is judged again` });
    const now = await findDefinition(services.store, resource.id, name).catch((cause: Error) => {
      throw new NotSent(cause.message);
    });
    // What another user's account is offered says nothing of this session.
    const isHeld = now.state === "changed" && !usesAccounts(resource);
    if (offered !== pinned.digest || isHeld || now.pinned?.digest !== pinned.digest)
      throw notSent(changed(resource.id, name));
    if (signal.aborted) throw new NotSent("the call was stopped");

    const mirrored: Record<string, string> = { "mcp-name": name };
    for (const [header, value] of mirroredArguments(pinned.definition.inputSchema, input))
      mirrored[header] = encodeHeader(String(value));
    const options = { signal, timeoutMs: services.config.calls.silence, credential, mirrored, onProgress };
    let answer: Answer;
    try {
      onSend();
      answer = await session.request("tools/call", { name, arguments: input }, options);
    } catch (error) {
      if (!(error instanceof HttpError) || error.status >= 500) throw error;
      await record({ outcome: "failed", status: error.status, text: error.message });
      return new Problem("bad_upstream", "resource_refused", error.message);
    }
    const refusal = ungoverned(answer);
    const failure = failureIn(answer);
    const text = refusal ?? (failure && cutText(failure, MAX_RECORDED_TEXT));
    await record({ outcome: text === undefined ? "succeeded" : "failed", text });
    return refusal ? new Problem("unprocessable", "not_governed", `${refusal}, which the hub does not govern`) : answer;
  }
  return withSession(services, { resource, holder, credential, signal, suffices }, work);
}

/** @throws Problem if the call is refused, is still waiting, or gets no answer that can be passed on. */
export async function callTool(services: Services, call: ToolCall): Promise<Answer> {
  const { caller, resource, name, input, signal } = call;
  const operation = listedOperation(resource, name);
  if (!operation) {
    const unknown = deny("unknown_operation", `${resource.id} has no tool named ${JSON.stringify(name.slice(0, 128))}`);
    throw await refuseCall(services, caller, resource, unknown);
  }
  for (let again = false; ; again = true) {
    const found = await definitionFor(services, call, operation);
    if ("outcome" in found) throw await refuseCall(services, caller, resource, found, name);
    const { pinned } = found;
    if (pinned) call.onTool(pinned.definition);
    operation.input = pinned?.definition.inputSchema;
    const description = pinned?.definition.description;
    if (typeof description === "string") operation.description ??= description.slice(0, 4_096);
    const answer = await makeCall(services, { caller, resource, operation, input, signal }, (attempt) =>
      sendCall(services, call, pinned, attempt),
    ).catch((error: unknown) => {
      if (again || (error as Problem).rule !== JUST_PINNED) throw error;
    });
    if (answer instanceof Problem) throw answer;
    if (answer) return answer;
  }
}
