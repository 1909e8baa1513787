import { A2AError, invalidParams } from "../../a2a/errors.ts";
import { defaultScope, fillScope, SKILL_KEY } from "../../a2a/extension.ts";
import type { Message } from "../../a2a/model.ts";
import { type Definition, type InputOf, inputModesOf, type Skill } from "./definition.ts";

/** §3.1.1. A part that names no media type is taken. */
export function checkMediaTypes(definition: Definition, { parts }: Message): void {
  const modes = inputModesOf(definition);
  for (const { mediaType } of parts) {
    const type = mediaType?.split(";")[0]?.trim().toLowerCase();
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
