import { createRequire } from "node:module";
import { createContext, Script } from "node:vm";
import type { ErrorObject, Options, ValidateFunction } from "ajv";
import { LRUCache } from "lru-cache";
import { writeExact } from "../../../authority/exact-json.ts";
import { parseExactJson } from "../../../net/json.ts";
import { forAjv, withExactKeywords } from "./exact-keywords.ts";
import { type Shape, shapeOf } from "./shape.ts";

/** A third party wrote the schema. So nothing is fetched for it, and whatever it says, a check ends soon. */

/**
 * @limit Tool calls: An operation's schema has at most {MAX_SCHEMA_LENGTH} characters, and may take {COMPILE_MS} to
 * compile. Validating one call may take {VALIDATE_MS}.
 */
const MAX_SCHEMA_LENGTH = 256 * 1024;
const COMPILE_MS = 3_000;
const VALIDATE_MS = 500;
/** The time limit costs a thread. A short schema that neither loops nor branches reads each value once, and needs none. */
const CHEAP_LENGTH = 8 * 1024;
const COSTLY =
  /"(\$\w*[rR]ef|pattern\w*|\w*[iI]tems|contains|\w+Of|if|not|propertyNames|dependen\w+)":|"(additional|unevaluated)Properties":\{/;

export interface InputSchema {
  shape: Shape;
  /** Why the arguments do not fit, or undefined if they do. */
  faultIn(input: unknown): string | undefined;
}

// A hub that serves no resource loads neither library.
const require = createRequire(import.meta.url);
const caller = new Script("work()");
let sandbox: object | undefined;

/** Only V8 can stop code that never yields. */
function within<T>(timeout: number, work: () => T): T {
  sandbox ??= createContext();
  return caller.runInContext(Object.assign(sandbox, { work }), { timeout });
}

/** RE2 takes linear time. It lacks lookahead, which zod's patterns use, so those run in V8 under the time limit. */
function regExp(pattern: string): { test(text: string): boolean; toString(): string } {
  const { RE2JS } = require("re2js") as typeof import("re2js");
  try {
    const linear = RE2JS.compile(RE2JS.translateRegExp(pattern));
    return { test: (text) => linear.test(text), toString: () => pattern };
  } catch {
    return new RegExp(pattern, /\\[pP]\{|\\u\{/.test(pattern) ? "u" : "");
  }
}

const OPTIONS: Options = {
  strict: false,
  logger: false,
  meta: false,
  validateSchema: false,
  validateFormats: false,
  inlineRefs: false,
  ownProperties: true,
  code: { optimize: false, regExp: Object.assign(regExp, { code: "regExp" }) },
};

function validatorOf({ $schema, $async: _, ...schema }: Record<string, unknown>, text: string): ValidateFunction {
  // MCP's default is 2020-12, in which a list under `items` means nothing.
  const isOld = typeof $schema === "string" ? /draft-0\d/.test($schema) : text.includes('"items":[');
  const { default: Ajv } = require(isOld ? "ajv" : "ajv/dist/2020.js") as { default: typeof import("ajv").Ajv };
  // An instance for each, so that one schema's $id cannot stand in for another's.
  const ajv = withExactKeywords(new Ajv(OPTIONS).removeKeyword("id"));
  if (text.includes('"pattern')) require("re2js");
  return within(COMPILE_MS, () => ajv.compile(forAjv(schema)));
}

function explained({ instancePath, message, params }: ErrorObject): string {
  const detail = params.additionalProperty ?? params.unevaluatedProperty;
  const place = instancePath.slice(1).replaceAll("/", ".") || "the arguments";
  return `${place} ${message}${detail === undefined ? "" : `: ${JSON.stringify(detail)}`}`.slice(0, 500);
}

function prepare(text: string): InputSchema | { fault: string } {
  if (text.length > MAX_SCHEMA_LENGTH) return { fault: `it is longer than ${MAX_SCHEMA_LENGTH} characters` };
  const parsed = parseExactJson(text);
  if ("fault" in parsed) return { fault: `it ${parsed.fault}` };
  const schema = parsed.value as Record<string, unknown>;
  const isCheap = text.length < CHEAP_LENGTH && !COSTLY.test(text);
  try {
    let validate = validatorOf(schema, text);
    return {
      shape: shapeOf(schema),
      faultIn(given) {
        const input = forAjv(given);
        try {
          if (isCheap ? validate(input) : within(VALIDATE_MS, () => validate(input))) return undefined;
          return explained(validate.errors?.at(-1) as ErrorObject);
        } catch (error) {
          if (error instanceof RangeError) return "the operation's schema refers to itself without end";
          // A matcher that was stopped midway may have been left in any state.
          if (text.includes('"pattern')) validate = validatorOf(schema, text);
          return `the arguments could not be checked against the operation's schema within ${VALIDATE_MS} ms`;
        }
      },
    };
  } catch (error) {
    return { fault: (error as Error).message.slice(0, 300) };
  }
}

type Prepared = ReturnType<typeof prepare>;

const byObject = new WeakMap<object, Prepared>();
const byText = new LRUCache<string, Prepared>({
  max: 4_000,
  maxSize: 16 * 1024 * 1024,
  sizeCalculation: (_, text) => text.length,
  memoMethod: prepare,
});

/** The schema, compiled once; or why it cannot be used. */
export function inputSchema(schema: Record<string, unknown>): Prepared {
  const prepared = byObject.get(schema) ?? byText.memo(writeExact(schema));
  byObject.set(schema, prepared);
  return prepared;
}
