import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "legate/client";
import { apiAs } from "../stage/api.ts";
import { endingOf } from "../stage/ending.ts";
import { isScripted, prompter } from "../stage/people.ts";
import { perform } from "../stage/perform.ts";
import { readRecord, showRecord } from "../stage/record.ts";

const POLL_MS = 200;
const SCOPE = ["support:refunds", "billing:refund:A-1001", "billing:refund:A-1002", "billing:refund:A-1003"];
const BUDGET = { usd: 1000 };
const REFUNDS = [
  { order: "A-1001", amount: 40 },
  { order: "A-1002", amount: 900 },
  { order: "A-1003", amount: 75 },
  { order: "B-2001", amount: 15 },
];

const POLICY = `@id("large-refunds") @approval("finance")
forbid (principal, action == Action::"billing/refund", resource)
when { context.input.amount > 500 };`;

type Approval = { id: string; chain: string[]; request: { operation: string; input: object } };

await perform(async (stage, terminal, options) => {
  const scripted = isScripted(options);
  const [user, approver] = [stage.login("user"), stage.login("approver")];
  const [support, billing] = [await stage.server("support"), await stage.server("billing")];
  const key = randomBytes(24).toString("base64url");
  const scope = ["support:*", "billing:*"];
  await Promise.all([
    stage.load(new URL("billing.js", import.meta.url), billing, key),
    stage.load(new URL("support.js", import.meta.url), support),
    stage.open(
      {
        log: "error",
        users: [
          { id: user.id, apiKey: user.secret, scope, groups: ["admin"] },
          { id: approver.id, apiKey: approver.secret, groups: ["finance"] },
        ],
        agents: [{ id: support.id, url: support.url, secret: support.secret, scope }],
        resources: [
          {
            id: billing.id,
            protocol: "mcp",
            url: `${billing.url}/mcp`,
            scope,
            auth: { bearer: key },
            operations: { refund: { scope: "billing:refund:{order}", charge: { usd: "{amount}" } } },
          },
        ],
      },
      POLICY,
    ),
  ]);

  terminal.line(["bold", "A support agent makes refunds through an MCP server that knows nothing of Legate"]);
  for (const [who, where] of Object.entries({ hub: stage.hub, support: support.url, billing: billing.url }))
    terminal.line(["dim", `  ${who.padEnd(10)}${where}`]);
  terminal.heading("The policy");
  for (const line of POLICY.split("\n")) terminal.line(`  ${line}`);
  terminal.line();

  let step = 0;
  const tell = (who: string, text: string): void => terminal.step(++step, who, text);
  const [payouts, approved]: [string[], object[]] = [[], []];
  stage.onHappening = ({ text }, from) => {
    if (from === billing.id) payouts.push(text);
    tell(from, text);
  };

  async function attend(signal: AbortSignal): Promise<void> {
    const api = apiAs(approver);
    const { agrees, how } = prompter(terminal, scripted, signal);
    for (; !signal.aborted; await sleep(POLL_MS))
      for (const { id, chain, request } of (await api<{ items: Approval[] }>("approvals?status=pending")).items) {
        tell("hub", "holds the call for approval by finance");
        terminal.detail(["dim", `${chain.join(" -> ")}: ${request.operation} ${JSON.stringify(request.input)}`]);
        const approves = await agrees(`As ${approver.id}, do you approve this one call?`);
        tell(approver.id, `${approves ? "approves" : "denies"} it${how}`);
        if (approves) approved.push(request.input);
        await api(`approvals/${id}/decision`, { decision: approves ? "approve" : "deny" });
      }
  }

  tell(user.id, `hands support the refunds, with the scope ${SCOPE.join(" ")} and a budget of ${BUDGET.usd} usd`);
  const handoff = await createClient(user).handoff(support.id, {
    via: "gateway",
    scope: SCOPE,
    budget: BUDGET,
    intent: "Settle this week's complaints",
  });
  const over = new AbortController();
  const [outcome] = await Promise.all([
    handoff.send({ input: { refunds: REFUNDS } }).finally(() => over.abort()),
    attend(over.signal),
  ]);
  const { state, ending } = endingOf(outcome);
  if (state !== "completed") throw new Error(ending);

  const room = handoff.room as string;
  showRecord(terminal, await readRecord(user, room));
  terminal.heading(ending);
  terminal.result({
    state,
    payouts,
    approved,
    ...(outcome.task?.artifacts?.[0]?.parts[0]?.data as object),
    answered_by: "script",
  });
  return {
    user,
    room,
    commands: [
      `legate delegations show ${handoff.id}`,
      "legate resources show billing",
      "legate approvals list --status all",
    ],
  };
});
