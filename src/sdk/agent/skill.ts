import { A2AError, invalidParams } from "../../a2a/errors.ts";
import { defaultScope, fillScope, SKILL_KEY } from "../../a2a/extension.ts";
import { type Message, textOf } from "../../a2a/model.ts";
import { isObject } from "../../net/json.ts";
import type { TaskContext } from "./context.ts";

/** A Standard Schema, as zod, Valibot and ArkType make. */
export interface Schema<Output> {
  readonly "~standard": {
    readonly types?: { readonly output: Output };
    readonly validate: (value: unknown) => Validated | Promise<Validated>;
    readonly jsonSchema?: { readonly input: (options: { target: "draft-2020-12" }) => Record<string, unknown> };
  };
}

interface Validated {
  readonly value?: unknown;
  readonly issues?: readonly {
    readonly message: string;
    readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[];
  }[];
}

/** Without a schema: the fields of the message's data, and its text. */
type InputOf<Input> = unknown extends Input ? { text: string } & Record<string, unknown> : Input;

export interface Skill<Input = unknown> {
  description: string;
  name?: string;
  tags?: string[];
  examples?: string[];
  /** Checked before the skill runs, and published in the card. A message with only text is `{ text }`. */
  input?: Schema<Input>;
  /**
   * The scope that a caller needs. Text may name fields of the input, as in "repo:{name}:read", and is published, so
   * that callers ask for just that. Default: "<skill id>:{target}", or the skill's id if the input has no target.
   */
  scope?: string | ((input: InputOf<NoInfer<Input>>) => string | string[]);
  /** What it returns becomes the task's artifact. The message of what it throws is told to the caller. */
  run(input: InputOf<NoInfer<Input>>, task: TaskContext): unknown;
}

export type Skills = Record<string, Skill>;

/** A skill with its checked input, and the scope that the two need. */
export interface Job {
  id: string;
  skill: Skill;
  input: InputOf<unknown>;
  scope: string[];
}

function choose(skills: Skills, named: unknown): string {
  const ids = Object.keys(skills);
  const id = named ?? (ids.length === 1 ? ids[0] : undefined);
  if (typeof id === "string" && ids.includes(id)) return id;
  throw invalidParams({
    field: `message.metadata["${SKILL_KEY}"]`,
    description: `must name one of the skills: ${ids.join(", ")}`,
  });
}

async function inputOf(skill: Skill, message: Message): Promise<InputOf<unknown>> {
  const data = message.parts.map((part) => part.data).filter(isObject);
  const fields = Object.fromEntries(data.flatMap((object) => Object.entries(object)));
  const text = textOf(message);
  if (!skill.input) return { text, ...fields };
  const { value, issues } = await skill.input["~standard"].validate(data.length > 0 ? fields : { text });
  if (!issues) return value as InputOf<unknown>;
  const violations = issues.slice(0, 10).map(({ path = [], message: description }) => ({
    field: ["input", ...path.map((step) => String(typeof step === "object" ? step.key : step))].join("."),
    description,
  }));
  throw invalidParams(...violations);
}

/** Reads a message as a call of one skill, or throws an `A2AError` that names what is wrong. */
export async function jobFor(skills: Skills, message: Message): Promise<Job> {
  const id = choose(skills, message.metadata?.[SKILL_KEY]);
  const skill = skills[id] as Skill;
  const input = await inputOf(skill, message);
  if (typeof skill.scope === "function") {
    try {
      return { id, skill, input, scope: [skill.scope(input)].flat() };
    } catch (error) {
      throw new A2AError("INVALID_PARAMS", (error as Error).message);
    }
  }
  const filled = fillScope(skill.scope ?? defaultScope(id, input), input);
  if ("missing" in filled)
    throw invalidParams({ field: `input.${filled.missing}`, description: "must be text or a number" });
  return { id, skill, input, scope: filled.scope.split(" ") };
}
