import { createRequire } from "node:module";
import { setFlagsFromString } from "node:v8";

/** Every call into Cedar's WebAssembly goes through here, so that no call can end the process or spoil the next. */

export type Cedar = typeof import("@cedar-policy/cedar-wasm/nodejs");

/** Cedar threw, trapped or could not be loaded. A policy that is wrong, or that errors, is not this. */
export class EngineError extends Error {
  override name = "EngineError";
}

/** `prepared` holds, by their ids, what stands for the policy sets that this instance has parsed. */
let instance: { cedar: Cedar; prepared: Map<string, unknown> } | undefined;

function instantiate(): Cedar {
  // V8 inlines a hot call into WebAssembly. If the caller is then deoptimized during a call that returns an object, as
  // all of Cedar's do, the V8 of Node 20 aborts the process.
  setFlagsFromString("--no-turbo-inline-js-wasm-calls");
  // The package makes its one instance as it loads. A `require` holds on to what it has loaded, so none is kept.
  const require = createRequire(import.meta.url);
  const path = require.resolve("@cedar-policy/cedar-wasm/nodejs");
  delete require.cache[path];
  return require(path);
}

/**
 * A throw skips Rust's clean-up, and leaves the instance with less stack and perhaps a lock held. So an instance that
 * has thrown is never used again.
 * @throws EngineError
 */
export function withCedar<T>(use: (cedar: Cedar, prepared: Map<string, unknown>) => T, file?: string): T {
  try {
    instance ??= { cedar: instantiate(), prepared: new Map() };
    return use(instance.cedar, instance.prepared);
  } catch (cause) {
    instance = undefined;
    const message = `the policy engine failed: ${cause instanceof Error ? cause.message : cause}`;
    throw new EngineError(file === undefined ? message : `${file}: ${message}`, { cause });
  }
}

/** Cedar throws on half a surrogate pair, as in a text that was cut inside an emoji. Each becomes U+FFFD. */
export function wellFormed<T>(value: T): T {
  if (typeof value === "string") return value.toWellFormed() as T;
  if (Array.isArray(value)) return value.map(wellFormed) as T;
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(wellFormed)) as T;
}
