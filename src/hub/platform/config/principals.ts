import { createPublicKey, type JsonWebKey } from "node:crypto";
import type { JWK } from "jose";
import { z } from "zod";
import { MAX_CARD_BYTES, readCard } from "../../../a2a/card/read.ts";
import { MAX_KEYS } from "../../../a2a/card/signature.ts";
import { excess } from "../../../authority/scope.ts";
import { isObject } from "../../../net/json.ts";
import { budgets } from "./budgets.ts";
import {
  anyId,
  certificate,
  checkTls,
  displayName,
  emailAddress,
  flag,
  httpUrl,
  id,
  listOf,
  pem,
  pemFiles,
  scopes,
  secret,
  text,
} from "./fields.ts";
import { perUser } from "./per-user.ts";
import { redirectUri } from "./redirect-uri.ts";
import { checkProxied, proxyFields } from "./resources.ts";
import { workload } from "./workload.ts";

/** What the hub shows an agent that has authentication of its own. It is stored encrypted, and never shown again. */

const headerValue = z
  .string()
  .max(8192)
  .regex(/^[\x20-\x7e]+$/, "must be printable ASCII");

/** These frame a request, or carry what the hub itself tells the agent. */
const HUBS_HEADERS =
  /^(host|connection|keep-alive|upgrade|te|trailer|expect|accept(-encoding)?|dpop|baggage|trace(parent|state)|(transfer|content|grpc|legate|a2a|x-a2a)-.*)$/i;

const headerName = z
  .string()
  .regex(/^[\w.-]{1,128}$/, "must be a header name")
  .refine((name) => !HUBS_HEADERS.test(name), "is a header that the hub sets itself");

const openHeaderName = headerName.refine(
  (name) => !/^((proxy-)?authorization|cookie|x-api-key)$/i.test(name),
  "holds a credential, which belongs in auth",
);

/** @limit Registry: An agent has at most {MAX_HEADERS} headers in `fixedHeaders`, and as many in `auth.headers`. */
const MAX_HEADERS = 16;

const headersNamed = (name: z.ZodType<string>) =>
  z.record(z.string(), headerValue).superRefine((headers, context) => {
    const names = Object.keys(headers);
    if (names.length > MAX_HEADERS) return context.addIssue(`must have at most ${MAX_HEADERS} headers`);
    for (const given of names)
      for (const { message } of name.safeParse(given).error?.issues ?? [])
        context.addIssue({ code: "custom", path: [given], message });
  });

const apiKey = z.strictObject({
  value: headerValue.describe("The key."),
  name: z
    .string()
    .regex(/^[\w.-]{1,128}$/, "must be a header, query parameter or cookie name")
    .optional()
    .describe(
      "The name of its header, query parameter or cookie. The default is what the card says, or else `X-API-Key`.",
    ),
  in: z.enum(["header", "query", "cookie"]).optional().describe("Where the key goes."),
});

const sharedAuth = z
  .strictObject({
    apiKey: z
      .preprocess((value: string | z.input<typeof apiKey>) => (typeof value === "string" ? { value } : value), apiKey)
      .optional()
      .describe("An API key, either by itself or with the keys below."),
    bearer: headerValue.optional().describe("A token to send as Bearer."),
    basic: z
      .strictObject({
        username: text(256)
          .regex(/^[^:]*$/, "must not hold a colon")
          .describe("The user name."),
        password: text(1024).describe("The password."),
      })
      .optional()
      .describe("Credentials for HTTP Basic."),
    oauth: z
      .strictObject({
        tokenUrl: httpUrl.optional().describe("The token endpoint. Give either this or `issuer`."),
        issuer: httpUrl.optional().describe("The issuer whose OpenID Connect metadata names the token endpoint."),
        clientId: text(512).describe("The client's id."),
        clientSecret: text(1024).describe("The client's secret."),
        method: z
          .enum(["client_secret_basic", "client_secret_post"])
          .optional()
          .describe("How the secret is sent. The default is `client_secret_basic`."),
        scope: text(2048).optional().describe("The scope to ask for."),
        audience: text(2048).optional().describe("The audience to ask for."),
      })
      // The card is not asked: whoever can change it would then choose where the client secret goes.
      .refine(
        ({ tokenUrl, issuer }) => (tokenUrl === undefined) !== (issuer === undefined),
        "needs either tokenUrl or issuer",
      )
      .optional()
      .describe("A client with which the hub gets tokens, by the client credentials grant."),
    tls: z
      .strictObject({
        cert: pem.optional().describe("The client certificate that the hub shows."),
        key: pem.optional().describe("The private key of that certificate."),
        ca: pem.optional().describe("The authorities against which the hub checks the server."),
        files: pemFiles("cert", "key", "ca"),
      })
      .superRefine(checkTls)
      .optional()
      .describe(
        "Settings for TLS. Each is PEM text or, in the config file, the path of a file, which is read again when it changes.",
      ),
  })
  .refine(
    ({ bearer, basic, oauth }) => [bearer, basic, oauth].filter(Boolean).length <= 1,
    "takes only one of bearer, basic and oauth",
  );

