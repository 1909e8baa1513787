import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { isSpanContextValid, SpanKind, SpanStatusCode } from "@opentelemetry/api";
import { LRUCache } from "lru-cache";
import { A2AError, invalidParams, taskNotFound } from "../../a2a/errors.ts";
import type { Message } from "../../a2a/model.ts";
import { contentDigest } from "../../authority/claims.ts";
import { excess } from "../../authority/scope.ts";
import { withPlainNumbers } from "../../net/json.ts";
import { scopeRefusal } from "../guard/request-guard.ts";
import { type Access, ownerOf, type Verifier } from "../guard/verifier.ts";
import type { HubLink } from "../hub-link.ts";
import { currentTrace, startSpan, within } from "../trace.ts";
import { Assignment, type Limits } from "./assignment.ts";
import { type Caller, isOwner, mayRead, requireLive, requireOpener, requireScope } from "./caller.ts";
import { contextFor } from "./context.ts";
import { type Definition, type Skill, scopeOf, skillFor } from "./definition.ts";
import { askUntilValid, inputIn } from "./input.ts";
import type { Leases } from "./leases.ts";
import { claimant, forbidResuming, notHere } from "./resumable.ts";
import { Run } from "./run.ts";
import { type Claim, changed, Steps } from "./steps.ts";
import { TaskLog } from "./task-log.ts";

/**
 * @limit Library and CLI: An agent runs {TASK_LIMITS.running} tasks at once. It keeps finished tasks for
 * {TASK_LIMITS.finishedMs}, up to {TASK_LIMITS.finished} tasks or {TASK_LIMITS.finishedBytes}.
 */
const TASK_LIMITS = {
  running: 1_000,
  finished: 10_000,
  finishedBytes: 256 * 1024 * 1024,
  finishedMs: 3_600_000,
} as const;

const SHUT_DOWN = "the agent was shut down";

/** Stands in for the skill of a resumed task, if the agent can no longer resume it. */
const gone = (id: string): Skill => ({
  description: id,
  scope: () => [],
  run: () => Promise.reject(new Error(changed(`the agent has no resumable skill ${id}`))),
});

interface OpenOptions {
  extensions?: string[];
  /** The caller cannot be asked for what its input lacks, so that is a refusal. */
  cannotAsk?: boolean;
  /** The gateway takes the task for resumable, so another replica may get the message too. */
  mayRepeat?: boolean;
  /** The task was begun by an earlier attempt, which checked its message. */
  resumed?: Claim;
}

interface Opening {
  opener: Access;
  /** The digest of the message. A resumed task has none: whatever the gateway sends under its delegation is a retry. */
  digest?: string;
  run: Promise<Run>;
}

/** A repeat reads the first message's task, so it needs the scope to. Running it again would do the work twice. */
function repeated({ access }: Caller, { opener, run }: Opening): Promise<Run> {
  if (excess(access.scope, opener.scope).length === 0) return run;
  throw new A2AError(
    "PERMISSION_DENIED",
    "this message has opened a task that the token's scope does not cover; for new work, send a new messageId",
    { rule: "insufficient_scope" },
  );
}

/** A direct handoff's budget is in its delegation and not in its message, so the digest does not tell two budgets apart. */
async function withSameBudget(link: HubLink, { access }: Caller, run: Run): Promise<Run> {
  const limitsOf = async ({ delegation }: Access): Promise<Map<string, Limits[string]>> =>
    new Map(Object.entries((await link.api<{ budget: Limits }>("GET", `delegations/${delegation}`)).budget));
  const { access: opener, firstLimits } = run.assignment;
  const [now, again] = await Promise.all([limitsOf(opener), limitsOf(access)]).catch((error: Error) => {
    throw new A2AError("UNAVAILABLE", `the hub could not say whether this is a retry: ${error.message}`);
  });
  // After a raise, a retry has the limits that were first given to it, and inherits the raised ones from above.
  const isSame = (unit: string): boolean =>
    [now.get(unit), firstLimits[unit]].some((known) => known && isDeepStrictEqual(known.limit, again.get(unit)?.limit));
  if ([...now.keys(), ...again.keys()].every(isSame)) return run;
  throw invalidParams({
    field: "message.messageId",
    description: "has opened a task with another budget; for new work, send a new messageId",
  });
}

