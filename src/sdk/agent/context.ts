import { randomUUID } from "node:crypto";
import type { ArtifactUpdate, Message, Part } from "../../a2a/model.ts";
import { digest } from "../../authority/claims.ts";
import { STEP_LIMITS } from "../../authority/steps.ts";
import { type DelegateOptions, type Delegator, delegator } from "../client/delegator.ts";
import { isDpopBound } from "../credentials.ts";
import { isTransient, LegateError } from "../error.ts";
import { ownerOf } from "../guard/verifier.ts";
import type { HubLink } from "../hub-link.ts";
import { type OnWaiting, untilAnswered, untilApproved } from "../polling.ts";
import type { TokenReply } from "../renewing-token.ts";
import { type AskOptions, ask, passUp } from "./ask.ts";
import { type Balance, readBalance, reportUsage, requestBudget, type Usage } from "./budget.ts";
import { failed, resultOf, succeeded } from "./outcome.ts";
import { type Resource, type ResourceOptions, resourceAt } from "./resource.ts";
import { changedInSteps, rejoining, requireStep } from "./resumable.ts";
import { type ApprovalOptions, type Approved, approval, type RoomEntry, readRoom, stepUp } from "./room.ts";
import type { Run } from "./run.ts";

/** What a task can do under one delegation: its own, or one that it was granted in a step-up. */
export interface Authority extends Delegator {
  /** A protected API or MCP server. Its token is got and renewed as needed. */
  resource(id: string, options?: ResourceOptions): Resource;
  /**
   * A bearer token to give a subprocess, which ends with the task at the latest. It is good at the hub and the resources
   * that the hub serves or, with `resource`, at that resource alone. `scope` narrows it.
   */
  token(options?: { resource?: string; scope?: string }): Promise<string>;
}

/** What an authority needs of the task, or of the run of a grant, that uses it. */
interface Holder extends Pick<DelegateOptions, "onQuestion"> {
  signal: AbortSignal;
  onWaiting?: OnWaiting;
  /** A run was handed no token. */
  assignment?: Run["assignment"];
  steps?: Run["steps"];
}

const holderOf = (run: Run): Holder => ({
  signal: run.signal,
  assignment: run.assignment,
  steps: run.steps,
  onWaiting: (text) => run.waitAtGate(text),
  onQuestion: (question) => passUp(run, question),
});

/** A token that is renewed as needed. While it waits at a gate, the task shows as auth-required. */
function tokenOnceApproved(link: HubLink, holder: Holder, first: () => Promise<TokenReply>): () => Promise<string> {
  const token = link.renewing(first, (request) => untilApproved(request, holder));
  return () => token.get();
}

export function authorityOf(link: HubLink, holder: Holder, heldToken: () => Promise<string>): Authority {
  const { assignment, steps, signal, onQuestion, onWaiting = () => () => {} } = holder;
  const onward = delegator(link, heldToken, onWaiting);
  const withTask = (own?: AbortSignal): AbortSignal => (own ? AbortSignal.any([signal, own]) : signal);
  const resources = new Map<string, Resource>();

  function open(id: string, { scope, token }: ResourceOptions): Resource {
    const exchanged = tokenOnceApproved(link, holder, async () =>
      link.exchange(await heldToken(), { audience: id, scope }),
    );
    async function tokenFor(proxied: boolean): Promise<string> {
      // The hub decides each call that it serves, so only a narrower scope needs another token.
      if (proxied && scope === undefined) return heldToken();
      return token === "handoff" && !proxied && assignment ? assignment.handoffToken : exchanged();
    }
    const resource = resourceAt(link, id, { token: tokenFor, signal, onWaiting });
    return steps ? changedInSteps(steps, resource) : resource;
  }

  const delegate = <Output>(skill: string, input: object | string, options: DelegateOptions = {}): Promise<Output> =>
    onward.delegate<Output>(skill, input, {
      ...options,
      onQuestion: options.onQuestion ?? onQuestion,
      signal: withTask(options.signal),
    });

  return {
    discover: onward.discover,
    delegate: steps ? rejoining(steps, signal, delegate) : delegate,
    async handoff(agent, options = {}) {
      if (steps) requireStep(steps, "task.handoff");
      return onward.handoff(agent, { ...options, signal: withTask(options.signal) });
    },
    async token({ resource: audience, scope } = {}) {
      signal.throwIfAborted();
      const held = await heldToken();
      // The gateway's token lasts as long as the task. Any other is got anew, so that it has its whole lifetime left.
      const lasts = assignment?.relayed && held === assignment.handoffToken && (audience ?? scope) === undefined;
      const exchange = async (): Promise<TokenReply> => link.exchange(await heldToken(), { audience, scope });
      const token = lasts ? held : (await untilApproved(exchange, { signal, onWaiting })).access_token;
      if (!isDpopBound(token)) return token;
      throw new LegateError(
        "binding_required",
        "this agent's tokens are bound to a key of this process, so no other can use them; make the call with task.resource",
      );
    },
    resource(id, options = {}) {
      const key = JSON.stringify([id, options.scope, options.token]);
      if (!resources.has(key)) resources.set(key, open(id, options));
      return resources.get(key) as Resource;
    },
  };
}

