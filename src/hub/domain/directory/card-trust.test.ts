import { expect, test } from "vitest";
import type { Checked } from "../../../a2a/card/check.ts";
import type { CardRow } from "./card-records.ts";
import { type CardRules, whyRefused } from "./card-trust.ts";
import type { Agent } from "./principal.ts";

test("a workload whose card has an unknown key is told of signingKey", () => {
  const why = (agent: Partial<Agent>, signature: Checked["signature"]): string | undefined =>
    whyRefused({} as CardRules, agent as Agent, { signature: "valid" } as CardRow, {
      signature,
      errors: [],
      warnings: ["the signature is unverified"],
    });
  const workload = { issuer: "cluster", subject: "scanner" };
  expect(why({ workload }, "unverified")).toMatch(/is unverified; .*signingKey/);
  expect(why({ workload, requireSignature: true }, "unverified")).toMatch(/is required.*signingKey/);
  expect(why({ workload }, "none")).not.toMatch("signingKey");
  expect(why({}, "unverified")).not.toMatch("signingKey");
});
