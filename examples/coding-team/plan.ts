import { z } from "zod";

/** What the agents hand to one another. */

export const plan = z.object({
  failing: z.array(z.string()),
  edits: z.array(
    z.object({
      file: z.string().regex(/^\w[\w.-]*$/, "must be a file at the top of the repository"),
      before: z.string().min(1),
      after: z.string(),
      why: z.string(),
      fixes: z.array(z.string()),
    }),
  ),
});

export type Plan = z.output<typeof plan>;

export interface TestReport {
  passing: string[];
  failing: string[];
}

export interface Review {
  objections: string[];
}
