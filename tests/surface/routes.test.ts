import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, test } from "vitest";
import { z } from "zod";
import { testHub } from "../support/hub.ts";

// After a change that is meant: npm test -- tests/surface --update

test("docs/openapi.json, from which the console's types are made, is the document that the hub serves", async () => {
  z.object({ salary: z.number() }).meta({ id: "OfTheEmbeddingProgram" });
  const hub = await testHub();
  const { body } = await hub.api(undefined, "GET", "openapi.json");
  expect(body.servers).toEqual([{ url: hub.url }]);
  const neutral = JSON.stringify({ ...body, servers: [{ url: "/" }] }, undefined, 2);
  await expect(`${neutral}\n`).toMatchFileSnapshot("../../docs/openapi.json");
});

test("routes.txt lists every route that the OpenAPI document does not", async () => {
  const routes = [];
  const collect = ({ fastify }) => fastify.addHook("onRoute", (route) => void routes.push(route));
  subscribe("fastify.initialization", collect);
  const hub = await testHub().finally(() => unsubscribe("fastify.initialization", collect));
  const { paths } = (await hub.api(undefined, "GET", "openapi.json")).body;
  const others = routes.flatMap(({ method, url }) =>
    [method]
      .flat()
      .filter((verb) => verb !== "HEAD" && !paths[url.replace(/:(\w+)/g, "{$1}")]?.[verb.toLowerCase()])
      .map((verb) => `${url} ${verb}\n`),
  );
  await expect(others.sort().join("")).toMatchFileSnapshot("routes.txt");
});
