import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { serve } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { legate, signedIn } from "../support/cli.ts";
import { openConsole } from "../support/console.ts";
import { shop } from "./scene.ts";

const AMOUNT = "9007199254740993.5";
const announced = [];
const webhook = await serve(async (request, response) => {
  announced.push(JSON.parse(await text(request)));
  response.end();
});
const policy = "forbid (principal, action, resource) when { context.budget has eur && context.budget.eur > 9 };";
const hub = await shop({ approvals: { webhook }, policy });

async function asked() {
  const root = await hub.start({ usd: 5 });
  const post = async (path, body) => (await hub.api(root.token, "POST", `delegations/${root.id}/${path}`, body)).body;
  await post("usage", { usage: { tokens: 1200 } });
  return post("step-up", { budget: { usd: AMOUNT }, reason: "A large refund" });
}

test("the webhook, the CLI and the MCP tools show the amount with every digit", async () => {
  const { id, room } = await asked();
  await expect.poll(() => announced.find((one) => one.id === id)).toMatchObject({ budget: { usd: AMOUNT } });
  const env = signedIn(hub.as("user"));
  const [list, show, explained] = await Promise.all([
    legate(["approvals", "list"], { env }),
    legate(["approvals", "show", id], { env }),
    legate(["policy", "explain", "user", "payer", "--budget", "eur=9.5", "--budget", "usd=1"], { env }),
  ]);
  for (const { stdout } of [list, show]) expect(stdout).toContain(`budget: ${AMOUNT} usd more`);
  expect(explained.stdout).toContain("forbidden by policy");
  const read = await fetch(`${hub.url}/mcp`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${await hub.login("user")}`,
      "content-type": "application/json",
      accept: "application/json, text/event-stream",
    },
    body: JSON.stringify({
      jsonrpc: "2.0",
      id: 1,
      method: "tools/call",
      params: { name: "read_room", arguments: { room } },
    }),
  });
  expect(await read.text()).toContain(`"budget":{"usd":"${AMOUNT}"}`);
});

inChromium("a request for more budget", () => {
  test("is decided in the inbox, and the timeline shows the report and the raise", async () => {
    const [{ id, room }, browser] = [await asked(), await launchChromium()];
    const page = await openConsole(browser, hub, "user", `/inbox/approvals/${id}`);
    await page.getByText(`${AMOUNT} usd more`).waitFor();
    await page.getByRole("button", { name: "Approve", exact: true }).click();
    await expect.poll(async () => (await hub.approval(id)).status).toBe("approved");
    await page.goto(`${hub.url}/rooms/${room}`);
    for (const words of ["reported using 1200 tokens", `for ${AMOUNT} usd more`, `usd: 5 → ${AMOUNT}`])
      await page.getByText(words).waitFor();
  });
});
