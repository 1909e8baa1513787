import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { shop } from "../budgets/scene.ts";
import { serve } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";

const announced = [];
const webhook = await serve(async (request, response) => {
  announced.push(JSON.parse(await text(request)));
  response.end();
});
const hub = await shop({ approvals: { webhook } });

async function asked() {
  const root = await hub.start({ usd: 5 });
  const action = { action: "acp.tool-call", content: { title: "Run <b>make</b>", rawInput: { command: "make all" } } };
  return (await hub.api(root.token, "POST", `delegations/${root.id}/approvals`, action)).body;
}

test("the webhook names the user who must decide an action with no group, and not its content", async () => {
  const { id } = await asked();
  await expect
    .poll(() => announced.find((one) => one.id === id))
    .toMatchObject({ kind: "action", target: "user", gates: [] });
  expect(JSON.stringify(announced)).not.toContain("make");
});

inChromium("an action with no group", () => {
  test("is decided in its user's inbox", async () => {
    const [{ id, room }, browser] = [await asked(), await launchChromium()];
    const page = await openConsole(browser, hub, "user", `/inbox/approvals/${id}`);
    for (const words of ["The approval of user", "Run <b>make</b>", "make all"])
      await page.getByText(words).first().waitFor();
    await page.getByRole("button", { name: "Approve", exact: true }).click();
    await expect.poll(async () => (await hub.approval(id)).status).toBe("approved");
    await page.goto(`${hub.url}/rooms/${room}`);
    await page.getByText(/needs the approval of\s*user/).waitFor();
  });
});
