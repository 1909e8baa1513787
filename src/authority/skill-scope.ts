import { isNumber } from "./exact-json.ts";
import { literalSegment } from "./scope.ts";

/** Fills a scope's `{field}`s from an input, each as literal text. Returns the field that has no value, if one has none. */
export function fillScope(template: string, input: unknown): { scope: string } | { missing: string } {
  let missing: string | undefined;
  const scope = template.replace(/\{(\w+)\}/g, (_, field: string) => {
    const value =
      typeof input === "object" && input !== null && !Array.isArray(input)
        ? (input as Record<string, unknown>)[field]
        : undefined;
    if ((typeof value === "string" && value !== "") || isNumber(value)) return literalSegment(String(value));
    missing ??= field;
    return "";
  });
  return missing === undefined ? { scope } : { missing };
}
