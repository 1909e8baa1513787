import { importJWK, type JWK, jwtVerify } from "jose";
import { createGuard } from "../src/sdk/guard/index.ts";
import type { Benchmark } from "./harness/compare.ts";
import { SCOPE, serveHub } from "./harness/hub.ts";
import { serialLoad } from "./harness/serial.ts";

export const guard: Benchmark = {
  name: "guard",
  unit: "checks/s",
  target: 15,
  async setUp(stage) {
    const hub = await serveHub(stage);
    const resource = createGuard(hub.as("repos"));
    stage.defer(() => resource.close());
    const token = await hub.heldToken(["orchestrator", "specialist"], "repos");
    const request = { authorization: `Bearer ${token}`, method: "GET", path: "/repos/acme/backend/pulls/123/files" };

    // A key that is imported once is the fastest way to use jose.
    const { keys } = (await (await fetch(`${hub.url}/.well-known/jwks.json`)).json()) as { keys: [JWK] };
    const key = await importJWK(keys[0], "ES256");
    const expected = { issuer: hub.url, audience: "repos" };

    return {
      ours: {
        label: "guard.check, a token seen before",
        servers: [],
        run: serialLoad(async () => (await resource.check(request, SCOPE)).access?.chain[2] === "specialist"),
      },
      peer: {
        label: "jose jwtVerify",
        servers: [],
        run: serialLoad(async () => (await jwtVerify(token, key, expected)).payload.scope === SCOPE),
      },
    };
  },
};
