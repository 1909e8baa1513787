import { isDeepStrictEqual } from "node:util";
import { invalidParams } from "../../a2a/errors.ts";
import { type Message, textOf } from "../../a2a/model.ts";
import { simplified } from "../../authority/json-schema.ts";
import { isObject } from "../../net/json.ts";
import { askUntilAccepted } from "./ask.ts";
import type { InputOf, Skill } from "./definition.ts";
import { schemaOfFaults, soundPart, withAnswer } from "./mending.ts";
import type { Run } from "./run.ts";
import { describeViolations, type Invalid, jsonSchemaOf, validate } from "./schema.ts";

type Input = InputOf<unknown>;
type Fields = Record<string, unknown>;

/** A request that does not fit its skill's schema. */
interface InvalidInput extends Invalid {
  fields: Fields;
}

/** An unpaired surrogate has no UTF-8 form, so two targets could share one scope. */
function isUnicode(value: unknown): boolean {
  if (typeof value === "string") return !/\p{Surrogate}/u.test(value);
  return typeof value !== "object" || value === null || Object.values(value).every(isUnicode);
}

async function check({ input }: Skill, fields: Fields): Promise<{ input: Input } | InvalidInput> {
  if (!isUnicode(fields)) throw invalidParams({ field: "input", description: "is not valid Unicode" });
  const checked = input ? await validate(input, fields, "input") : { value: fields };
  return "value" in checked ? { input: checked.value as Input } : { fields, ...checked };
}

/** The fields of a message's data, or its text. */
export function inputIn(skill: Skill, message: Message): Promise<{ input: Input } | InvalidInput> {
  const data = message.parts.map((part) => part.data).filter(isObject);
  const fields = Object.fromEntries(data.flatMap((object) => Object.entries(object)));
  return check(skill, skill.input && data.length > 0 ? fields : { text: textOf(message), ...fields });
}

const listed = (lead: string, names: string[]): string[] => (names.length > 0 ? [`${lead}: ${names.join(", ")}.`] : []);

/**
 * Asks for the fields at fault until an answer makes the input fit. An answer is taken whole or rejected whole, so the
 * skill runs with the request's sound fields and the one answer that the record shows as accepted.
 */
export function askUntilValid(
  run: Run,
  skill: Skill,
  { fields, violations, faults }: InvalidInput,
  reject: (reason: string) => never,
): Promise<Input> {
  const whole = jsonSchemaOf(skill.input);
  const { properties, additionalProperties } = whole ? simplified(whole, whole) : ({} as Fields);
  const isUnknown = (key: string): boolean =>
    isObject(properties) && !additionalProperties && !Object.hasOwn(properties, key);
  const sound = Object.fromEntries(Object.entries(soundPart(fields, faults)).filter(([key]) => !isUnknown(key)));
  const misfit = `The request does not fit the skill: ${describeViolations(violations)}`;
  const schema = whole && schemaOfFaults(whole, fields, faults);
  const asksNothing = isObject(schema?.properties) && Object.keys(schema.properties).length === 0;
  if (asksNothing && isObject(properties) && !Object.keys(fields).some(isUnknown))
    reject(`${misfit}. An answer cannot change the fields that were sent, so start a new task`);
  const text = [
    misfit.replace(/\.?$/, "."),
    ...listed(
      "These fields keep the values that were sent",
      Object.keys(
        soundPart(
          sound,
          faults.map((path) => path.slice(0, 1)),
        ),
      ),
    ),
    ...listed("The skill does not take these fields, so they will be left out", Object.keys(fields).filter(isUnknown)),
  ].join("\n");
  const [first = []] = faults;
  const sole = first.length === 1 && faults.every((path) => isDeepStrictEqual(path, first)) ? first[0] : undefined;

  return askUntilAccepted<Input>(run, { text, schema }, async (answer) => {
    if (!isObject(answer) && sole === undefined)
      return { reason: "the answer must be an object, with a value for each field at fault" };
    const given = isObject(answer) ? answer : { [sole as string]: answer };
    const unknown = Object.keys(given).filter(isUnknown);
    if (unknown.length > 0) return { reason: `the skill does not take ${unknown.join(", ")}` };
    const mended = withAnswer(sound, given, faults);
    if (mended.changed.length > 0) {
      const names = mended.changed.map((path) => path.join(".")).join(", ");
      return {
        reason: `an answer cannot change ${names}, which the request already gave. To use another value, cancel this task and start a new one`,
      };
    }
    const checked = await check(skill, mended.fields);
    // Where the schema does not list its fields, only a whole input can take away one that it forbids.
    const accepted = "input" in checked || isObject(properties) ? checked : await check(skill, given);
    if ("input" in accepted) return { value: accepted.input };
    return { reason: describeViolations((checked as InvalidInput).violations) };
  });
}
