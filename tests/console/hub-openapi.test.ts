import { expect, test } from "vitest";
import { testHub } from "../support/hub.ts";

// After a change to the API: npx vitest run tests/console/hub-openapi.test.ts --update
test("docs/openapi.json, from which the console's types are made, is the document that the hub serves", async () => {
  const hub = await testHub();
  const { body } = await hub.api(undefined, "GET", "openapi.json");
  expect(body.servers).toEqual([{ url: hub.url }]);
  const neutral = JSON.stringify({ ...body, servers: [{ url: "/" }] }, undefined, 2);
  await expect(`${neutral}\n`).toMatchFileSnapshot("../../docs/openapi.json");
});
