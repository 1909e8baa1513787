import { setTimeout as sleep } from "node:timers/promises";
import {
  type ContentBlock,
  type ContentChunk,
  client,
  methods,
  type PlanEntry,
  type PromptResponse,
  type RequestPermissionOutcome,
  type RequestPermissionRequest,
  type SessionUpdate,
} from "@agentclientprotocol/sdk/unstable";
import type { TaskContext } from "../../agent/context.ts";
import type { ServerCommand } from "../stdio/process.ts";
import { AgentConnection, type Mask } from "./connection.ts";
import { approveOnce, rejection, ToolCalls } from "./permission.ts";
import { Progress } from "./progress.ts";
import { promptOf } from "./prompt.ts";
import type { Tools } from "./relay.ts";
import { mcpServersOf } from "./tools.ts";
import { UsageMeter } from "./usage.ts";

/**
 * @limit Coding agents: An answer has at most {MAX_ANSWER_BYTES} and {MAX_FILES} files; past that, the task fails. After
 * `session/cancel`, an agent has {CANCEL_MS} to end its turn. The room is told of {MAX_NOTES} rejected requests a task.
 */
const MAX_ANSWER_BYTES = 8 * 1024 * 1024;
const MAX_FILES = 100;
const CANCEL_MS = 2_000;
const MAX_NOTES = 100;

export const SKILL = "code";

const UNFINISHED = new Map([
  ["max_tokens", "the agent stopped before it had finished: it reached its model's limit of tokens"],
  ["max_turn_requests", "the agent stopped before it had finished: it reached its limit of requests for one turn"],
  ["cancelled", "the agent cancelled its own turn before it had finished"],
]);

const MARKS: Record<string, string> = { completed: "[x]", in_progress: "[>]" };
const planText = (entries: PlanEntry[]): string =>
  ["Plan:", ...entries.map(({ status, content }) => `${MARKS[status] ?? "[ ]"} ${content}`)].join("\n");

export interface SessionOptions {
  command: ServerCommand & { cwd: string };
  /** The group that decides permission requests. Default: the user who started the work. */
  approvers?: string;
  /** What the agent is asked. */
  parts: TaskContext["message"]["parts"];
  tools: Tools;
  mask: Mask;
}

/** One task as one process, one session and one turn. */
export class Session {
  readonly #task: TaskContext;
  readonly #options: SessionOptions;
  readonly #connection: AgentConnection;
  readonly #progress: Progress;
  readonly #usage: UsageMeter;
  readonly #calls = new ToolCalls();
  /** Resolves when the task has ended, or the connector has a cause to stop the session. */
  readonly #stopped: Promise<undefined>;
  #onStop: (nothing: undefined) => void = () => {};
  #cause: string | undefined;
  #answer = "";
  #answerBytes = 0;
  #files = 0;
  /** Changes between one message and the next. */
  #messageId: unknown;
  #notes = 0;
  #hasOddUsage = false;