interface ArtifactOptions {
  name?: string;
  /** With bytes or a URL. */
  filename?: string;
  mediaType?: string;
  /** Adds to the artifact of this id, which an earlier call returned. */
  appendTo?: string;
  /** More chunks will follow. */
  more?: boolean;
}

function partOf(content: unknown): Part {
  if (typeof content === "string") return { text: content };
  if (content instanceof URL) return { url: content.href };
  if (content instanceof Uint8Array) return { raw: Buffer.from(content).toString("base64") };
  return { data: JSON.parse(JSON.stringify(content)), mediaType: "application/json" };
}

/** Text, bytes, a URL and any other value become a text, file, file and data part. */
function artifactUpdate(
  content: unknown,
  { name, filename, mediaType, appendTo, more }: ArtifactOptions,
  id: string = randomUUID(),
): Omit<ArtifactUpdate, "taskId"> {
  const part = { ...partOf(content), ...(filename && { filename }), ...(mediaType && { mediaType }) };
  const artifact = { artifactId: appendTo ?? id, ...(name && { name }), parts: [part] };
  return { artifact, ...(appendTo && { append: true }), ...(!more && { lastChunk: true }) };
}

/** What came of mentioning an agent: its task at the gateway, or why it got none. */
export interface Mentioned {
  agent: string;
  task?: string;
  refused?: { rule: string; reason: string };
}

/** What a running skill can see and do. */
export interface TaskContext extends Authority {
  readonly id: string;
  /** The same for all tasks of one conversation, and never shared by two owners, whatever id a caller sends. */
  readonly contextId: string;
  readonly message: Message;
  /** The user first, this agent last. */
  readonly chain: readonly string[];
  readonly scope: readonly string[];
  /** The user's original request, checked against the digest in the token. */
  readonly intent: string;
  readonly room: string;
  /** The A2A extensions that the caller asked for and this agent supports. */
  readonly extensions: readonly string[];
  /** Aborts when the task is cancelled, its delegation ends, or it goes on in another process. */
  readonly signal: AbortSignal;
  /** Tells the caller and the room how the work is going. */
  progress(text: string): void;
  /** Sends a result, or a chunk of one, before the task ends: text, bytes, a URL or data. Returns the artifact's id. */
  artifact(content: unknown, options?: ArtifactOptions): string;
  /** Pauses the task as input-required, and resumes it with the answer. */
  ask<Answer = string>(question: string, options?: AskOptions<Answer>): Promise<Answer>;
  /** Asks a group, or else the root user, to approve what the task is about to do, and waits. Throws a `LegateError` unless they approve. */
  approval(action: string, options?: ApprovalOptions): Promise<Approved>;
  /**
   * Runs an effect once, and gives its result as JSON would. A resumed task gets the recorded result or error instead. A
   * step that was cut short runs again only if it is `repeatable`, and then with the same `key`.
   */
  step<Result>(
    name: string,
    run: (step: { key: string }) => Result | Promise<Result>,
    options?: { repeatable?: boolean },
  ): Promise<Result>;
  /** Shares with the room what the agent believed, assumed or decided, or context that it wants to pass on. */
  note(kind: "believed" | "assumed" | "decided" | "context", text: string, data?: unknown): Promise<void>;
  /** Posts a message in the room. Each agent in `mentions` is given a task, under this one. */
  say(text: string, options?: { mentions?: string[] }): Promise<Mentioned[]>;
  /** As much of the room's record as this agent may read. */
  readRoom(): Promise<RoomEntry[]>;
  /** Declines the task. */
  reject(reason: string): never;
  /** Asks the root user for a scope that the task lacks, and waits. What it gives acts with that scope, until the task ends. */
  stepUp(scope: string | string[], reason: string): Promise<Authority>;
  /** The task's limits, and what it can still spend. */
  budget(): Promise<Balance>;
  /**
   * Counts use that the hub cannot see, such as `{ tokens: 1200 }`, against the budget. It also works just after the task
   * has ended. If `overdrawn`, a limit has been passed, and the hub refuses the task's calls and handoffs.
   */
  reportUsage(usage: Usage): Promise<Balance & { overdrawn: boolean }>;
  /** Asks the root user to let the task spend this much more, and waits. Throws a `LegateError` unless they approve. */
  requestBudget(budget: Usage, reason: string): Promise<Balance>;
}

