import type { HubConfig } from "../src/hub/index.ts";
import { freePort } from "../tests/support/ports.ts";
import type { Benchmark, Contender } from "./harness/compare.ts";
import { type BenchHub, policiesWith, serveHub } from "./harness/hub.ts";
import { CONNECTIONS, httpLoad } from "./harness/load.ts";
import type { Server, Stage } from "./harness/stage.ts";
import { CEILING, type Work } from "./harness/work.ts";

const ON_ARGUMENTS = `@id("large-refunds") @approval("security")
forbid (principal, action == Action::"billing/refund", resource) when { context.input.amount > 1000000000 };`;

/** No two calls have the same arguments, or the same scope. */
function body({ nth: id }: Work): string {
  const input = { order: `o-${id}`, amount: id, note: `The parcel of order ${id} came back unopened` };
  return JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params: { name: "refund", arguments: input } });
}

function check(reply: string, { nth }: Work): boolean {
  const { id, result } = JSON.parse(reply);
  return id === nth && result.content[0].text === `refunded ${id} for o-${id}`;
}

export function calling(
  label: string,
  servers: Server[],
  url: string,
  token: string,
  connections: number = CONNECTIONS,
): Contender {
  const headers = {
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
    "mcp-protocol-version": "2025-11-25",
    authorization: `Bearer ${token}`,
  };
  return { label, servers, run: httpLoad({ url, headers, body, check, connections }) };
}

export const toolCallsAt = (hub: BenchHub, token: string, connections?: number): Contender =>
  calling("Legate", [hub], `${hub.url}/resources/billing/mcp`, token, connections);

export async function cheapTool(stage: Stage): Promise<string> {
  const port = await freePort();
  await stage.start(new URL("peers/cheap-tool.js", import.meta.url), [String(port)]);
  return `http://127.0.0.1:${port}`;
}

export const billingAt = (tool: string): NonNullable<HubConfig["resources"]>[number] => ({
  id: "billing",
  protocol: "mcp",
  url: `${tool}/mcp`,
  scope: [CEILING],
  auth: { bearer: "the-billing-key-0123456789abcdef" },
  operations: { refund: { scope: "security-scan:{order}" } },
});

async function setUp(stage: Stage, policy: string): Promise<{ ours: Contender; peer: Contender }> {
  const [tool, proxyPort] = [await cheapTool(stage), await freePort()];
  const proxy = await stage.start(new URL("peers/proxy.js", import.meta.url), [String(proxyPort), tool]);
  const resources = [{ id: "repos", scope: [CEILING] }, billingAt(tool)];
  const hub = await serveHub(stage, undefined, { policies: policiesWith(stage, policy), resources });
  const token = await hub.heldToken(["orchestrator", "specialist"]);
  return {
    ours: toolCallsAt(hub, token),
    peer: calling("@fastify/http-proxy", [proxy], `http://127.0.0.1:${proxyPort}/mcp`, token),
  };
}

export const toolCall: Benchmark = {
  name: "tool-call",
  unit: "calls/s",
  target: 0.25,
  aim: 1,
  setUp: (stage) => setUp(stage, ""),
};

export const toolCallPolicy: Benchmark = {
  name: "tool-call-policy",
  unit: "calls/s",
  setUp: (stage) => setUp(stage, ON_ARGUMENTS),
};

/** No run comes near it. */
const LIMIT = "1000000000000000";

async function setUpBudget(stage: Stage): Promise<{ ours: Contender; peer: Contender }> {
  const billing = billingAt(await cheapTool(stage));
  async function contender(label: string, limited: boolean): Promise<Contender> {
    const refund = { ...billing.operations?.refund, charge: limited ? { usd: "{amount}" } : undefined };
    const resources = [
      { id: "repos", scope: [CEILING] },
      { ...billing, operations: { refund } },
    ];
    const budgets = limited ? [{ unit: "usd", limit: LIMIT, per: "month" }] : undefined;
    const database = stage.file(`${limited ? "budget" : "plain"}.db`);
    const hub = await serveHub(stage, undefined, { resources, database }, { users: [], agents: [], budgets });
    const budget = limited ? { usd: LIMIT, calls: LIMIT } : undefined;
    const token = await hub.heldToken(["orchestrator", "specialist"], undefined, CEILING, budget);
    const load = { ...toolCallsAt(hub, token), label };
    if (!limited) return load;
    // A budget that the hub had ignored would cost nothing.
    const probe = await fetch(`${hub.url}/resources/billing/mcp`, {
      method: "POST",
      headers: { "content-type": "application/json", authorization: `Bearer ${token}` },
      body: body({ nth: 2 * Number(LIMIT) } as Work),
    });
    if (!(await probe.text()).includes("budget_exceeded")) throw new Error("the hub let a call pass its budget");
    return load;
  }
  return { ours: await contender("With budgets", true), peer: await contender("With none", false) };
}

export const toolCallBudget: Benchmark = { name: "tool-call-budget", unit: "calls/s", target: 0.9, setUp: setUpBudget };