  constructor(task: TaskContext, options: SessionOptions) {
    this.#task = task;
    this.#options = options;
    this.#stopped = new Promise((resolve) => {
      this.#onStop = resolve;
    });
    task.signal.addEventListener("abort", () => this.#stop("the task has ended"));
    this.#progress = new Progress((text) => task.progress(text), options.mask);
    this.#usage = new UsageMeter(task, (cause) => this.#stop(cause));
    const app = client({ name: "legate-connect" })
      .onNotification(methods.client.session.update, ({ params }) => this.#update(params.update))
      .onRequest(methods.client.session.requestPermission, async ({ params, signal }) => ({
        outcome: (await Promise.race([this.#permit(params, signal), this.#stopped])) ?? { outcome: "cancelled" },
      }));
    this.#connection = new AgentConnection(options.command, app, options.mask);
  }

  /** Settles once the process is gone and its usage is counted. However the turn ends, the task gets what was said. */
  async run(): Promise<void> {
    const task = this.#task;
    let stopReason: string | undefined;
    try {
      stopReason = await this.#turn();
    } catch (error) {
      if (this.#cause === undefined) throw error;
    } finally {
      await this.#connection.stop("its turn is over");
      this.#progress.close();
      await this.#usage.settled;
      if (this.#answer && !task.signal.aborted) task.artifact(this.#options.mask.text(this.#answer), { name: SKILL });
    }
    if (this.#cause !== undefined) throw new Error(this.#cause);
    if (stopReason === "refusal") task.reject("the agent refused to go on");
    if (stopReason === "end_turn") return;
    const unknown = `the agent stopped for a reason that the protocol does not have: ${stopReason}`;
    throw new Error(UNFINISHED.get(String(stopReason)) ?? this.#options.mask.text(unknown).slice(0, 200));
  }

  async #turn(): Promise<string | undefined> {
    const connection = this.#connection;
    const opened = await Promise.race([this.#open(), this.#stopped]);
    if (!opened || this.#cause !== undefined) return undefined;
    const request = connection.agent.request<PromptResponse>(methods.agent.session.prompt, opened);
    const turn = connection.answer("session/prompt", request, "unlimited").then(({ stopReason, usage }) => {
      if (usage) this.#count("tokens", usage.totalTokens);
      return stopReason;
    });
    await Promise.race([turn, this.#stopped]);
    if (this.#cause === undefined) return turn;
    await connection.agent.notify(methods.agent.session.cancel, { sessionId: opened.sessionId });
    // A cancelled turn still says what it has used.
    return Promise.race([turn, sleep(CANCEL_MS, undefined, { ref: false })]);
  }

  async #open(): Promise<{ sessionId: string; prompt: ContentBlock[] }> {
    const [connection, { command, tools }] = [this.#connection, this.#options];
    const { agentCapabilities: can } = await connection.initialize();
    const prompt = promptOf(this.#options.parts, can?.promptCapabilities ?? {});
    if ("refused" in prompt) return this.#task.reject(prompt.refused);
    const mcpServers = mcpServersOf(tools, can?.mcpCapabilities?.http === true);
    const request = connection.agent.request(methods.agent.session.new, { cwd: command.cwd, mcpServers });
    const { sessionId } = await connection.answer("session/new", request);
    return { sessionId, prompt };
  }

  #stop(cause: string): void {
    this.#cause ??= cause;
    this.#onStop(undefined);
  }

  #update(update: SessionUpdate): void {
    switch (update.sessionUpdate) {
      case "agent_message_chunk":
        this.#say(update);
        break;
      case "plan":
        this.#progress.line("plan", planText(update.entries));
        break;
      case "tool_call":
      case "tool_call_update": {
        const { toolCallId, title } = this.#calls.merge(update);
        const isNew = update.sessionUpdate === "tool_call";
        if (isNew) this.#messageId = Symbol();
        const status = (update.status ?? "pending").replace("_", " ");
        if (isNew || update.status) this.#progress.line(`call ${toolCallId}`, `${title ?? toolCallId}: ${status}`);
        break;
      }
      case "usage_update":
        // The session has spent at least what its context holds. Some agents say no more until the turn is over, and
        // nothing at all of a turn that is cancelled or fails.
        this.#count("tokens", update.used);
        if (update.cost) this.#count(update.cost.currency.toLowerCase(), update.cost.amount);
    }
  }

  #count(unit: string, total: number): void {
    if (this.#usage.total(unit, total) || this.#hasOddUsage) return;
    this.#hasOddUsage = true;
    void this.#note(`The agent reported usage that no budget can count: ${total} ${unit}`);
  }

  #say({ content, messageId }: ContentChunk): void {
    if (this.#task.signal.aborted) return;
    const held = content.type === "resource" ? content.resource : content;
    const text = "text" in held ? held.text : "data" in held || "blob" in held ? undefined : held.uri;
    const bytes = Buffer.from("data" in held ? held.data : "blob" in held ? held.blob : "", "base64");
    this.#answerBytes += Buffer.byteLength(text ?? bytes);
    if (this.#answerBytes > MAX_ANSWER_BYTES || (text === undefined && ++this.#files > MAX_FILES)) {
      this.#stop(`the answer is cut short: it passed ${MAX_ANSWER_BYTES} bytes or ${MAX_FILES} files`);
    } else if (text === undefined) {
      const { mask } = this.#options;
      const masked = Buffer.from(mask.text(bytes.toString("latin1")), "latin1");
      this.#task.artifact(masked, {
        mediaType: mask.text(("mimeType" in held && held.mimeType) || "application/octet-stream"),
      });
    } else {
      const id = content.type === "text" ? (messageId ?? undefined) : Symbol();
      const gap = this.#answer && id !== this.#messageId ? "\n\n" : "";
      this.#messageId = id;
      this.#answer += gap + text;
      this.#progress.words(gap + text);
    }
  }

  async #permit(
    { toolCall, options }: RequestPermissionRequest,
    withdrawn: AbortSignal,
  ): Promise<RequestPermissionOutcome | undefined> {
    const { approvers, mask } = this.#options;
    const call = mask.json(this.#calls.merge(toolCall));
    // What it has reported may have overdrawn the budget.
    await this.#usage.settled;
    if (this.#cause !== undefined || withdrawn.aborted) return undefined;
    try {
      if (this.#calls.overflowed) throw new Error("the session's unfinished tool calls are too large to show");
      return await this.#progress.heldDuring(() => approveOnce(this.#task, approvers, call, options, withdrawn));
    } catch (error) {
      const { code, message } = error as Error & { code?: string };
      if (withdrawn.aborted) return undefined;
      // Its delegation has ended, so the task is about to.
      if (code === "approval_withdrawn") return this.#stopped;
      // The room already has what became of an approval.
      if (!String(code).startsWith("approval_"))
        await this.#note(`Rejected the tool call "${(call.title ?? call.toolCallId).slice(0, 200)}": ${message}`);
      return rejection(options);
    }
  }

  async #note(text: string): Promise<void> {
    if (this.#task.signal.aborted) return;
    const { command, mask } = this.#options;
    const masked = mask.text(text).slice(0, 1_000);
    command.log(masked);
    if (this.#notes++ < MAX_NOTES) await this.#task.note("decided", masked).catch(() => this.#task.progress(masked));
  }
}