export function contextFor(link: HubLink, run: Run, message: Message, extensions: string[]): TaskContext {
  const { assignment, log, signal, steps } = run;
  const { access, heldToken } = assignment;
  const contextId = digest(`${ownerOf(access)}\n${log.contextId}`);
  const post = async <T>(path: string, body: object): Promise<T> =>
    link.apiAs<T>(await heldToken(), "POST", `rooms/${access.room}/${path}`, body);

  return {
    ...authorityOf(link, holderOf(run), heldToken),
    id: log.id,
    contextId,
    message: { ...message, contextId },
    chain: access.chain,
    scope: access.scope,
    intent: assignment.intent,
    room: access.room,
    extensions,
    signal,
    approval: (action, options = {}) => approval(link, run, action, options),
    async step<Result>(
      name: string,
      work: (step: { key: string }) => Result | Promise<Result>,
      { repeatable = false } = {},
    ) {
      if (typeof name !== "string" || name === "" || name.length > STEP_LIMITS.name || typeof work !== "function")
        throw new LegateError(
          "invalid_request",
          `task.step takes a name of 1 to ${STEP_LIMITS.name} characters, and a function`,
        );
      if (steps) return steps.run({ kind: "step", name, repeatable }, ({ key }) => work({ key }));
      signal.throwIfAborted();
      return resultOf<Result>(
        await (async () => succeeded(name, await work({ key: digest(randomUUID()) })))().catch(failed),
      );
    },
    note: async (kind, text, data) =>
      void (await (steps && !steps.isInEffect
        ? steps.note({ kind, text, data })
        : post("notes", { kind, text, data }))),
    say(text, options) {
      const say = async () => (await post<{ tasks: Mentioned[] }>("messages", { text, ...options })).tasks;
      return steps && !steps.isInEffect ? steps.run({ kind: "say", name: "message", repeatable: false }, say) : say();
    },
    budget: () => readBalance(link, access.delegation),
    // Outside a step, a replay makes the same report again. Inside one, each run has used its own.
    reportUsage: (usage) =>
      reportUsage(link, access.delegation, usage, steps?.isInEffect ? undefined : steps?.idFor("usage", usage)),
    requestBudget: (budget, reason) => requestBudget(link, run, budget, reason),
    readRoom: () => readRoom(link, run.assignment),
    progress(text) {
      if (signal.aborted || steps?.isReplaying) return;
      if (!run.isPaused) log.setStatus("TASK_STATE_WORKING", { text });
      assignment.progress(text);
    },
    artifact(content, options = {}) {
      signal.throwIfAborted();
      steps?.requireOutside("task.artifact");
      const update = artifactUpdate(content, options, options.appendTo ?? steps?.idFor("artifact", options.name));
      log.addArtifact(update);
      return update.artifact.artifactId;
    },
    ask: (question, options) => ask(run, question, options),
    reject(reason) {
      void run.end("TASK_STATE_REJECTED", reason);
      throw signal.reason;
    },
    async stepUp(scope, reason) {
      const delegation_id = await stepUp(link, run, [scope].flat(), reason);
      const granted = tokenOnceApproved(link, holderOf(run), async () =>
        link.exchange(await heldToken(), { delegation_id }),
      );
      await (steps ? untilAnswered(granted, signal, isTransient) : granted());
      return authorityOf(link, holderOf(run), granted);
    },
  };
}