/** An agent's tasks, kept apart by owner, scope and delegation. */
export class Runs {
  readonly #link: HubLink;
  readonly #verifier: Verifier;
  readonly #leases: Leases;
  readonly #definition: Definition;
  readonly #running = new Map<string, Run>();
  readonly #finished = new LRUCache<string, { run: Run; forget(): void }>({
    max: TASK_LIMITS.finished,
    maxSize: TASK_LIMITS.finishedBytes,
    ttl: TASK_LIMITS.finishedMs,
    dispose: ({ forget }) => forget(),
  });
  readonly #byDelegation = new Map<string, Opening>();
  /** By the owner, the parent delegation and the digest of the message. */
  readonly #byRequest = new Map<string, Opening>();
  readonly #held = new Set<Run>();
  readonly #claim: ReturnType<typeof claimant>;
  #starting = 0;
  #closed = false;

  constructor(link: HubLink, verifier: Verifier, leases: Leases, definition: Definition) {
    this.#link = link;
    this.#verifier = verifier;
    this.#leases = leases;
    this.#definition = definition;
    this.#claim = claimant(link, leases.seconds);
  }

  /** A resumable task has the id of its delegation. Whether this is one that no attempt here has. */
  isElsewhere({ access, live }: Caller, id: string): boolean {
    return id === access.delegation && (!live || live.claims.relayed === true) && !this.#byDelegation.has(id);
  }

  /** If the gateway asks about a resumable task, waits until an attempt here has caught up with it. */
  async resume(caller: Caller, id: string): Promise<void> {
    if (id !== caller.access.delegation) return;
    if (caller.live && this.isElsewhere(caller, id)) {
      if (this.#closed) throw notHere(SHUT_DOWN);
      const forget = (): void => void this.#byDelegation.delete(id);
      this.#starting++;
      const run = this.#claim(id)
        .then((resumed) => this.#start(caller, resumed.message as Message, { resumed }, forget))
        .finally(() => this.#starting--);
      this.#byDelegation.set(id, { opener: caller.access, run });
      run.catch(forget);
    }
    const run = await this.#byDelegation.get(id)?.run;
    await run?.steps?.caughtUp();
    if (run?.isLeft) throw notHere("the task has passed to another replica");
  }

  /** A task that the caller may read or, with `allows`, stands in another relation to. Any other is unknown. */
  find(caller: Caller, id: string, allows: typeof mayRead = mayRead): Run {
    const run = this.#running.get(id) ?? this.#finished.get(id)?.run;
    if (!run || !allows(caller, run.assignment.access)) throw taskNotFound();
    return run;
  }

  /** The task that the caller's own delegation opened. */
  findOwn(caller: Caller, id: string): Run {
    const run = this.find(caller, id);
    requireOpener(caller, run.assignment.access);
    return run;
  }

  /** A wait or a stream outlasts its request's token check. It reads another delegation's task only while its own lives. */
  requireStillReader({ access, live }: Caller, { assignment }: Run): void {
    const ending = live && access.delegation !== assignment.access.delegation && this.#verifier.endingOf(live.claims);
    if (ending)
      throw new A2AError("UNAUTHENTICATED", `the delegation has ended: it is ${ending}`, { rule: "parent_ended" });
  }

  all(caller: Caller): Run[] {
    return [...this.#running.values(), ...[...this.#finished.values()].map(({ run }) => run)].filter((run) =>
      mayRead(caller, run.assignment.access),
    );
  }

  /** Opens the delegation's one task. A retry of the same request gets the same task; another request is a replay. */
  open(caller: Caller, message: Message, options: OpenOptions): Promise<Run> {
    const { delegation } = caller.access;
    const digest = contentDigest(message);
    const earlier = this.#byDelegation.get(delegation);
    if (earlier && (earlier.digest ?? digest) === digest) return repeated(caller, earlier);
    const { claims } = requireLive(caller);
    if (earlier)
      throw new A2AError("PERMISSION_DENIED", "this delegation has already opened a task", { rule: "replayed" });
    const request = `${ownerOf(caller.access)} ${claims.ancestors.at(-1)} ${digest}`;
    // The cache lets go of a task that is past its time only when it is asked to.
    if (this.#byRequest.has(request)) this.#finished.purgeStale();
    // The gateway has its own rule for repeats, and has already applied it.
    const retried = this.#definition.deduplicate !== false && !claims.relayed && this.#byRequest.get(request);
    if (retried) return repeated(caller, retried).then((run) => withSameBudget(this.#link, caller, run));

    const forget = (): void => {
      this.#byDelegation.delete(delegation);
      this.#byRequest.delete(request);
    };
    this.#starting++;
    const run = this.#start(caller, message, options, forget).finally(() => this.#starting--);
    const opening = { opener: caller.access, digest, run };
    this.#byDelegation.set(delegation, opening);
    this.#byRequest.set(request, opening);
    run.catch(forget);
    return run;
  }

  /** Leaves each resumable task to another process. Fails every other, so that none is left working for ever. */
  async close(graceMs: number): Promise<void> {
    this.#closed = true;
    await Promise.allSettled([
      ...[...new Set([...this.#running.values(), ...this.#held])].map(
        (run) => run.steps?.close(graceMs) ?? run.end("TASK_STATE_FAILED", SHUT_DOWN),
      ),
      ...[...this.#byDelegation.values()].map(({ run }) => run),
    ]);
    this.#leases.close();
  }

  async #start(
    caller: Caller,
    sent: Message,
    { extensions = [], cannotAsk, mayRepeat, resumed }: OpenOptions,
    forget: () => void,
  ): Promise<Run> {
    if (this.#running.size + this.#starting > TASK_LIMITS.running) {
      throw new A2AError("RATE_LIMITED", `the agent is already running ${TASK_LIMITS.running} tasks`, {
        headers: { "retry-after": "1" },
      });
    }
    const { token, claims } = requireLive(caller);
    const message = withPlainNumbers(sent);
    // A reference shows the skill nothing but the id, so it needs no scope.
    for (const id of (resumed ? undefined : message.referenceTaskIds) ?? []) this.find(caller, id, isOwner);
    if (!resumed && claims.content_digest !== undefined && claims.content_digest !== contentDigest(sent.parts)) {
      throw new A2AError("PERMISSION_DENIED", "this is not the request that was approved", { rule: "not_approved" });
    }
    const { delegation } = caller.access;
    const id = resumed?.skill ?? skillFor(this.#definition, message, claims.skill);
    const defined = this.#definition.skills[id];
    let skill = resumed && !defined?.resumable ? gone(id) : (defined as Skill);
    const given = await inputIn(skill, message);
    if ("input" in given && !resumed) requireScope(caller, scopeOf(id, skill, given.input));
    if (!("input" in given) && cannotAsk) throw invalidParams(...given.violations);
    const contextId = message.contextId ?? randomUUID();
    let claim =
      resumed ??
      ((skill.resumable || mayRepeat) && claims.relayed
        ? await this.#claim(delegation, { skill: id, contextId, extensions })
        : undefined);
    if (claim && !resumed && !skill.resumable) {
      if (claim.attempt > 1) skill = gone(id);
      else {
        await forbidResuming(this.#link, delegation, claim);
        claim = undefined;
      }
    }
    const log = new TaskLog(claim ? delegation : randomUUID(), {
      ...message,
      contextId: claim?.contextId ?? contextId,
    });
    const assignment = new Assignment(this.#link, this.#leases, caller.access, { token, claims }, log.id);
    const span = startSpan(`skill ${id}`, SpanKind.SERVER, caller.trace ?? currentTrace(), {
      "legate.agent.id": this.#link.id,
      "legate.delegation.id": caller.access.delegation,
      "legate.task.id": log.id,
    });
    if (isSpanContextValid(span.spanContext())) log.trace = span.spanContext();
    await within(span, () => assignment.begin(id, message)).catch((error: unknown) => {
      span.setStatus({ code: SpanStatusCode.ERROR }).end();
      throw error;
    });

    const run = new Run(log, assignment, skill.reply === true, () => {
      if (!claim || run.isLeft) release();
      if (log.fold.status.state === "TASK_STATE_FAILED") span.setStatus({ code: SpanStatusCode.ERROR });
      span.end();
      this.#running.delete(log.id);
      if (run.isLeft) return forget();
      const size = Math.min(2 * JSON.stringify(log.fold.view()).length + 200 * log.length, TASK_LIMITS.finishedBytes);
      this.#finished.set(log.id, { run, forget }, { size });
    });
    // A resumable task is held until the hub has its outcome, or another replica would run it again.
    const release = (): void => {
      unwatch();
      if (this.#held.delete(run)) this.#leases.release(delegation);
    };
    const unwatch = this.#verifier.watch(claims, (status) => void run.loseAuthority(status).then(release));
    this.#running.set(log.id, run);
    if (claim) {
      run.steps = new Steps(this.#link, delegation, claim, run, this.#leases.seconds);
      this.#leases.hold(delegation, { attempt: claim.attempt, onLost: () => run.leave() });
      this.#held.add(run);
      run.steps.requireKnown();
    }
    if (this.#closed) await (run.steps?.close(0) ?? run.end("TASK_STATE_FAILED", SHUT_DOWN));
    // Whoever opened the task sees it as submitted before the skill runs.
    const start = (): Promise<void> =>
      run.start(async () => {
        const task = contextFor(this.#link, run, message, claim?.extensions ?? extensions);
        const input = "input" in given ? given.input : await askUntilValid(run, skill, given, task.reject);
        // An input that was corrected has only now said what scope it needs.
        const refusal = scopeRefusal(caller.access, scopeOf(id, skill, input));
        if (refusal) task.reject(refusal.reason);
        const output = await skill.run(input, task);
        if (output !== undefined && output !== null) task.artifact(output, { name: id });
      });
    setImmediate(within, span, start);
    return run;
  }
}
