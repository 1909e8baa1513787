import { defineAgent, LegateError } from "legate/agent";
import { z } from "zod";
import { log, serve } from "../stage/cues.ts";

const support = defineAgent({
  name: "Support",
  skills: {
    refund: {
      description: "Makes refunds",
      scope: "support:refunds",
      input: z.object({ refunds: z.array(z.object({ order: z.string(), amount: z.number() })) }),
      async run({ refunds }, task) {
        const billing = task.resource("billing");
        await log(
          `lists the tools, and is shown only: ${(await billing.listTools()).map(({ name }) => name).join(", ")}`,
        );
        const outcomes: Record<string, string> = {};
        for (const { order, amount } of refunds) {
          await log(`calls refund for ${order}, with the amount ${amount}`);
          try {
            const { content } = await billing.callTool("refund", { order, amount });
            outcomes[order] = content[0]?.text ?? "";
          } catch (error) {
            if (!(error instanceof LegateError)) throw error;
            await log(`is refused: ${error.message}`);
            const { code, left, limit, unit } = error;
            outcomes[order] = code === "budget_exceeded" ? `${code}: ${left} of ${limit} ${unit} left` : code;
          }
        }
        return { outcomes };
      },
    },
  },
});

await serve(() => support.listen());
