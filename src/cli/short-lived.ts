import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { setFlagsFromString } from "node:v8";

const CONNECTING = "undici:client:beforeConnect";

/**
 * undici's parser is one large function of WebAssembly, which V8 optimises after a reply or two. That is a fifth of a
 * short command's work, and its exit waits for it. With this budget, only a process with real traffic gets there.
 */
export function deferOptimising(): void {
  // Once a flag has changed, Node compiles its own modules without their cache. By now it has loaded most of them.
  subscribe(CONNECTING, function raiseBudget(): void {
    unsubscribe(CONNECTING, raiseBudget);
    setFlagsFromString("--wasm-tiering-budget=1000000000");
  });
}
