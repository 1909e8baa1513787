import { argumentsIn, mayReach } from "../../src/authority/scope-template.ts";
import type { Schemas } from "../api/client.ts";
import { asRecord } from "../content/shapes.ts";
import type { Operation } from "./reads.ts";

/** The names of a tool's arguments, or undefined if its definition does not list them all. */
export function argumentsOf(operation: Operation | undefined): string[] | undefined {
  const schema = asRecord((operation?.pinned ?? operation?.offered)?.definition.inputSchema);
  const more = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref"];
  return schema.properties && !more.some((key) => schema[key]) ? Object.keys(asRecord(schema.properties)) : undefined;
}

/** Why the hub would refuse the calls of an operation that has these scope templates. */
export function whyUncallable(
  { id, scope }: Schemas["Principal"],
  operation: Operation | undefined,
  templates: string[],
): string | undefined {
  const outside = templates.find((template) => !mayReach(scope, template));
  if (outside)
    return `No agent can call this operation, because ${outside} is outside the scope of ${id}, which is ${scope.join(" ") || "empty"}. Change the template, or edit the resource's scope.`;
  const known = argumentsOf(operation);
  const unknown = known && argumentsIn(templates).find((name) => !known.includes(name));
  if (!unknown) return undefined;
  return `The tool has no argument named ${unknown}, and the hub refuses a call that lacks one. ${known.length > 0 ? `Its arguments are ${known.join(", ")}.` : "It takes no arguments."}`;
}
