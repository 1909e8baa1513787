import { expect, test } from "vitest";
import { reportProblem } from "../../src/hub/domain/directory/cards.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { cardWith, publisher } from "./publisher.ts";

test("a reported problem is journaled once, and shows in health until the agent's settings change", async () => {
  const hub = await testHub();
  const admin = await hub.login("lead");
  const health = async () => (await hub.api(admin, "GET", "agents/odd")).body.health;
  await hub.api(admin, "POST", "agents", { id: "odd", card: cardWith() });
  expect((await health()).status).toBe("healthy");
  const store = closeAfter(await openStore(hub.database));
  for (const together of ["aa", ..."bcdefg"])
    await Promise.all([...together].map((problem) => reportProblem({ store }, "odd", problem)));
  expect(await health()).toMatchObject({ status: "degraded", problems: [..."abcde"] });
  expect((await hub.entries()).filter(({ type }) => type === "agent.problem")).toHaveLength(5);
  await hub.api(admin, "PATCH", "agents/odd", { pin: { version: "0.3" } });
  expect((await health()).status).toBe("healthy");
});

test("a card check shows an agent as down only if the status is a proxy's", async () => {
  let status = 500;
  const site = await publisher(new Proxy({}, { get: () => (_, response) => response.writeHead(status).end() }));
  const hub = await testHub({ agents: [{ id: "away", url: site.url }] });
  const admin = await hub.login("lead");
  const seen = [];
  for (status of [503, 500, 502, 522])
    seen.push((await hub.api(admin, "POST", "agents/away/refresh")).body.health.down);
  expect(seen).toEqual([true, undefined, true, true]);
});
