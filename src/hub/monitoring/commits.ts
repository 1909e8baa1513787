import type { Logger } from "pino";
import type { Commit } from "../store/index.ts";
import { logEntry } from "./log.ts";
import type { Metrics } from "./metrics.ts";

/** Counts and logs what each batch has committed. A member may run twice, or be rolled back, so it does neither itself. */
export function watchCommits(metrics: Metrics, log: Logger): (commit: Commit) => void {
  let failed = 0;
  return (commit) => {
    metrics.count(commit);
    if (!commit.facts) return void failed++;
    if (failed > 0) log.info({ failedBatches: failed }, "the database takes writes again");
    failed = 0;
    for (const fact of commit.facts) logEntry(log, fact);
  };
}
