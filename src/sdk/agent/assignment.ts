import { setTimeout as sleep } from "node:timers/promises";
import { abridgeArtifacts, MAX_REPORTED_TEXT } from "../../a2a/abridge.ts";
import { A2AError } from "../../a2a/errors.ts";
import { INTENT_KEY, type Rejection } from "../../a2a/extension.ts";
import { type Artifact, type Message, stateName, type TaskState } from "../../a2a/model.ts";
import { type DelegationClaims, digest } from "../../authority/claims.ts";
import { cutText } from "../../authority/cut-text.ts";
import { type Backoff, backoffMs } from "../../net/backoff.ts";
import { isTransient, LegateError } from "../error.ts";
import type { Access } from "../guard/verifier.ts";
import type { HubLink } from "../hub-link.ts";
import { untilAnswered, untilSettled } from "../polling.ts";
import type { Leases } from "./leases.ts";

/**
 * @limit Library and CLI: In an agent's reports to the room, longer text than the hub takes is cut with a notice, and
 * artifacts past {MAX_REPORTED_BYTES} are only previewed. The caller gets all of both. When {MAX_WAITING_REPORTS}
 * reports are waiting, further progress reaches only the caller.
 */
const MAX_REPORTED_BYTES = 512 * 1024;
const MAX_WAITING_REPORTS = 100;
const NOT_TAKEN = "The hub refused the report of this result, so only the caller has it.";
/** How often an outcome is sent again once the agent has closed. Until then there is no limit. */
const END_RETRIES = 25;
const END_BACKOFF: Backoff = { firstMs: 500, maxMs: 30_000 };

/** A delegation's `budget`, as the API gives it. */
export type Limits = Record<string, { limit: unknown }>;

interface OpenQuestion {
  settled(signal: AbortSignal): Promise<{ status: string; answer: unknown }>;
  /** Reports an answer that came as an A2A message. Throws if another came first, or it is not the sender's to give. */
  received(answer: unknown): Promise<unknown>;
  withdraw(): Promise<unknown>;
}

