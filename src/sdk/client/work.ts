import { randomUUID } from "node:crypto";
import { SKILL_KEY } from "../../a2a/extension.ts";
import { type Message, type Part, type SendResult, stateName, textOf } from "../../a2a/model.ts";
import { cutText } from "../../authority/cut-text.ts";
import { writeExact } from "../../authority/exact-json.ts";
import { LegateError } from "../error.ts";

const MAX_WORDING = 16_384;

/** What is asked of an agent: plain text, or any of a skill, its input, text and other parts. */
export type Work =
  | string
  | (Partial<Pick<Message, "messageId" | "contextId" | "parts" | "metadata" | "referenceTaskIds">> & {
      skill?: string;
      input?: object;
      text?: string;
    });

export function messageFor(work: Work): Message {
  const {
    skill,
    input,
    text,
    parts = [],
    metadata,
    messageId = randomUUID(),
    ...rest
  } = typeof work === "string" ? ({ text: work } as Exclude<Work, string>) : work;
  const all: Part[] = [...(text === undefined ? [] : [{ text }]), ...(input ? [{ data: input }] : []), ...parts];
  return {
    ...rest,
    messageId,
    role: "ROLE_USER",
    parts: all.length > 0 ? all : [{ data: {} }],
    metadata: skill === undefined ? metadata : { ...metadata, [SKILL_KEY]: skill },
  };
}

/** A handoff's wording for the record, when the caller gives none. */
export function wordingOf(skill: string, input: object | string): string {
  return cutText(typeof input === "string" ? input : `${skill} ${writeExact(input)}`, MAX_WORDING);
}

/** The data of the last artifact, or its text. Throws unless the work was completed. */
export function outputOf(agent: string, { task, message }: SendResult): unknown {
  if (task && task.status.state !== "TASK_STATE_COMPLETED") {
    const state = stateName(task.status.state);
    const said = textOf(task.status.message);
    throw new LegateError(
      `task_${state.replace("-", "_")}`,
      `the task of ${agent} is ${state}${said ? `: ${said}` : ""}`,
    );
  }
  const source = message ?? task?.artifacts?.at(-1) ?? task?.status.message;
  return source?.parts.findLast((part) => part.data !== undefined)?.data ?? (textOf(source, "") || undefined);
}
