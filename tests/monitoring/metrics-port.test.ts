import { expect, test } from "vitest";
import { testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

test("metrics.listen takes /metrics to a port that serves nothing else, for as long as the hub runs", async () => {
  const metrics = { listen: `127.0.0.1:${await freePort()}` };
  const hub = await testHub({ metrics });
  const get = (path) => fetch(`http://${metrics.listen}${path}`);
  expect(await (await get("/metrics")).text()).toContain("database_up 1");
  expect((await get("/.well-known/jwks.json")).status).toBe(404);
  expect((await fetch(`${hub.url}/metrics`)).status).toBe(404);
  await expect(testHub({ metrics })).rejects.toMatchObject({ code: "EADDRINUSE" });
  await hub.close();
  await expect(get("/metrics")).rejects.toThrow();
});
