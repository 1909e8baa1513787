import type { IncomingMessage } from "node:http";
import { decodeJwt } from "jose";
import { A2AError, type Reason, ruleOf } from "../../../a2a/errors.ts";
import { gatewayUrl } from "../../../a2a/extension.ts";
import type { Call, Operations, Service } from "../../../a2a/operations.ts";
import { ANY_ID_PATTERN } from "../../../authority/ids.ts";
import { whenAborted } from "../../../net/abort.ts";
import type { Transfer } from "../../../net/body.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { recordRefusal } from "../../domain/access/refusals.ts";
import { adoptedCard } from "../../domain/directory/card-records.ts";
import type { Agent } from "../../domain/directory/principal.ts";
import { findEvenIfRemoved, findPrincipal } from "../../domain/directory/principals.ts";
import type { Services, Uses } from "../../domain/services.ts";
import { approvalsAsWork, seesApprovalsAsWork } from "../../domain/tasks/approval-view.ts";
import { expanding } from "../../domain/tasks/contents.ts";
import type { Relays } from "../../domain/tasks/relays.ts";
import { limitError } from "../../domain/tasks/tasks.ts";
import type { Permit } from "../../platform/limits/index.ts";
import { Problem } from "../../platform/problem.ts";
import { StoreError } from "../../platform/store/index.ts";
import { limitKeyOf } from "../http/admission.ts";
import { authenticateCaller } from "../http/authenticate.ts";
import { Unauthenticated } from "../http/problems.ts";
import { asSeenByAgent } from "./calling-agent.ts";
import { type Memory, memoryFor } from "./contents.ts";
import { guestOperations } from "./guest.ts";
import { operationsFor } from "./operations.ts";

const ROUTE = "gateway";

/** Refusals that the decision has not already recorded. */
const RECORDED: Reason[] = [
  "NO_SUCH_AGENT",
  "INVALID_PARAMS",
  "TASK_NOT_FOUND",
  "TASK_NOT_CANCELABLE",
  "UNSUPPORTED_OPERATION",
  "EXTENSION_SUPPORT_REQUIRED",
];

/** A disabled agent is still found, so that owners can read its tasks. The decision gives it no new ones. */
export async function agentNamed({ store }: Uses<"store">, id: string): Promise<Agent> {
  const agent = ANY_ID_PATTERN.test(id) ? await findPrincipal(store, id) : undefined;
  if (agent?.kind !== "agent")
    throw new A2AError("NO_SUCH_AGENT", "no agent is registered under that id", { rule: "unknown_delegate" });
  return agent;
}

async function authenticate(
  context: Uses<"store" | "config" | "keys" | "limits">,
  audience: string | undefined,
  { headers, http, peer = {} }: Pick<Call, "headers" | "http" | "peer">,
): Promise<Caller> {
  const endpoint = { route: ROUTE, audience };
  return authenticateCaller(context, http ?? { socket: peer, headers }, endpoint).catch((error: unknown) => {
    if (!(error instanceof Unauthenticated)) throw error;
    throw new A2AError("UNAUTHENTICATED", error.message, { rule: error.rule, headers: error.challenge });
  });
}

/** Whether a request bears a credential that the gateway takes for this agent. */
export function isSignedIn(
  context: Uses<"store" | "config" | "keys" | "limits">,
  agent: string,
  http: IncomingMessage,
): Promise<boolean> {
  return authenticate(context, gatewayUrl(context.config.url, agent), { headers: http.headers, http }).then(
    () => true,
    (error: unknown) => {
      if (error instanceof A2AError && error.reason === "UNAUTHENTICATED") return false;
      throw error;
    },
  );
}

/** A large gRPC request whose sender was authenticated before it was read. */
export interface Admitted {
  caller: Caller;
  /** The one agent's URL that the token is for, if it is not for all. */
  audience?: string;
  memory: Memory;
  free(): void;
}

/** The agent's URL that a token claims to be for. Nothing is verified here. */
function claimedAudience(hub: string, authorization: string = ""): string | undefined {
  try {
    const { aud } = decodeJwt(authorization.split(" ").at(-1) as string);
    return [aud].flat().find((url) => url?.startsWith(`${hub}/agents/`));
  } catch {
    return undefined;
  }
}

/** gRPC names the agent in the message, so the token is checked for the agent that it names, and compared afterwards. */
export async function admitUnread(
  context: Uses<"store" | "config" | "keys" | "limits" | "log">,
  call: Pick<Call, "headers" | "peer" | "signal">,
  bytes: number,
  upload: Transfer,
): Promise<Admitted> {
  const audience = claimedAudience(context.config.url, call.headers.authorization);
  try {
    const caller = await authenticate(context, audience, call);
    const memory = memoryFor(context, () => caller);
    await memory.take(bytes, call, upload);
    return { caller, audience, memory, free: memory.free };
  } catch (error) {
    if (error instanceof Problem && error.retryAfter !== undefined) throw limitError(error);
    if (error instanceof A2AError || call.signal.aborted) throw error;
    context.log.error({ err: error }, "a gateway request failed");
    throw new A2AError(
      error instanceof StoreError ? "UNAVAILABLE" : "INTERNAL",
      "the hub failed; its log has the cause",
    );
  }
}

