import assert from "node:assert";
import { generateKeyPairSync } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { checkCard, reportOf } from "../../src/a2a/card/check.ts";
import { hybridCard } from "../../src/a2a/card/legacy.ts";
import { normalCard } from "../../src/a2a/card/read.ts";
import { signCard } from "../../src/a2a/card/signature.ts";
import { assertPlain, type Target } from "../campaign.ts";

const URL = "https://agent.example/a2a";
const flows = { clientCredentials: { tokenUrl: "https://agent.example/token", scopes: { read: "Read" } } };
const common = {
  name: "Scanner",
  description: "Finds flaws",
  version: "1.2.0",
  provider: { organization: "Acme", url: "https://acme.example" },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["application/json"],
  skills: [{ id: "scan", name: "Scan", description: "Scans", tags: ["security"], examples: ["Scan it"] }],
};

const CURRENT = {
  ...common,
  supportedInterfaces: [
    { url: URL, protocolBinding: "JSONRPC", protocolVersion: "1.0", tenant: "t" },
    { url: "agent.example:443", protocolBinding: "GRPC", protocolVersion: "1.0" },
  ],
  capabilities: { streaming: true, extensions: [{ uri: "urn:x", required: true, params: { depth: 1 } }] },
  securitySchemes: {
    oauth: { oauth2SecurityScheme: { flows } },
    key: { apiKeySecurityScheme: { location: "header", name: "X-Key" } },
  },
  securityRequirements: [{ schemes: { oauth: { list: ["read"] } } }],
};

const LEGACY = {
  ...common,
  protocolVersion: "0.3.0",
  url: URL,
  preferredTransport: "JSONRPC",
  additionalInterfaces: [{ url: `${URL}/rest`, transport: "HTTP+JSON" }],
  capabilities: { pushNotifications: true },
  securitySchemes: { bearer: { type: "http", scheme: "bearer" }, oauth: { type: "oauth2", flows } },
  security: [{ bearer: [] }, { oauth: ["read"] }],
  supportsAuthenticatedExtendedCard: true,
};

const SAMPLES = [CURRENT, LEGACY, { ...common, url: URL, capabilities: {}, authentication: { schemes: ["Bearer"] } }];

export const cards = (): Target => ({
  samples: SAMPLES,
  async check(input) {
    const checked = await checkCard(input);
    const { card, errors } = checked;
    assertPlain(reportOf(checked));
    assert(card || errors.length > 0, "an unusable card has no error");
    if (!card) return false;
    assertPlain(card);
    assert.deepStrictEqual(normalCard(card), card, "a card changes when it is read again");
    assertPlain(JSON.parse(JSON.stringify(hybridCard(card))));
    return true;
  },
});

/** Only keys that are given count here, so nothing is fetched. */
export async function signedCards(): Promise<Target> {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const keys = [{ ...publicKey.export({ format: "jwk" }), kid: "one" }];
  const genuine = SAMPLES.map(normalCard);
  return {
    samples: await Promise.all(SAMPLES.map((sample) => signCard(sample, privateKey, { alg: "ES256", kid: "one" }))),
    async check(input) {
      const { card, signature } = await checkCard(input, { keys });
      if (signature !== "valid" || !card) return false;
      assert(
        genuine.some((one) => isDeepStrictEqual(one, card)),
        "a changed card verifies, and says something else",
      );
      return true;
    },
  };
}
