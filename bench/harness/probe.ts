// Loaded into each server before its own code. It tells the harness the CPU time so far, of all threads.
process.on("message", () => {
  const { user, system } = process.cpuUsage();
  process.send?.(user + system);
});
// No server outlives the harness, and the channel keeps none alive.
process.on("disconnect", () => process.exit(1));
process.channel?.unref();
