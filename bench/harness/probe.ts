import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

// Loaded into each server before its own code. It tells the harness the CPU time so far, of all threads, or the memory.
process.on("message", async (asked) => {
  if (asked === "cpu") {
    const { user, system } = process.cpuUsage();
    return process.send?.(user + system);
  }
  setFlagsFromString("--expose-gc");
  // Finalizers and freed pages follow a collection.
  for (let round = 0; round < 3; round++) await sleep(100, runInNewContext("gc")());
  return process.send?.(process.memoryUsage());
});
// No server outlives the harness, and the channel keeps none alive.
process.on("disconnect", () => process.exit(1));
process.channel?.unref();
