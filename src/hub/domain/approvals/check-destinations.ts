import { randomUUID } from "node:crypto";
import { Problem } from "../../platform/problem.ts";
import { requirePrincipal } from "../directory/manage.ts";
import { listPrincipals } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { deliver } from "./channels/index.ts";
import { type Destination, destinationsOf, isPersonal, warningsFor } from "./destinations.ts";

export interface TestResult {
  destination: string;
  channel: Destination["channel"];
  delivered: boolean;
  answer: string;
  warnings: string[];
}

/** At the start, logs each destination that may tell nobody. */
export async function warnOfDestinations({ store, config, log }: Uses<"store" | "config" | "log">): Promise<void> {
  if (config.approvals.notify.length === 0) return;
  const users = await listPrincipals(store, "user");
  for (const destination of destinationsOf(config))
    for (const warning of warningsFor(destination, config, users)) log.warn({ destination: destination.id }, warning);
}

/** Sends a test message once to one destination, or to all. Mail for one person goes to `user`. */
export async function testDestinations(
  services: Uses<"store" | "config" | "keys" | "closing">,
  by: string,
  { destination: only, user = by }: { destination?: string; user?: string },
): Promise<TestResult[]> {
  const { store, config } = services;
  const all = destinationsOf(config);
  // The receiver of `approvals.webhook` may take every post for an approval, so it is tested only by name.
  const chosen = all.filter(({ id, allApprovals }) => (only === undefined ? !allApprovals : id === only));
  if (only !== undefined && chosen.length === 0) {
    const known = all.map(({ id }) => id).join(", ") || "none";
    throw new Problem("not_found", "not_found", `there is no destination ${only}; the config has ${known}`);
  }
  const [{ email }, users] = [await requirePrincipal(store, "user", user), await listPrincipals(store, "user")];

  async function test(destination: Destination): Promise<TestResult> {
    const [id, link] = [randomUUID(), `${config.url}/inbox`];
    const title = `${by} is testing the destination ${destination.id}. Nothing waits for you.`;
    const event = { type: "notification.test", id, by, link };
    const { delivered, answer } =
      isPersonal(destination) && email === undefined
        ? { delivered: false, answer: `${user} has no email; name a user who has one` }
        : await deliver(
            services,
            destination,
            { id: `msg_${id}`, about: id, seq: 0, title, lines: [], link, event },
            email,
          );
    const warnings = warningsFor(destination, config, users);
    return { destination: destination.id, channel: destination.channel, delivered, answer, warnings };
  }
  return Promise.all(chosen.map(test));
}