export const agentAuth = sharedAuth
  .safeExtend({
    headers: headersNamed(headerName)
      .optional()
      .describe("Secret headers to send with every call, by name, for credentials that the other keys do not cover."),
  })
  .refine(
    ({ headers = {}, bearer, basic, oauth }) =>
      !(bearer ?? basic ?? oauth) || !Object.keys(headers).some((name) => /^authorization$/i.test(name)),
    "takes only one of bearer, basic, oauth and an Authorization header",
  );

export type AgentAuth = z.output<typeof agentAuth>;

const resourceAuth = sharedAuth
  .safeExtend({ perUser: perUser.optional().describe("Calls use the account of the user at the root of the chain.") })
  .refine(
    ({ perUser, bearer, basic, oauth }) => !perUser || !(bearer ?? basic ?? oauth),
    "takes only one of bearer, basic, oauth and perUser",
  );

export type ResourceAuth = z.output<typeof resourceAuth>;

/** The `auth` of an agent or of a resource. */
export type AnyAuth = AgentAuth & ResourceAuth;

const publicKey = z.record(z.string(), z.unknown()).superRefine((key, context) => {
  if ("d" in key || "k" in key) return context.addIssue("is a private key; give the public one");
  try {
    createPublicKey({ key: key as JsonWebKey, format: "jwk" });
  } catch {
    context.addIssue("is not a public key in JWK form");
  }
});

/** A key set (RFC 7517 §5), or its list of keys. */
export const pinnedKeys = z.preprocess(
  (value) => (isObject(value) ? (value.keys ?? [value]) : value),
  z.array(publicKey).min(1).max(MAX_KEYS),
) as unknown as z.ZodType<JWK[], JWK[] | { keys: JWK[] }>;

const givenCard = z.record(z.string(), z.unknown()).superRefine((card, context) => {
  if (Buffer.byteLength(JSON.stringify(card)) > MAX_CARD_BYTES)
    context.addIssue(`is larger than ${MAX_CARD_BYTES} bytes`);
  else for (const error of readCard(card).errors) context.addIssue(error);
});

const password = text(512).min(12, "must be at least 12 characters");

const labels = listOf(text(128).min(1), 64).default([]);

const shared = {
  id: id.describe(
    "A name of up to 128 letters, digits and `. _ @ + -` that starts with a letter or a digit. Users, agents and resources share one set of ids.",
  ),
  scope: scopes
    .default([])
    .describe("The ceiling: the most that this principal can ever hold. A user may start work with all of it."),
  disabled: flag.default(false).describe("A disabled principal cannot sign in or be handed work."),
  jwks: pinnedKeys
    .optional()
    .describe(
      "The public keys with which it signs in by `private_key_jwt`: a key set, a list of JWKs or, in the config file, a path.",
    ),
  certificate: certificate.optional().describe("The client certificate with which it signs in."),
  certificateName: text(1024)
    .min(1)
    .optional()
    .describe("Its name on a client certificate that `tls.clientCa` issued."),
  workload: workload.optional().describe("The workload whose token, from its platform, signs this principal in."),
  binding: z.enum(["dpop", "mtls"]).optional().describe("Makes it get and accept only tokens that are bound to a key."),
};

