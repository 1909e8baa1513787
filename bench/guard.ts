import { importJWK, type JWK, jwtVerify } from "jose";
import { createGuard } from "../src/sdk/guard/index.ts";
import type { Benchmark, Contender } from "./harness/compare.ts";
import { type BenchHub, SCOPE, serveHub } from "./harness/hub.ts";
import { serialLoad } from "./harness/serial.ts";
import type { Stage } from "./harness/stage.ts";
import { stockOf } from "./token-stock.ts";

const CHAIN = ["orchestrator", "specialist"];

/** Says whether a guard lets an `Authorization` header in. */
function guardAt(stage: Stage, hub: BenchHub): (authorization: string | undefined) => Promise<boolean> {
  const resource = createGuard(hub.as("repos"));
  stage.defer(() => resource.close());
  return async (authorization) => {
    const request = { authorization, method: "GET", path: "/repos/acme/backend/pulls/123/files" };
    return (await resource.check(request, SCOPE)).access?.chain[2] === "specialist";
  };
}

async function peer(hub: BenchHub, token: () => string): Promise<Contender> {
  // A key that is imported once is the fastest way to use jose.
  const { keys } = (await (await fetch(`${hub.url}/.well-known/jwks.json`)).json()) as { keys: [JWK] };
  const key = await importJWK(keys[0], "ES256");
  const expected = { issuer: hub.url, audience: "repos" };
  const run = serialLoad(async () => (await jwtVerify(token(), key, expected)).payload.scope === SCOPE);
  return { label: "jose jwtVerify", servers: [], run };
}

export const guard: Benchmark = {
  name: "guard",
  unit: "checks/s",
  target: 20,
  aim: 40,
  async setUp(stage) {
    const hub = await serveHub(stage);
    const admits = guardAt(stage, hub);
    const token = await hub.heldToken(CHAIN, "repos");
    const bearer = `Bearer ${token}`;
    return {
      ours: { label: "guard.check, a token seen before", servers: [], run: serialLoad(() => admits(bearer)) },
      peer: await peer(hub, () => token),
    };
  },
};

export const guardFresh: Benchmark = {
  name: "guard-fresh",
  unit: "checks/s",
  target: 1.3,
  aim: 1.8,
  async setUp(stage) {
    const hub = await serveHub(stage);
    const admits = guardAt(stage, hub);
    const restock = await stockOf(hub, CHAIN, "repos");
    let tokens: string[] = [];
    let [ourTurn, peerTurn] = [0, 0];
    return {
      ours: {
        label: "guard.check, every token new",
        servers: [],
        async prepare(ms) {
          tokens = await restock(0.75 * ms);
          ourTurn = 0;
        },
        run: serialLoad(
          () => admits(`Bearer ${tokens[ourTurn++]}`),
          () => ourTurn < tokens.length,
        ),
      },
      // jose remembers nothing, so it may go round the same tokens again.
      peer: await peer(hub, () => tokens[peerTurn++ % tokens.length] as string),
    };
  },
};