/** No limit stops a cancel. */
async function refuseUnlessCancel(call: Call, refusal: Problem): Promise<void> {
  if ((await call.peek?.()) !== "CancelTask") throw limitError(refusal);
}

/** In 0.3 the .NET SDK's client writes `blocking: false` in any configuration, and its server blocks all the same. */
function alwaysBlock(operations: Operations): void {
  const { SendMessage } = operations;
  operations.SendMessage = (request) => {
    if (request.configuration) request.configuration.returnImmediately = false;
    return SendMessage(request);
  };
}

/** A send that blocks stays open for as long as a stream does, and counts as one. */
function countStreams(operations: Operations, permit: Permit): void {
  const { SendMessage, SendStreamingMessage, SubscribeToTask } = operations;
  operations.SendMessage = (request) => {
    if (!request.configuration?.returnImmediately) permit.stream();
    return SendMessage(request);
  };
  operations.SendStreamingMessage = (request) => {
    permit.stream();
    return SendStreamingMessage(request);
  };
  operations.SubscribeToTask = (request) => {
    permit.stream();
    return SubscribeToTask(request);
  };
}

/** The hub's A2A face for one agent. `known` is a caller whom another endpoint has authenticated, and held to the limits. */
export function gatewayService(
  context: Services,
  relays: Relays,
  id: string,
  known?: Caller,
  early?: Admitted,
): Service {
  const counted = known !== undefined;
  const isForAnother = early?.audience !== undefined && early.audience !== gatewayUrl(context.config.url, id);
  let caller = isForAnother ? undefined : (known ?? early?.caller);
  let permit: Permit | undefined;
  let unblock: (() => void) | undefined;
  const memory = early?.memory ?? memoryFor(context, () => caller as Caller);
  function blockOn(task: string, { signal }: Call): void {
    if (signal.aborted) return;
    unblock = context.drain.hold(task);
    whenAborted(signal, unblock);
  }
  async function record(route: string, error: unknown): Promise<void> {
    // An error that names a task is the agent's answer, and is on record with that task.
    if (!caller || !(error instanceof A2AError) || error.particulars.task) return;
    if (!RECORDED.includes(error.reason) && error.particulars.rule !== "forbidden") return;
    const refusal = { route, rule: ruleOf(error), reason: error.message };
    await recordRefusal(context, { actor: caller.principal.id, claims: caller.claims, ...refusal });
  }
  return {
    keepAliveMs: context.config.gateway.keepAlive,
    maxRequestBytes: context.config.gateway.maxRequestBytes,
    admit: memory.take,
    expand: expanding(context.store),
    async open(call): Promise<Operations> {
      const shed = !counted && context.limits.overload.refusal(call.http?.method);
      if (shed) await refuseUnlessCancel(call, shed);
      caller ??= await authenticate(context, gatewayUrl(context.config.url, id), call);
      const admitted = counted ? undefined : context.limits.admit(limitKeyOf(caller));
      if (admitted instanceof Problem) await refuseUnlessCancel(call, admitted);
      else permit = admitted;
      try {
        const { federated } = caller.authority;
        // Another hub must be able to learn how its task ended, even if the agent has been removed since.
        const former = federated && (await findEvenIfRemoved(context.store, id));
        const agent = former?.kind === "agent" ? former : await agentNamed(context, id);
        // The hub's MCP tools say in words what a task waits for.
        const view = !known && seesApprovalsAsWork(caller, call) ? approvalsAsWork : undefined;
        const all = operationsFor(context, relays, agent, caller, call, (task) => blockOn(task, call), memory, view);
        const operations = federated ? guestOperations(context, federated, all) : view ? asSeenByAgent(all, view) : all;
        if (permit) countStreams(operations, permit);
        // The .NET SDK names no client.
        if (
          call.version === "0.3" &&
          !call.headers["user-agent"] &&
          (await adoptedCard(context.store, id))?.quirks.alwaysBlocks
        )
          alwaysBlock(operations);
        return operations;
      } catch (error) {
        await record(ROUTE, error);
        throw error;
      }
    },
    refused: (operation, error) => record(`${ROUTE} ${operation}`, error),
    served() {
      permit?.leave();
      memory.free();
      unblock?.();
    },
    explain(error) {
      if (error instanceof Problem && error.retryAfter !== undefined) return limitError(error);
      context.log.error(
        { err: error, agent: id, delegation: caller?.authority.delegation },
        "a gateway request failed",
      );
      // The store's words may name its host, which is not for another hub.
      return error instanceof StoreError
        ? new A2AError("UNAVAILABLE", caller?.authority.federated ? "the partner's hub is unavailable" : error.message)
        : new A2AError("INTERNAL", "the hub failed; its log has the cause");
    },
  };
}
