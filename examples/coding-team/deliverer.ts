import { defineAgent } from "legate/agent";
import { z } from "zod";
import type { Delivered } from "./planner.ts";
import type { Runs } from "./runs.ts";

/** Writes to the user's repository. The commit comes from the hub's record, so it is the one that was approved. */
export const deliverer = (runs: Runs): ReturnType<typeof defineAgent> =>
  defineAgent({
    name: "Deliverer",
    skills: {
      deliver: {
        description: "Puts an approved commit on its branch",
        scope: "code:deliver",
        input: z.object({ approval: z.string() }),
        async run({ approval }, task): Promise<Delivered> {
          const entries = (await task.readRoom()).filter(({ data }) => data.approval === approval);
          const asked = entries.find(({ type }) => type === "approval.requested")?.content;
          const isApproved = entries.some(
            ({ type, data }) => type === "approval.settled" && data.status === "approved",
          );
          if (!isApproved || asked?.action !== "diff") return task.reject(`${approval} is not an approved diff`);
          const { branch, commit } = asked.content as Delivered;
          await runs.workspaceOf(branch).deliver(commit);
          return { branch, commit };
        },
      },
    },
  });
