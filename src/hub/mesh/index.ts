import type { Context } from "../context.ts";
import { CROSSINGS } from "../delegation/crossings.ts";
import { ENDINGS } from "../delegation/end.ts";
import type { Job } from "../jobs.ts";
import { query } from "../store/index.ts";
import { issueReceipts } from "./issue.ts";
import { outboxJob } from "./outbox.ts";
import { offersJob } from "./peer-agents.ts";

export { applyPeers } from "./apply.ts";
export { meshRoutes } from "./routes.ts";

/** Each peer has jobs of its own, so one that is silent holds up no other. A former peer is still sent what it is owed. */
export async function meshJobs(context: Context): Promise<Job[]> {
  const known = await context.store.all(query.selectFrom("peers").select(["id", "issuer"]));
  if (known.length === 0) return [];
  return [
    { topic: CROSSINGS, everyMs: 500, run: () => issueReceipts(context) },
    // The delegation that has ended may be a crossing's.
    { topic: ENDINGS, everyMs: 60_000, run: async () => context.store.announce(CROSSINGS) },
    ...known.map((peer) => outboxJob(context, peer)),
    ...context.config.peers.filter(({ outbound }) => outbound).map((peer) => offersJob(context, peer)),
  ];
}
