import { A2AError, invalidParams } from "../../a2a/errors.ts";
import { defaultScope, fillScope, SKILL_KEY } from "../../a2a/extension.ts";
import { type Message, textOf } from "../../a2a/model.ts";
import { isObject } from "../../net/json.ts";
import { type Definition, type InputOf, inputModesOf, type Skill } from "./definition.ts";
import { validate } from "./schema.ts";

/** A skill with its checked input, and the scope that the two need. */
export interface Job {
  id: string;
  skill: Skill;
  input: InputOf<unknown>;
  scope: string[];
}

/** §3.1.1. A part that names no media type is taken. */
export function checkMediaTypes(definition: Definition, { parts }: Message): void {
  const modes = inputModesOf(definition);
  for (const { mediaType } of parts) {
    const type = mediaType?.split(";")[0]?.trim().toLowerCase();
    if (!type || [type, `${type.split("/")[0]}/*`, "*/*"].some((mode) => modes.includes(mode))) continue;
    throw new A2AError("CONTENT_TYPE_NOT_SUPPORTED", `the agent takes ${modes.join(", ")}, not ${type.slice(0, 100)}`);
  }
}

function choose({ skills, route }: Definition, message: Message): string {
  const ids = Object.keys(skills);
  const id = message.metadata?.[SKILL_KEY] ?? route?.(message) ?? (ids.length === 1 ? ids[0] : undefined);
  if (typeof id === "string" && ids.includes(id)) return id;
  throw invalidParams({
    field: `message.metadata["${SKILL_KEY}"]`,
    description: `must name one of the skills: ${ids.filter((known) => !skills[known]?.hidden).join(", ")}`,
  });
}

async function inputOf(skill: Skill, message: Message): Promise<InputOf<unknown>> {
  const data = message.parts.map((part) => part.data).filter(isObject);
  const fields = Object.fromEntries(data.flatMap((object) => Object.entries(object)));
  const text = textOf(message);
  if (!skill.input) return { text, ...fields };
  const checked = await validate(skill.input, data.length > 0 ? fields : { text }, "input");
  if ("violations" in checked) throw invalidParams(...checked.violations);
  return checked.value as InputOf<unknown>;
}

/** Reads a message as a call of one skill, or throws an `A2AError` that names what is wrong. */
export async function jobFor(definition: Definition, message: Message): Promise<Job> {
  const id = choose(definition, message);
  const skill = definition.skills[id] as Skill;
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
