import { setTimeout as sleep } from "node:timers/promises";
import { backoffMs } from "../net/backoff.ts";
import { isTransient, LegateError } from "../sdk/error.ts";
import { HUB_BACKOFF, type HubLink } from "../sdk/hub-link.ts";
import { answerCommand, canPrompt, noteSchema, type Prompts } from "./answers.ts";
import { type Gate, gatesText } from "./commands/approvals.ts";
import { chainText } from "./layout.ts";
import { postOnce } from "./post-once.ts";
import { followRoom } from "./room-feed.ts";

/** Shows, from a task's room, what its own events do not: the progress below it, and all that the work waits for. */

/** An agent that answers its delegate's question, or passes it up, does so within this time. */
const PASS_UP_MS = 400;
/** The result is not held up for longer by the last lines of progress. */
const LAST_READ_MS = 2_000;

/** The fields of the API's `Entry`, `Question` and `Approval` that are used. */
interface Entry {
  id: number;
  type: string;
  delegation: string | null;
  chain: string[] | null;
  data: Record<string, string | undefined>;
  content: { text?: string } | null;
}

interface Question {
  id: string;
  status: string;
  delegation: string;
  chain: string[];
  to: string;
  text: string;
  schema: Record<string, unknown> | null;
  mayAnswer: boolean;
}

interface Approval {
  id: string;
  kind: string;
  status: string;
  user: string;
  target: string;
  chain: string[];
  scope: string[];
  gates: Gate[];
  granted: string | null;
}

function approvalLines({ id, kind, user, target, chain, scope, gates }: Approval): string[] {
  const what = { action: "an action", budget: "more budget", scope: `the scope ${scope.join(" ")}` }[kind];
  const waits = `${chainText(chain)} waits for`;
  if (kind === "account")
    return [
      `${waits} ${user} to connect an account at ${target}`,
      `Waiting for ${user}: legate accounts connect ${target}`,
    ];
  return [
    `${waits} the approval of ${what ?? `its ${kind} to ${target}`}; see it with: legate approvals show ${id}`,
    `Waiting for ${gatesText(gates) || user}: legate approvals approve ${id} (or deny)`,
  ];
}

export class WorkWatch {
  /** The task's own question, which its caller is already showing. */
  shownElsewhere: string | undefined;
  readonly #link: HubLink;
  readonly #prompts: Prompts;
  readonly #showsProgress: boolean;
  readonly #stop = new AbortController();
  /** The task's delegation and those below it, each with its parent. The room may hold other work too. */
  readonly #parents = new Map<string, string | undefined>();
  readonly #questions = new Map<string, { delegation: string; text?: string; over: AbortController }>();
  /** The delegations of the step-ups that wait, by approval. */
  readonly #stepUps = new Map<string, string>();
  readonly #shownApprovals = new Set<string>();
  #root: string | undefined;
  #room: string | undefined;
  #cursor = 0;
  #following: Promise<void> | undefined;

  constructor(link: HubLink, prompts: Prompts, showsProgress: boolean) {
    this.#link = link;
    this.#prompts = prompts;
    this.#showsProgress = showsProgress;
  }

  /** Only the first call counts. */
  start(delegation: string, room?: string): void {
    this.#following ??= this.#follow(delegation, room).catch((error) => this.#warn(error));
  }

  /** Ends any prompt, and shows the progress that the feed had yet to bring. */
  async stop(): Promise<void> {
    this.#stop.abort();
    await this.#following;
    if (!this.#showsProgress || !this.#room) return;
    const path = `rooms/${this.#room}/entries?limit=500&cursor=${this.#cursor}`;
    const rest = await this.#link
      .api<{ items: Entry[] }>("GET", path, undefined, AbortSignal.timeout(LAST_READ_MS))
      .catch(() => undefined);
    for (const entry of rest?.items ?? []) this.#takeProgress(entry);
  }

  async #follow(root: string, room: string | undefined): Promise<void> {
    this.#root = root;
    this.#parents.set(root, undefined);
    this.#room = room ?? (await this.#get<{ room: string }>(`delegations/${root}`)).room;
    for await (const entry of followRoom<Entry>(this.#link, this.#room, this.#stop.signal)) {
      this.#takeProgress(entry);
      await this.#takeWait(entry).catch((error) => this.#warn(error));
    }
  }

  #warn(error: Error): void {
    if (!this.#stop.signal.aborted)
      this.#prompts.interject(`warning: the work may wait for something that cannot be shown here: ${error.message}`);
  }

  /** Waits for a hub that is away. */
  async #get<T>(path: string): Promise<T> {
    const { signal } = this.#stop;
    for (let failures = 0; ; failures++) {
      try {
        return await this.#link.api<T>("GET", path, undefined, signal);
      } catch (error) {
        if (!isTransient(error)) throw error;
        await sleep(backoffMs(HUB_BACKOFF, failures), undefined, { signal });
      }
    }
  }

