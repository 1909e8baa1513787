import type { AgentExtension } from "../../a2a/card/model.ts";
import { A2AError, invalidParams } from "../../a2a/errors.ts";
import { defaultScope, SKILL_KEY } from "../../a2a/extension.ts";
import type { Message } from "../../a2a/model.ts";
import { essenceOf } from "../../authority/media-type.ts";
import { fillScope } from "../../authority/skill-scope.ts";
import type { TaskContext } from "./context.ts";
import type { Schema } from "./schema.ts";

/** Without a schema: the fields of the message's data, and its text. */
export type InputOf<Input> = unknown extends Input ? { text: string } & Record<string, unknown> : Input;

export interface Skill<Input = unknown> {
  description: string;
  name?: string;
  tags?: string[];
  examples?: string[];
  /** Shown only in the extended card, to callers who have a delegation. */
  hidden?: boolean;
  /** Answer with a direct message, not with a task. For short work. */
  reply?: boolean;
  /**
   * Its gateway tasks outlive this process. After a restart, or at another replica, `run` starts again and gets the
   * recorded results of its questions, approvals, handoffs and steps. Every effect of its own must be in a `task.step`.
   */
  resumable?: boolean;
  /** Checked before the skill runs, and published in the card. A message with only text is `{ text }`. */
  input?: Schema<Input>;
  /**
   * The scope that a caller needs. Text may name fields of the input, as in "repo:{name}:read", and is published, so
   * that callers ask for just that. Default: "<skill id>:{target}", or the skill's id if the input has no target.
   */
  scope?: string | ((input: InputOf<NoInfer<Input>>) => string | string[]);
  /**
   * The scopes that the skill passes on to other agents and to tools, which may name fields as `scope` does. They are
   * published, and a caller who names no scope hands them over too, or is refused at once if it does not hold them all.
   */
  delegates?: string[];
  /** What it returns becomes the task's artifact. The message of what it throws is told to the caller. */
  run(input: InputOf<NoInfer<Input>>, task: TaskContext): unknown;
}

export interface AgentDefinition<Inputs> {
  name: string;
  description?: string;
  /** The agent's own version. Default: "1.0.0". */
  version?: string;
  /** By id. */
  skills: { [Id in keyof Inputs]: Skill<Inputs[Id]> };
  /** Picks the skill for a message that names none. Not needed with only one. */
  route?(message: Message): string | undefined;
  /** The media types of the parts that it takes, such as "image/*". Default: JSON and plain text. */
  inputModes?: string[];
  outputModes?: string[];
  /** A2A extensions that it supports. A required one must be asked for by each caller. */
  extensions?: AgentExtension[];
  /** Whether one owner's repeat of a message, under another delegation, gets the first one's task. Default: true. */
  deduplicate?: boolean;
}

export type Definition = AgentDefinition<Record<string, unknown>>;

export function inputModesOf({ inputModes }: Definition): string[] {
  return inputModes ?? ["application/json", "text/plain"];
}

/** §3.1.1. A part that names no media type is taken. */
export function checkMediaTypes(definition: Definition, { parts }: Message): void {
  const modes = inputModesOf(definition);
  for (const { mediaType } of parts) {
    const type = essenceOf(mediaType ?? "");
    if (!type || [type, `${type.split("/")[0]}/*`, "*/*"].some((mode) => modes.includes(mode))) continue;
    throw new A2AError("CONTENT_TYPE_NOT_SUPPORTED", `the agent takes ${modes.join(", ")}, not ${type.slice(0, 100)}`);
  }
}

/** The skill that a message is for. A token that names one is good for no other. */
export function skillFor({ skills, route }: Definition, message: Message, granted: string | undefined): string {
  const ids = Object.keys(skills);
  const id = message.metadata?.[SKILL_KEY] ?? granted ?? route?.(message) ?? (ids.length === 1 ? ids[0] : undefined);
  if (id !== (granted ?? id))
    throw new A2AError("PERMISSION_DENIED", `the handoff is for the skill ${granted}`, { rule: "wrong_skill" });
  if (typeof id === "string" && ids.includes(id)) return id;
  throw invalidParams({
    field: `message.metadata["${SKILL_KEY}"]`,
    description: `must name one of the skills: ${ids.filter((known) => !skills[known]?.hidden).join(", ")}`,
  });
}

/** The scope that a skill needs for an input. */
export function scopeOf(id: string, skill: Skill, input: InputOf<unknown>): string[] {
  if (typeof skill.scope === "function") {
    try {
      return [skill.scope(input)].flat();
    } catch (error) {
      throw new A2AError("INVALID_PARAMS", (error as Error).message);
    }
  }
  const filled = fillScope(skill.scope ?? defaultScope(id, input), input);
  if ("missing" in filled)
    throw invalidParams({ field: `input.${filled.missing}`, description: "must be text or a number" });
  return filled.scope.split(" ");
}