/** How a principal of each kind is written, in the config file and in the API. */
export const DEFINITIONS = {
  user: z.strictObject({
    ...shared,
    apiKey: secret
      .optional()
      .describe("The user's secret, which also works as `X-API-Key` at the gateway. No two users may share one."),
    password: password.optional().describe("A password of at least 12 characters, for signing in with a browser."),
    name: displayName.optional().describe("The user's name, which notifications show beside their id."),
    email: emailAddress.optional().describe("The address at which the user is told of what waits for them."),
    groups: listOf(id, 256)
      .default([])
      .describe("The groups that policies and approvals see. Members of `admin` manage the hub and read every room."),
    budgets: budgets.optional().describe("Limits on all the work that the user starts, for each request or period."),
  }),
  agent: z
    .strictObject({
      ...shared,
      url: httpUrl.optional().describe("The agent's base URL, or the URL of its card."),
      connect: flag
        .optional()
        .describe("The agent dials the hub and needs no inbound port. It then has no `url`, `card` or `auth.tls`."),
      secret: secret.optional().describe("The agent's client secret."),
      ownScope: scopes
        .default([])
        .describe("The scopes that the agent may use when it starts work by itself, with no user behind it."),
      delegatesTo: listOf(z.union([z.literal("*"), anyId]), 1024)
        .default([])
        .describe("The agents to which it may hand work. `*` stands for any agent."),
      budgets: budgets
        .optional()
        .describe("Limits on what the agent and those below it spend, for each request or period."),
      redirectUris: listOf(redirectUri, 16)
        .optional()
        .describe("The URLs to which the hub may send a user who has consented to this agent."),
      card: givenCard
        .optional()
        .describe("The card of an agent that serves none or, in the config file, the path of that card."),
      cardKeys: pinnedKeys
        .optional()
        .describe("The public keys of which one must have signed the agent's card, in the same form as `jwks`."),
      requireSignature: flag.optional().describe("Adopts the agent's card only if it has a valid signature."),
      auth: agentAuth
        .optional()
        .describe(
          "The credentials that the hub shows to an agent with authentication of its own. They are stored encrypted and never shown. Give at most one of `bearer`, `basic` and `oauth`.",
        ),
      fixedHeaders: headersNamed(openHeaderName)
        .optional()
        .describe("Headers to send with every call, by name. They are shown and journaled, so put secrets in `auth`."),
      contextHeader: openHeaderName
        .optional()
        .describe("A header in which to send the id of the task's context, for an agent that keeps sessions by one."),
      pin: z
        .strictObject({
          // YAML reads 1.0 as a number.
          version: z
            .preprocess(
              (value: "1.0" | "0.3" | "0.2" | number) => (typeof value === "number" ? value.toFixed(1) : value),
              z.enum(["1.0", "0.3", "0.2"]),
            )
            .optional()
            .describe("The version of A2A."),
          binding: z.enum(["JSONRPC", "HTTP+JSON", "GRPC"]).optional().describe("The protocol binding."),
          streaming: flag
            .optional()
            .describe(
              "Whether the hub streams from the agent. By default it does if the card says that the agent can, but from a Mastra agent only when the caller streams.",
            ),
          url: httpUrl.optional().describe("The endpoint to call, in the place of those that the card names."),
          blocking: flag
            .optional()
            .describe(
              "With `true`, the agent gets a blocking send even if it can stream. With `false`, an agent that cannot stream is polled. By default such an agent gets a blocking send unless the caller sets `returnImmediately`.",
            ),
        })
        .optional()
        .describe("How to call an agent whose card does not say where it really is, or what it really speaks."),
      labels: labels.describe("Words for policies to test, such as `eu`."),
      idempotent: flag
        .default(false)
        .describe(
          "The agent runs a repeated `messageId` only once, so the hub may resend a message whose delivery is in doubt.",
        ),
      deduplicate: flag.default(true).describe("A caller who repeats a request gets the task of the first request."),
    })
    .superRefine((agent, context) => {
      const dialled = {
        url: agent.url,
        card: agent.card,
        "pin.url": agent.pin?.url,
        "auth.tls": agent.auth?.tls,
        gRPC: agent.pin?.binding === "GRPC",
      };
      for (const [what, given] of agent.connect ? Object.entries(dialled) : [])
        if (given) context.addIssue({ code: "custom", path: ["connect"], message: `cannot go with ${what}` });
      const beyond = excess(agent.scope, agent.ownScope);
      if (beyond.length > 0)
        context.addIssue({ code: "custom", path: ["ownScope"], message: `goes beyond scope: ${beyond.join(" ")}` });
    }),
  resource: z
    .strictObject({
      ...shared,
      url: httpUrl.optional().describe("The resource's base URL."),
      secret: secret.optional().describe("The resource's client secret."),
      labels: labels.describe("Words for policies to test, such as `eu`."),
      acceptsHandoff: flag
        .default(false)
        .describe(
          "The resource also takes tokens of the `delegation` grant. That saves an exchange, but the delegator has seen those tokens too.",
        ),
      ...proxyFields,
      auth: resourceAuth.optional().describe("The credential that the hub presents to a resource that it serves."),
    })
    .superRefine(checkProxied),
};

export type Kind = keyof typeof DEFINITIONS;

export type Definition<K extends Kind = Kind> = z.output<(typeof DEFINITIONS)[K]>;
