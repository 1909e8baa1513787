import { once } from "node:events";

// Loaded into each process before its own code. None outlives the harness.
process.on("disconnect", () => process.exit(1));
// Loading code is most of a start, so it can be done while the process that this one replaces still lives.
if (process.env.CHAOS_PRELOAD) await import(process.env.CHAOS_PRELOAD);
process.send?.("loaded");
await once(process, "message");
process.channel?.unref();
