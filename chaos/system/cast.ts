import type { HubConfig } from "../../src/hub/index.ts";

export const AGENTS = ["stock", "library", "connected"] as const;

export type AgentName = (typeof AGENTS)[number];

/** Within every ceiling, so that only policy refuses it. */
export const FORBIDDEN_SCOPE = "work:secrets";

/** `gated` is the stock agent again, behind an approval. */
export const POLICY = `@id("gate") @approval("approvers")
forbid (principal, action == Action::"delegate", resource == Agent::"gated");
@id("large") @approval("approvers")
forbid (principal, action == Action::"ledger/pay", resource) when { context.input.amount > 500 };
@id("secrets")
forbid (principal, action, resource) when { context.scope.contains("${FORBIDDEN_SCOPE}") };`;

export function castOf(
  secretOf: (id: string) => string,
  urls: { stock: string; library: string; ledger: string },
): Pick<HubConfig, "users" | "agents" | "resources"> {
  const scope = ["work:*"];
  return {
    users: [
      { id: "user", apiKey: secretOf("user"), scope },
      { id: "lead", apiKey: secretOf("lead"), groups: ["admin", "approvers", "security"] },
    ],
    agents: [
      { id: "stock", url: urls.stock, scope },
      { id: "gated", url: urls.stock, scope },
      { id: "library", url: urls.library, secret: secretOf("library"), scope, delegatesTo: ["connected"] },
      { id: "connected", connect: true, secret: secretOf("connected"), scope },
    ],
    resources: [
      { id: "files", secret: secretOf("files"), scope },
      {
        id: "ledger",
        protocol: "http",
        url: urls.ledger,
        scope,
        auth: { bearer: secretOf("ledger") },
        operations: {
          pay: { route: "POST /payments", scope: "work:{op}:{name}" },
          buy: { route: "POST /purchases", scope: "work:{op}:{name}", charge: { usd: "{amount}" } },
        },
      },
    ],
  };
}
