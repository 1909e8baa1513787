import ipaddr from "ipaddr.js";
import { z } from "zod";
import { isAllowEntry, isLoopback } from "../../../net/address-guard.ts";
import { encryptionKey } from "../keys/encryption-key.ts";
import { loadLimits } from "../limits/settings.ts";
import { tracing } from "../monitoring/tracing.ts";
import { audit } from "./audit.ts";
import {
  certificate,
  checkTls,
  count,
  duration,
  flag,
  httpUrl,
  id,
  issuerUrl,
  listOf,
  pem,
  pemFiles,
} from "./fields.ts";
import { typosInConfig } from "./names.ts";
import { notify } from "./notify.ts";
import { peers } from "./peers.ts";
import { DEFINITIONS, pinnedKeys } from "./principals.ts";
import { identityProviders } from "./providers.ts";
import { checkWorkloads, workloadIssuers } from "./workload.ts";

const age = duration("1h", "36500d").optional();

/** What is not given is kept for ever. */
const retention = z
  .strictObject({
    tasks: age.describe("How long a finished gateway task is kept. By default it is kept for ever."),
    content: age.describe("How long the journal keeps what people and agents wrote. By default it is kept for ever."),
  })
  .prefault({});

/** The hub's own first path segments. As a base path, they could not be told from a path that a proxy has stripped. */
const OWN_PATHS = ["/api", "/agents", "/mesh", "/resources"];

const baseUrl = issuerUrl.superRefine((value, context) => {
  const { pathname } = new URL(value);
  if (OWN_PATHS.includes(pathname))
    context.addIssue(`must not have the path ${pathname}, which is one of the hub's own`);
});

const ADDRESS_ERROR = "must be HOST:PORT, such as 127.0.0.1:7420 or [::1]:7420";

const MINUTE_MS = 60_000;

const address = z.string({ error: ADDRESS_ERROR }).transform((value, context) => {
  const [, bracketed, plain, port] = /^(?:\[([0-9a-fA-F:.]+)\]|([^:\s/]+)):(\d{1,5})$/.exec(value) ?? [];
  if (!(Number(port) >= 1 && Number(port) <= 65_535)) context.addIssue(ADDRESS_ERROR);
  return { host: bracketed ?? plain ?? "", port: Number(port) };
});

