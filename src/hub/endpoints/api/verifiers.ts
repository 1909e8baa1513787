import { z } from "zod";
import { REPORTS_A_REQUEST } from "../../../authority/access-report.ts";
import { enforce } from "../../domain/access/authorize.ts";
import { accessGroup, accessReport, reportAccess, reportGroup } from "../../domain/delegation/access-reports.ts";
import { findDelegation } from "../../domain/delegation/delegations.ts";
import { revocationFeed } from "../../domain/delegation/revocation-feed.ts";
import type { Uses } from "../../domain/services.ts";
import { type Api, streamTo } from "./route.ts";

/** For those who check tokens themselves: what they must hear, and what they tell. */
export function verifierRoutes(api: Api, context: Uses<"store" | "config" | "keys" | "log" | "closing">): void {
  const tags = ["verifiers"];

  api.get(
    "/revocations",
    { schema: { tags, summary: "Follow the delegations that end, as server-sent events" } },
    ({ caller }, reply) => {
      enforce(caller, "hub.followRevocations");
      return streamTo(context, reply, async function* (signal) {
        for await (const message of revocationFeed(context, caller.principal, signal))
          yield { data: JSON.stringify(message) };
      });
    },
  );

  const body = z.strictObject({
    accesses: z.array(accessReport).max(REPORTS_A_REQUEST),
    groups: z.array(accessGroup).max(REPORTS_A_REQUEST).optional(),
  });
  api.post(
    "/accesses",
    { schema: { tags, summary: "As a resource, report accesses and refusals", body } },
    async ({ caller, body }, reply) => {
      enforce(caller, "hub.reportAccess");
      const { accesses, groups = [] } = body;
      await context.store.write(
        async (batch) => {
          for (const access of accesses) await reportAccess(batch, caller.principal.id, access);
          for (const group of groups) await reportGroup(batch, caller.principal.id, group);
        },
        (rows) => Promise.all([...accesses, ...groups].map(({ delegation }) => findDelegation(rows, delegation))),
      );
      return reply.code(204).send();
    },
  );
}
