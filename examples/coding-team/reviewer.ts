import { log, serve } from "../stage/cues.ts";
import { plan, type Review } from "./plan.ts";
import { listenAsStock } from "./stock-server.ts";

/** A stock agent: it knows nothing of Legate, and is reached through the gateway. */

async function review(data: unknown): Promise<Review> {
  const { failing, edits } = plan.parse(data);
  const objections = [
    ...failing
      .filter((test) => !edits.some(({ fixes }) => fixes.includes(test)))
      .map((test) => `nothing fixes "${test}"`),
    ...edits.filter(({ file }) => file.includes(".test.")).map(({ file }) => `it changes the tests in ${file}`),
  ];
  const verdict = objections.join("; ") || "it covers each failing test, and changes none";
  await log(`(a stock agent behind the gateway) reviews the plan: ${verdict}`);
  return { objections };
}

await serve(() =>
  listenAsStock({ name: "Reviewer", skill: { id: "review", description: "Reviews a plan" }, work: review }),
);