const database = z
  .string()
  .min(1)
  .refine((value) => !/^(?!postgres(ql)?:)\w+:\/\//.test(value), "must be a file's path or a postgres:// URL")
  .refine((value) => value !== ":memory:", "must be a file: the hub acknowledges nothing that is not on disk");

const settings = z.strictObject({
  url: baseUrl.describe(
    "The hub's public base URL, which is also the issuer of its tokens. It must be HTTPS unless its host is loopback. It may have a path, which a proxy may pass on or strip, but not `/api`, `/agents` or `/mesh`.",
  ),
  listen: address
    .optional()
    .describe("The `HOST:PORT` to listen on. The default is 127.0.0.1 with the port of `url`, or 7420."),
  database: database.default("./legate.db").describe("The path of a SQLite file, or a `postgres://` URL."),
  encryptionKey: encryptionKey
    .optional()
    .describe(
      "The key that encrypts the database's secrets: 32 random bytes in base64 or hex, or `{ file: PATH }`. With `create: true` beside `file`, or without this key, the hub makes the file for a new database.",
    ),
  // A key set may be cached for 60 s.
  keys: z
    .strictObject({
      publishAhead: duration("1s", "30d")
        .prefault("90s")
        .describe(
          "How long a new signing key is published before it signs. Keep it longer than any verifier caches the key set.",
        ),
    })
    .prefault({})
    .describe("The rotation of signing keys."),
  policies: z.string().min(1).optional().describe("A folder of `.cedar` policy files."),
  watchPolicies: z
    .strictObject({
      interval: duration("10ms", "1h").prefault("2s").describe("How often the folder is read."),
      settle: duration("0s", "1h")
        .prefault("2m")
        .describe(
          "How long after its start a node takes an unchanged folder for current, and removes the policies that it lacks. Keep it above the time that a change takes to reach every node.",
        ),
    })
    .optional()
    .describe(
      "Puts `policies` in force whenever it changes, whatever that removes. It is for a folder that is kept the same at every node, such as a mounted ConfigMap. `{}` turns it on.",
    ),
  approvals: z
    .strictObject({
      deadline: duration("1s", "30d")
        .prefault("24h")
        .describe("How long a request waits for approval, unless its policy has a `@deadline`."),
      webhook: httpUrl.optional().describe("A URL to which the hub posts each request that needs approval."),
      notify: notify.describe("The Slack, email and webhook destinations that are told of approvals and questions."),
    })
    .prefault({})
    .describe("Requests that wait for a person."),
  tls: z
    .strictObject({
      cert: certificate.optional().describe("The hub's certificate, for HTTP and gRPC."),
      key: pem.optional().describe("The private key of that certificate."),
      clientCa: certificate
        .optional()
        .describe("The authorities that issue the certificates which `certificateName` names."),
      files: pemFiles("cert", "key", "clientCa"),
      clientCertificates: flag
        .optional()
        .describe(
          "Asks each client for a certificate. None is demanded, but a browser may prompt for one. It is on by default if `clientCa` is set, or a principal in the file has `certificate` or `binding: mtls`.",
        ),
    })
    .superRefine(checkTls)
    .prefault({})
    .describe(
      "TLS at the hub itself. Without it, an `https://` URL needs a proxy in front. Certificates and keys are PEM text or the path of a file, which is read again when it changes.",
    ),
  allowPlainHttp: flag
    .default(false)
    .describe(
      "Allows `http://` beyond loopback in `url` and in a peer's issuer, and an unencrypted endpoint in a card that came over HTTPS.",
    ),
  proxies: z
    .strictObject({
      trusted: listOf(
        z
          .string()
          .refine((entry) => ipaddr.isValid(entry) || ipaddr.isValidCIDR(entry), "must be an address or a CIDR range"),
        256,
      ).describe(
        "Their addresses or CIDR ranges. The hub believes `X-Forwarded-For` and a certificate in a header only from these.",
      ),
      certificateHeader: z
        .string()
        .regex(/^[\w-]{1,64}$/, "must be a header's name")
        .optional()
        .describe(
          "The header that holds the client's certificate, in the form of RFC 9440 or as URL-encoded PEM. The default is `Client-Cert`. **The proxy must remove this header from every request that it receives.**",
        ),
    })
    .optional()
    .describe("The proxies in front of the hub."),
  log: z
    .enum(["debug", "info", "warn", "error", "silent"])
    .default("info")
    .describe("The level of the log, which is JSON lines on standard error."),
  metrics: z
    .strictObject({ listen: address.describe("The `HOST:PORT` to listen on, in plain HTTP.") })
    .optional()
    .describe("Serves `/metrics` on a port of its own, and no longer on the hub's."),
  tracing: tracing.optional().describe("The export of traces to an OpenTelemetry collector."),
  outbound: z
    .strictObject({
      allow: listOf(z.string().refine(isAllowEntry, "must be a host name, an address or a CIDR range"), 256)
        .default([])
        .describe("Private host names, addresses or CIDR ranges that are allowed too."),
      allowOnly: flag.default(false).describe("Allows only what `allow` lists, whether it is public or not."),
    })
    .prefault({})
    .describe(
      "The addresses that a caller may make the hub call, as with a push webhook. Public addresses are allowed by default.",
    ),
  cards: z
    .strictObject({
      keys: pinnedKeys
        .optional()
        .describe("The public keys that may sign any agent's card: a key set, a list of JWKs, or the path of a file."),
      requireSignature: flag.default(false).describe("Adopts only cards with a valid signature."),
      minRefresh: duration("100ms", "1h")
        .prefault("30s")
        .describe("The least time between two checks of one card. Every card is checked at least hourly."),
    })
    .prefault({})
    .describe("How the hub trusts and refreshes Agent Cards."),
  gateway: z
    .strictObject({
      patience: duration("100ms", "24h")
        .prefault("15s")
        .describe(
          "How long the hub keeps trying an agent that it cannot reach, while a caller is blocked on the task. It is also the timeout of a poll or a cancel.",
        ),
      absence: duration("100ms", "24h")
        .prefault("5m")
        .describe(
          "How long work waits for a peer, or for an agent with `connect`, that is away. A message that was approved, or that no caller is blocked on, waits as long for any agent.",
        ),
      silence: duration("100ms", "24h")
        .optional()
        .describe("The longest that an agent may say nothing during a call. The default is 10 minutes."),
      blockingTimeout: duration("100ms", "24h")
        .optional()
        .describe(
          "How long an agent has to answer a blocking send, during which it can say nothing. The default is `silence` if you set that, and otherwise 24 hours.",
        ),
      keepAlive: duration("10ms", "10m")
        .prefault("15s")
        .describe(
          "The time between keep-alives on a quiet stream or a blocking send that waits for approval, between gRPC pings, and between a connector's heartbeats.",
        ),
      maxRequestBytes: count(1024, 256 * 1024 * 1024)
        .default(36 * 1024 * 1024)
        .describe(
          "The largest A2A request. A file takes a third more than its size, so the default holds one of 25 MiB.",
        ),
      maxAnswerBytes: count(1024, 480 * 1024 * 1024)
        .default(72 * 1024 * 1024)
        .describe(
          "The largest answer or event of an agent. Many agents repeat the caller's files in a task's history.",
        ),
      maxTaskBytes: count(1024, 2 ** 36)
        .default(256 * 1024 * 1024)
        .describe(
          "A message that would take its task past this size is refused. The agent may add `maxAnswerBytes` more.",
        ),
    })
    .transform(({ silence, blockingTimeout, ...gateway }) => ({
      ...gateway,
      silence: silence ?? 10 * MINUTE_MS,
      blockingTimeout: blockingTimeout ?? silence ?? 24 * 60 * MINUTE_MS,
    }))
    .prefault({})
    .describe("How long the gateway waits for agents, and how much it carries."),
  calls: z
    .strictObject({
      hold: duration("0s", "10m")
        .prefault("45s")
        .describe("How long a proxied call is held for an approval or an account. Most clients give up after 60 s."),
      silence: duration("100ms", "24h").prefault("10m").describe("How long a resource may stay silent during a call."),
      relist: duration("100ms", "24h")
        .prefault("1m")
        .describe("How often an MCP server's tools are compared with their pinned definitions."),
      sessionIdle: duration("100ms", "24h")
        .prefault("15m")
        .describe("How long a session with an MCP server is kept after its last call."),
      maxSessions: count(1, 100_000).default(1_000).describe("The most sessions with MCP servers that one node keeps."),
      maxRequestBytes: count(1024, 256 * 1024 * 1024)
        .default(8 * 1024 * 1024)
        .describe("The largest body of a proxied call."),
    })
    .prefault({})
    .describe("Calls to the resources that the hub serves."),
  grpc: z
    .strictObject({
      listen: address.describe("The `HOST:PORT` to listen on."),
      url: z
        .string()
        .min(1)
        .max(2048)
        .optional()
        .describe("The address that cards give for gRPC. The default is `listen`."),
      defaultAgent: id.optional().describe("The agent that gets a call which names no `tenant`."),
    })
    .transform(({ url, ...grpc }) => ({
      ...grpc,
      url: url ?? `${grpc.listen.host.includes(":") ? `[${grpc.listen.host}]` : grpc.listen.host}:${grpc.listen.port}`,
    }))
    .optional()
    .describe("Serves the gateway over gRPC too."),
  limits: z
    .strictObject({
      depth: count(1, 16).default(4).describe("The most agents in one chain."),
      fanOut: count(1, 1e9).default(256).describe("The most live or pending handoffs directly under one delegation."),
      tree: count(1, 1e9).default(4_096).describe("The most delegations in one tree, including those that have ended."),
      replayCache: count(1, 1e9)
        .default(200_000)
        .describe(
          "The most DPoP proofs and client assertions that the hub remembers for one principal. Past that, it answers 503.",
        ),
      ...loadLimits,
    })
    .prefault({})
    .describe("Bounds on chains and on load. Each node counts load by itself, in memory."),
  signIn: z
    .strictObject({
      sessionTtl: duration("1s", "30d").prefault("8h").describe("How long a browser stays signed in."),
      loginTtl: duration("1s", "365d")
        .prefault("7d")
        .describe("How long a public client, such as `legate login`, stays signed in. Refreshing does not extend it."),
      attemptsPerUser: count(1, 1e9)
        .default(10)
        .describe(
          "The wrong passwords that one address or browser may try for one name in 15 minutes, over all nodes. One user may try as many wrong device codes.",
        ),
      attemptsPerAddress: count(1, 1e9)
        .default(100)
        .describe(
          "The same for one address or IPv6 /64, over all names. It also bounds unfinished sign-ins at a provider, and requests for a device code.",
        ),
      registration: flag
        .default(true)
        .describe(
          "Lets clients register themselves at `/register`. With `false`, the clients that did so can no longer sign in or refresh.",
        ),
      clientDocuments: flag
        .default(true)
        .describe(
          "Lets a client use the URL of its metadata document as its id, if `registration` is on. Set it to `false` where the hub cannot reach the internet, so that clients register instead.",
        ),
      refreshGrace: duration("0s", "10m")
        .prefault("2m")
        .describe(
          "How long a public client's refresh token still works after it was replaced. After that, using it revokes the grant.",
        ),
    })
    .prefault({})
    .describe("Signing in with a browser."),
  shutdown: z
    .strictObject({
      delay: duration("0s", "5m")
        .prefault("0s")
        .describe(
          "How long a node goes on serving after `/readyz` begins to fail. Set it above the time that your load balancer takes to notice.",
        ),
      timeout: duration("0s", "24h")
        .optional()
        .describe(
          "How long a node then waits for the answers to messages and tool calls, while it takes no new work. An idle node stops at once. The default is 10 minutes.",
        ),
      callerTimeout: duration("0s", "24h")
        .optional()
        .describe(
          "How much of that time it also waits for callers who are blocked on a task that the next node can take over. The default is `timeout` if you set that, and otherwise 60 s.",
        ),
    })
    .transform(({ delay, timeout, callerTimeout }) => ({
      delay,
      timeout: timeout ?? 10 * MINUTE_MS,
      callerTimeout: callerTimeout ?? timeout ?? MINUTE_MS,
    }))
    .prefault({})
    .describe("How a node stops."),
  audit: audit.describe("Who reads the whole journal, and where it is sent."),
  retention: retention.describe("When old data is removed."),
  tokens: z
    .strictObject({
      ttl: duration("1s", "1h")
        .prefault("5m")
        .describe("How long a token from the token endpoint lasts. A token never outlasts its delegation."),
    })
    .prefault({})
    .describe("Access tokens."),
  delegations: z
    .strictObject({
      ttl: duration("1s", "365d")
        .prefault("24h")
        .describe("How long a root delegation lasts, unless its caller asks for another time."),
      maxTtl: duration("1s", "365d")
        .optional()
        .describe("The longest that a caller may ask for. The default is `ttl`."),
    })
    .refine(({ ttl, maxTtl = ttl }) => maxTtl >= ttl, { path: ["maxTtl"], error: "must not be less than ttl" })
    .transform(({ ttl, maxTtl = ttl }) => ({ ttl, maxTtl }))
    .prefault({})
    .describe("How long work may last. A handoff never outlasts its parent."),
  identityProviders: identityProviders.describe("The OpenID Connect providers through which people sign in."),
  workloadIssuers: workloadIssuers.describe("The platforms, such as Kubernetes, with whose tokens principals sign in."),
  peers: peers.describe("The other hubs that this one works with."),
  users: z.array(DEFINITIONS.user).default([]).describe("The people who hand out work and approve it."),
  agents: z.array(DEFINITIONS.agent).default([]).describe("The A2A agents that may be handed work."),
  resources: z.array(DEFINITIONS.resource).default([]).describe("The APIs and tools that agents use."),
});

function checkPrincipals(config: z.output<typeof settings>, context: z.RefinementCtx): void {
  const ids = new Set<string>();
  for (const list of ["users", "agents", "resources"] as const) {
    for (const [index, { id, certificateName }] of config[list].entries()) {
      if (certificateName !== undefined && config.tls.clientCa === undefined)
        context.addIssue({ code: "custom", path: [list, index, "certificateName"], message: "needs tls.clientCa" });
      const message = `${id} is defined twice; users, agents and resources share one set of ids`;
      if (ids.has(id)) context.addIssue({ code: "custom", path: [list, index, "id"], message });
      ids.add(id);
    }
  }
  for (const [index, { apiKey }] of config.users.entries()) {
    const first = config.users.findIndex((user) => user.apiKey === apiKey);
    const message = `is also the key of ${config.users[first]?.id}; each user needs their own`;
    if (apiKey !== undefined && first < index)
      context.addIssue({ code: "custom", path: ["users", index, "apiKey"], message });
  }
}

/** RFC 9700 §2.6: tokens and secrets do not cross a network in the clear. */
function checkTransport({ url, tls, allowPlainHttp }: z.output<typeof settings>, context: z.RefinementCtx): void {
  const parsed = URL.parse(url);
  if (parsed?.protocol !== "http:") return;
  const fault = (message: string): void => context.addIssue({ code: "custom", path: ["url"], message });
  if (tls.cert !== undefined) fault("must start with https://, since tls.cert is set");
  else if (!allowPlainHttp && !isLoopback(parsed.hostname))
    fault("is plain HTTP beyond loopback; use https://, or set allowPlainHttp: true");
}

function checkPeers({ url, peers, allowPlainHttp }: z.output<typeof settings>, context: z.RefinementCtx): void {
  for (const [index, { issuer }] of peers.entries()) {
    const fault = (message: string): void =>
      context.addIssue({ code: "custom", path: ["peers", index, "issuer"], message });
    const parsed = URL.parse(issuer);
    if (issuer === url) fault("is this hub's own url");
    // Its keys are fetched from there, so whoever is on the path could sign as the peer.
    else if (parsed?.protocol === "http:" && !allowPlainHttp && !isLoopback(parsed.hostname))
      fault("is plain HTTP beyond loopback; use https://, or set allowPlainHttp: true");
  }
}

export const configSchema = settings
  .superRefine(checkPrincipals)
  .superRefine(checkTransport)
  .superRefine(checkPeers)
  .superRefine(checkWorkloads)
  .refine(({ policies, watchPolicies }) => !watchPolicies || policies, {
    path: ["watchPolicies"],
    error: "needs policies",
  })
  .superRefine(
    (config, context) => {
      for (const typo of typosInConfig(config)) context.addIssue({ code: "custom", ...typo });
    },
    { when: ({ issues }) => issues.length === 0 },
  )
  .transform((config) => ({
    ...config,
    listen: config.listen ?? { host: "127.0.0.1", port: Number(new URL(config.url).port || 7420) },
  }));

/** The hub's settings, as the config file gives them. */
export type HubConfig = z.input<typeof settings>;

/** The settings once checked, with defaults filled in and durations in milliseconds. */
export type Config = z.output<typeof configSchema>;

/** The settings are wrong. The message has a line for each fault. */
export class ConfigError extends Error {
  override name = "ConfigError";
}

export interface Fault {
  path: PropertyKey[];
  message: string;
}

export function describeFault({ path, message }: Fault): string {
  return path.length === 0 ? message : `${z.core.toDotPath(path)}: ${message}`;
}

function plainWords(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code !== "invalid_type") return undefined;
  if (issue.input === undefined) return "is required";
  if (issue.input === null) return "has no value";
  if (issue.expected === "string" && typeof issue.input !== "object") return "must be text; put it in quotes";
  const kinds: Record<string, string> = {
    array: "a list",
    object: "a set of keys and values",
    record: "a set of keys and values",
    string: "text",
  };
  return `must be ${kinds[issue.expected] ?? "a whole number"}`;
}

export function checkConfig(input: unknown): { config: Config } | { faults: Fault[] } {
  const result = configSchema.safeParse(input, { error: plainWords });
  if (result.success) return { config: result.data };
  const faults = result.error.issues.flatMap((issue): Fault[] =>
    issue.code === "unrecognized_keys"
      ? issue.keys.map((key) => ({
          path: [...issue.path, key],
          message: "is not a known key here; see docs/reference/configuration.md",
        }))
      : [issue],
  );
  return { faults };
}

/** @throws ConfigError if the settings are wrong. */
export function configOf(settings: HubConfig): Config {
  const checked = checkConfig(settings);
  if ("faults" in checked) throw new ConfigError(checked.faults.map(describeFault).join("\n"));
  return checked.config;
}