  #takeProgress({ id, type, delegation, chain, data: { parent }, content }: Entry): void {
    this.#cursor = id;
    if (delegation === null || delegation === this.#root) return;
    if (type === "delegation.opened" && parent && this.#parents.has(parent)) this.#parents.set(delegation, parent);
    if (type === "task.progress" && this.#showsProgress && this.#parents.has(delegation) && content?.text)
      this.#prompts.interject(`${chainText(chain?.slice(1) ?? [])}: ${content.text}`);
  }

  async #takeWait({ type, delegation, data, content }: Entry): Promise<void> {
    if (delegation === null) return;
    // What a step-up grants has no parent, and only its approval tells whose it is.
    if (type === "delegation.opened" && data.door === "step-up")
      for (const [id, asker] of this.#stepUps)
        if ((await this.#get<Approval>(`approvals/${id}`)).granted === delegation) this.#parents.set(delegation, asker);
    if (!this.#parents.has(delegation)) return;

    const { approval = "", question = "" } = data;
    if (type === "approval.requested") {
      if (data.kind === "scope") this.#stepUps.set(approval, delegation);
      const found = await this.#get<Approval>(`approvals/${approval}`);
      if (found.status !== "pending") return;
      this.#shownApprovals.add(approval);
      this.#prompts.interject(...approvalLines(found));
    } else if (type === "approval.settled") {
      if (this.#shownApprovals.delete(approval)) this.#prompts.interject(`The approval ${approval} is ${data.status}.`);
    } else if (type.startsWith("question.")) {
      const text = content?.text ?? this.#questions.get(question)?.text;
      this.#questions.get(question)?.over.abort();
      this.#questions.delete(question);
      if (type !== "question.asked" && type !== "question.passed") return;
      const over = new AbortController();
      const signal = AbortSignal.any([over.signal, this.#stop.signal]);
      this.#questions.set(question, { delegation, text, over });
      this.#showQuestion(question, signal).catch((error) => signal.aborted || this.#warn(error));
    }
  }

  /** The library passes a question up by asking it again. An answer to the copy reaches the one who asked first. */
  #hasCopyAbove({ delegation, text }: Question): boolean {
    const open = [...this.#questions.values()];
    for (let above = this.#parents.get(delegation); above !== undefined; above = this.#parents.get(above))
      if (open.some((other) => other.delegation === above && other.text === text)) return true;
    return false;
  }

  async #showQuestion(id: string, signal: AbortSignal): Promise<void> {
    await sleep(PASS_UP_MS, undefined, { signal });
    const question = await this.#get<Question>(`questions/${id}`);
    const { status, delegation, chain, to, text, schema, mayAnswer } = question;
    const isMine = to === this.#link.id;
    if (status !== "open" || signal.aborted || (!isMine && this.#hasCopyAbove(question))) return;
    if (isMine && delegation === this.#root && this.shownElsewhere?.startsWith(text)) return;

    this.#prompts.interject(`${chainText(chain.slice(1))} asks ${isMine ? "you" : to}: ${text}`);
    noteSchema(schema);
    if (isMine && mayAnswer && (await this.#answerInPlace(question, signal))) return;
    const who = mayAnswer && !isMine ? `${to}, or you` : to;
    this.#prompts.interject(`Waiting for ${who}: ${answerCommand(id, schema)}`);
  }

  /** Returns whether the question is over. */
  async #answerInPlace({ id, chain, text, schema }: Question, signal: AbortSignal): Promise<boolean> {
    while (canPrompt()) {
      const answer = await this.#prompts.ask(chain.at(-1) as string, { text, schema: schema ?? undefined, signal });
      if (answer === undefined) break;
      try {
        await postOnce(this.#link, `questions/${id}/answer`, { answer });
        return true;
      } catch (error) {
        if (!(error instanceof LegateError)) throw error;
        this.#prompts.interject(`The answer was not taken: ${error.message}`);
      }
    }
    return signal.aborted;
  }
}