/** A task's side of its delegation: the authority that it holds, and what it tells the room. */
export class Assignment {
  readonly access: Access;
  /** The token that the task came with. */
  readonly handoffToken: string;
  /** The token with which the task hands work on, and gets tokens for resources. */
  readonly heldToken: () => Promise<string>;
  /** The task came through the gateway, which keeps the record itself. */
  readonly relayed: boolean;
  /** The user's original request. */
  intent = "";
  /** What a direct task began with, before any approval raised it. */
  firstLimits: Limits = {};
  readonly #link: HubLink;
  readonly #leases: Leases;
  readonly #task: string;
  /** The hub's id of each question, by the id of the message that asked it. */
  readonly #questions = new Map<string, string>();
  #reports: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  constructor(
    link: HubLink,
    leases: Leases,
    access: Access,
    { token, claims }: { token: string; claims: DelegationClaims },
    task: string,
  ) {
    this.access = access;
    this.handoffToken = token;
    this.relayed = claims.relayed === true;
    const redeemed = link.renewing(() => link.exchange(token));
    this.heldToken = async () => (access.kind === "held" ? token : redeemed.get());
    this.#link = link;
    this.#leases = leases;
    this.#task = task;
  }

  /** Claims the delegation's one task at the hub, and redeems the handoff token before it can expire. */
  async begin(skill: string, message: Message): Promise<void> {
    try {
      await this.heldToken();
      const started = this.relayed
        ? undefined
        : await this.#report<{ rootIntent: string; budget?: Limits }>({
            event: "started",
            skill,
            lease: this.#leases.seconds,
          });
      this.firstLimits = started?.budget ?? {};
      this.intent = started?.rootIntent ?? String(message.metadata?.[INTENT_KEY]);
    } catch (error) {
      if (!(error instanceof LegateError)) throw error;
      throw new A2AError(isTransient(error) ? "UNAVAILABLE" : "PERMISSION_DENIED", error.message, { rule: error.code });
    }
    if (digest(this.intent) !== this.access.intentDigest)
      throw new A2AError("PERMISSION_DENIED", "the intent does not match the digest in the token");
    if (!this.relayed) this.#leases.hold(this.access.delegation);
  }

  /** In order, and without holding up the skill. Progress that the hub cannot keep up with reaches the caller only. */
  progress(text: string): void {
    if (this.relayed || this.#waiting >= MAX_WAITING_REPORTS) return;
    this.#waiting++;
    const report = { event: "progress", text: cutText(text, MAX_REPORTED_TEXT) };
    this.#reports = this.#reports.then(() => this.#report(report).catch(() => {})).finally(() => this.#waiting--);
  }

  /** Puts a direct call's question to the room, waiting for a hub that is away. */
  async ask(
    messageId: string,
    { rejected, ...asked }: { text: string; schema?: object; to?: string; rejected?: Rejection },
    signal: AbortSignal,
  ): Promise<OpenQuestion> {
    const link = this.#link;
    const question = rejected && this.#questions.get(rejected.question);
    const body = {
      ...asked,
      text: cutText(asked.text, MAX_REPORTED_TEXT) || "?",
      rejected: question && { question, reason: cutText(rejected.reason, MAX_REPORTED_TEXT) },
    };
    const path = `delegations/${this.access.delegation}/questions`;
    const { id } = await untilAnswered(link.repeatable<{ id: string }>(path, body), signal, isTransient);
    this.#questions.set(messageId, id);
    return {
      settled: (signal) => untilSettled(link, `questions/${id}`, "open", signal),
      withdraw: () => link.api("POST", `questions/${id}/withdraw`).catch(() => {}),
      received: (answer) =>
        link.api("POST", `questions/${id}/received`, { answer }).catch((error: LegateError) => {
          throw new A2AError(isTransient(error) ? "UNAVAILABLE" : "UNSUPPORTED_OPERATION", error.message, {
            rule: error.code,
          });
        }),
    };
  }

  /** How the delegation has ended, if the hub says that it has. */
  async ending(): Promise<string | undefined> {
    const known = await this.#link
      .api<{ status: string }>("GET", `delegations/${this.access.delegation}`)
      .catch(() => undefined);
    return known?.status === "active" ? undefined : known?.status;
  }

  /** Reports the outcome, which closes the delegation. If the hub is away, this resolves and goes on trying. */
  async end(state: TaskState, text: string | undefined, artifacts: Artifact[] = []): Promise<void> {
    if (this.relayed) return;
    const fits = Buffer.byteLength(JSON.stringify(artifacts)) <= MAX_REPORTED_BYTES;
    const reported = fits ? { artifacts } : abridgeArtifacts(artifacts, MAX_REPORTED_BYTES);
    const report = {
      event: "ended",
      state: stateName(state),
      text: text && cutText(text, MAX_REPORTED_TEXT),
      ...reported,
    };
    const attempt = (): Promise<boolean> =>
      this.#report(report)
        // What a skill returned must not keep its delegation open.
        .catch((error: LegateError) => {
          if (error.status !== 400 && error.status !== 413) throw error;
          return this.#report({ event: report.event, state: report.state, text: NOT_TAKEN });
        })
        .then(
          () => true,
          (error) => !isTransient(error),
        );
    await this.#reports;
    // The lease is kept until the hub has the outcome, which it would otherwise record as unknown.
    const release = (): void => this.#leases.release(this.access.delegation);
    if (await attempt()) return release();
    void (async () => {
      for (let retry = 0; retry < END_RETRIES || this.#leases.holds(this.access.delegation); retry++) {
        await sleep(backoffMs(END_BACKOFF, retry), undefined, { ref: false });
        if (await attempt()) return;
      }
    })().finally(release);
  }

  #report<T>(report: object): Promise<T> {
    return this.#link.api("POST", `delegations/${this.access.delegation}/reports`, { ...report, task: this.#task });
  }
}
