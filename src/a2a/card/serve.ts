import { createHash } from "node:crypto";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { LRUCache } from "lru-cache";
import { parseExact, writeExact } from "../../authority/exact-json.ts";
import { headerOf } from "../../net/http.ts";
import { isGoClient } from "../bindings/parameters.ts";
import { JWKS_PATH, type Signer } from "../signer.ts";
import { hybridCard } from "./legacy.ts";
import type { AgentCard } from "./model.ts";
import { signCard } from "./signature.ts";

const MAX_AGE_SECONDS = 60;

interface Signed {
  text: string;
  etag: string;
  modified: string;
}

const signedByDigest = new LRUCache<string, Signed, { document: object; signer: Signer }>({
  maxSize: 32 * 1024 * 1024,
  sizeCalculation: ({ text }) => text.length,
  ignoreFetchAbort: true,
  async fetchMethod(digest, _, { context: { document, signer } }) {
    const header = { alg: "ES256", kid: signer.kid, jku: signer.issuer + JWKS_PATH };
    const text = writeExact(await signCard(document, signer.privateKey, header));
    // Weak, because ECDSA signs the same card differently on each node.
    return { text, etag: `W/"${digest}"`, modified: new Date().toUTCString() };
  },
});

function signed(document: object, signer: Signer): Promise<Signed> {
  const digest = createHash("sha256")
    .update(writeExact([signer.issuer, signer.kid, document]))
    .digest("base64url");
  return signedByDigest.forceFetch(digest, { context: { document, signer } });
}

/**
 * The Go SDK refuses a whole card whose `securityRequirements` are written as the proto has them, and the other SDKs
 * refuse Go's form. The field is optional, so Go's HTTP client gets the card without it.
 */
function readableBy(headers: IncomingHttpHeaders, card: Pick<AgentCard, "skills">): object {
  if (!isGoClient(headers)) return card;
  const without = (holder: object): object => ({ ...holder, securityRequirements: undefined });
  return without({ ...card, skills: card.skills.map(without) });
}

/** The extended card, for the caller who sent these headers. */
export async function signedCard(card: AgentCard, signer: Signer, headers: IncomingHttpHeaders): Promise<AgentCard> {
  return parseExact((await signed(readableBy(headers, card), signer)).text);
}

/** RFC 9110 §13.1.3: a date counts only where there is no entity tag. */
function isUnchanged({ headers }: IncomingMessage, { etag, modified }: Signed): boolean {
  const tags = headers["if-none-match"];
  if (tags !== undefined) return tags.trim() === "*" || tags.includes(etag.slice(2));
  return Date.parse(headers["if-modified-since"] ?? "") >= Date.parse(modified);
}

/** Answers with the signed card: of 1.0 if that is asked for, and otherwise one that clients of 0.3 read as well. */
export async function serveCard(
  request: IncomingMessage,
  response: ServerResponse,
  card: AgentCard,
  signer: Signer,
  dependsOnCaller = false,
): Promise<void> {
  const query = new URLSearchParams(request.url?.split("?")[1]);
  const version = headerOf(request.headers, "a2a-version") ?? query.get("A2A-Version") ?? "";
  const document = await signed(
    readableBy(request.headers, /^1(\.|$)/.test(version) ? card : hybridCard(card)),
    signer,
  );
  const headers = {
    etag: document.etag,
    "last-modified": document.modified,
    "cache-control": dependsOnCaller ? "private, no-cache" : `public, max-age=${MAX_AGE_SECONDS}`,
    vary: "A2A-Version, User-Agent",
  };
  if (isUnchanged(request, document)) return void response.writeHead(304, headers).end();
  response
    .writeHead(200, {
      ...headers,
      "content-type": "application/json",
      "content-length": Buffer.byteLength(document.text),
    })
    .end(document.text);
}
