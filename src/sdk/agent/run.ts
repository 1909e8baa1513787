import { randomUUID } from "node:crypto";
import type { Artifact, Message, TaskState } from "../../a2a/model.ts";
import type { HubLink } from "../hub-link.ts";
import type { Assignment } from "./assignment.ts";
import { contextFor } from "./context.ts";
import type { Job } from "./skill.ts";
import type { TaskLog } from "./task-log.ts";

function artifactOf(skill: string, output: unknown): Artifact | undefined {
  if (output === undefined || output === null) return undefined;
  const part =
    typeof output === "string"
      ? { text: output }
      : { data: JSON.parse(JSON.stringify(output)), mediaType: "application/json" };
  return { artifactId: randomUUID(), name: skill, parts: [part] };
}

/** One task, from the start of its skill to its one outcome. */
export class Run {
  readonly log: TaskLog;
  readonly assignment: Assignment;
  readonly #stop = new AbortController();
  readonly #onEnd: () => void;
  #ending: Promise<void> | undefined;

  constructor(log: TaskLog, assignment: Assignment, onEnd: () => void) {
    this.log = log;
    this.assignment = assignment;
    this.#onEnd = onEnd;
  }

  async start(link: HubLink, { id, skill, input }: Job, message: Message): Promise<void> {
    if (this.#ending) return;
    this.log.setStatus("TASK_STATE_WORKING");
    try {
      const artifact = artifactOf(
        id,
        await skill.run(input, contextFor(link, this.assignment, this.log, message, this.#stop.signal)),
      );
      if (artifact && !this.#ending) this.log.addArtifact({ artifact, lastChunk: true });
      await this.end("TASK_STATE_COMPLETED");
    } catch (error) {
      // A refusal or a cancelled child can bring the news of a revocation before the feed does.
      const status = this.#ending ? undefined : await this.assignment.ending();
      if (status) await this.loseAuthority(status);
      else await this.end("TASK_STATE_FAILED", error instanceof Error ? error.message : String(error));
    }
  }

  loseAuthority(status: string): Promise<void> {
    return this.end("TASK_STATE_CANCELED", `the delegation has ended: it is ${status}`);
  }

  /** The first outcome stands. The hub hears of it before the caller does, so the authority is gone by then. */
  end(state: TaskState, text?: string): Promise<void> {
    this.#ending ??= this.assignment.end(state, text, this.log.fold.view().artifacts).then(() => {
      this.log.setStatus(state, text);
      this.#onEnd();
    });
    this.#stop.abort(new Error(text ?? "the task is over"));
    return this.#ending;
  }
}
