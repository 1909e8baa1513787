import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import canonicalize from "canonicalize";
import { closeAfter } from "../support/hub.ts";

export const CARD_PATH = "/.well-known/agent-card.json";
export const KEYS_PATH = "/.well-known/jwks.json";

export const cardWith = (fields = {}) => ({
  name: "Scanner",
  description: "Finds faults",
  version: "1.0.0",
  supportedInterfaces: [{ url: "http://127.0.0.1:9/a2a", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: { streaming: true },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "scan", name: "Scan", description: "Scans code", tags: ["security"] }],
  ...fields,
});

export const oidcAt = (openIdConnectUrl) => ({ sso: { openIdConnectSecurityScheme: { openIdConnectUrl } } });

/** A key that signs plain RFC 8785, with none of the code under test. */
export function newKey(kid = "one") {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const encode = (text) => Buffer.from(text).toString("base64url");
  const jwk = { ...publicKey.export({ format: "jwk" }), kid };
  return {
    kid,
    privateKey,
    publicKey,
    jwk,
    sign(card, fields = {}) {
      const header = encode(JSON.stringify({ alg: "ES256", typ: "JOSE", kid, ...fields }));
      const input = Buffer.from(`${header}.${encode(canonicalize(card))}`);
      const signature = encode(sign("sha256", input, { key: privateKey, dsaEncoding: "ieee-p1363" }));
      return { ...card, signatures: [{ protected: header, signature }] };
    },
  };
}

/** A site on loopback. A page is JSON, text, or a request handler, and may be changed at any time. */
export async function publisher(pages = {}) {
  const requests = [];
  const server = createServer((request, response) => {
    requests.push(request);
    const page = pages[request.url];
    if (typeof page === "function") return page(request, response);
    response.writeHead(page ? 200 : 404).end(typeof page === "string" ? page : JSON.stringify(page));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => server.close().closeAllConnections();
  return closeAfter({ url: `http://127.0.0.1:${server.address().port}`, pages, requests, close });
}
