import type { Composer } from "./composition.ts";
import type { Flaw } from "./flaw.ts";
import type { Call } from "./syntax.ts";

const GLOBAL = /^(globalThis|global|window|self)\./;
const EVALUATOR = /^(eval|vm\.(runIn(New|This)?Context|Script|compileFunction))$/;

export function evalInCall({ callee, args }: Call, origin: string, composer: Composer): Flaw | undefined {
  const name = origin.replace(GLOBAL, "");
  if (name !== "Function" && !EVALUATOR.test(name)) return undefined;
  // Every argument of `Function` is source text: the parameters as much as the body.
  const code = name === "Function" ? args : args.slice(0, 1);
  const values = code.flatMap((arg) => composer.compose(arg).values);
  if (values.length === 0) return undefined;
  return {
    rule: "eval",
    severity: "high",
    message: "A run-time value is evaluated as code. Parse it as data, or choose among fixed functions.",
    values,
    sites: [...code, callee],
  };
}
