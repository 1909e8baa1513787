import type { KeyObject } from "node:crypto";
import type { AgentCard, AgentInterface } from "../../../a2a/card/model.ts";
import type { Quirks } from "../../../a2a/card/quirks.ts";
import { normalCard } from "../../../a2a/card/read.ts";
import { A2AError, type Reason } from "../../../a2a/errors.ts";
import { extensionOf, gatewayUrl } from "../../../a2a/extension.ts";
import { type CallOptions, callAgent, canCall } from "../../../a2a/remote.ts";
import { Prover } from "../../../authority/dpop.ts";
import { homeOf } from "../../../authority/ids.ts";
import { NetworkError } from "../../../net/network-error.ts";
import { asksToRepeat } from "../../../net/redirect.ts";
import { referenceHeaders } from "../../../net/reference.ts";
import type { Config } from "../../platform/config/schema.ts";
import { redact } from "../../platform/journal/redact.ts";
import { mintRelayed } from "../credentials/mint.ts";
import { referenceOf } from "../credentials/references.ts";
import type { Delegation } from "../delegation/delegations.ts";
import type { Adopted } from "../directory/card-records.ts";
import { declaredKeyOf, missingCredentials } from "../directory/card-security.ts";
import { cardOf } from "../directory/cards.ts";
import { hasCredential, lowerCased, outboundAuthOf, present } from "../directory/outbound-auth.ts";
import type { Agent } from "../directory/principal.ts";
import { guestTokens } from "../federation/guest-tokens.ts";
import type { Services, Uses } from "../services.ts";

/** How to reach one agent. */
export interface Upstream {
  agent: Agent;
  card: AgentCard;
  endpoint: AgentInterface;
  quirks: Quirks;
  /** A delivery that goes well would change the agent's health: the latest had failed, or its credentials were untried. */
  unproven: boolean;
  /**
   * The headers and the connection for a call under a delegation, with the token minted for the agent. A connected
   * agent's call goes to `replica`, or else to any. `contextId` is the agent's name for the task's context.
   */
  options(delegation: Delegation, replica?: string, contextId?: string | null): Promise<OwnOptions>;
  /** The agent refused the hub's credentials, so any that were fetched are fetched anew. */
  forget(): void;
}

/** `open` names the headers that hold no secret. */
type OwnOptions = CallOptions & { open?: string[] };

const provers = new WeakMap<KeyObject, Prover>();

/** The hub proves its signing key, whose id is its thumbprint. */
function proverOf(key: KeyObject): Prover {
  const prover = provers.get(key) ?? new Prover(key);
  provers.set(key, prover);
  return prover;
}

function endpointOf({ id, pin, binding }: Agent, card: AgentCard): AgentInterface {
  const offered = card.supportedInterfaces.filter(
    ({ protocolBinding }) =>
      protocolBinding === (pin?.binding ?? protocolBinding) && !(binding && protocolBinding === "GRPC"),
  );
  const first = offered.find(({ protocolVersion }) => protocolVersion === (pin?.version ?? "1.0"));
  const endpoint = [...(first ? [first] : []), ...offered]
    .map((found) => ({ ...found, protocolVersion: pin?.version ?? found.protocolVersion }))
    .find(canCall);
  if (!endpoint)
    throw new A2AError(
      "UNAVAILABLE",
      `the card of ${id} has no interface that the hub can call${pin ? " as it is pinned" : ""}`,
    );
  return endpoint;
}

/** An agent that is pinned is called as it is pinned, and one that is Legate's own reads files alike in every binding. */
export function overLegacyRestIfOffered(upstream: Upstream): Upstream {
  const { agent, card } = upstream;
  if (agent.pin?.binding || agent.pin?.version || agent.peer || extensionOf(card)) return upstream;
  const endpoint = card.supportedInterfaces.find(
    ({ protocolBinding, protocolVersion }) => protocolBinding === "HTTP+JSON" && protocolVersion === "0.3",
  );
  return endpoint ? { ...upstream, endpoint } : upstream;
}

function peerUpstream(
  context: Uses<"store" | "config" | "keys" | "closing">,
  agent: Agent,
  issuer: string,
  { card, failing }: Adopted,
): Upstream {
  const url = `${gatewayUrl(issuer, homeOf(agent.id).name)}/`;
  return {
    agent,
    quirks: {},
    unproven: failing,
    card: { ...card, capabilities: { ...card.capabilities, streaming: true, extendedAgentCard: false } },
    endpoint: { url, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
    ...guestTokens(context, issuer),
  };
}

/** Throws `UNAVAILABLE`, with the cause, for an agent that has no usable card. */
export async function upstreamOf(context: Services, agent: Agent): Promise<Upstream> {
  const found = await cardOf(context, agent);
  if ("fault" in found) throw new A2AError("UNAVAILABLE", `${agent.id} has no usable card: ${found.fault}`);
  const { card, quirks, failing, admitted } = found;
  if (agent.peer) return peerUpstream(context, agent, agent.peer.issuer, found);
  const outbound = outboundAuthOf(context, agent);
  const { auth, oauth, dispatcher } = outbound;
  const endpoint = endpointOf(agent, card);
  const replicas = endpoint.connected && context.replicas;
  return {
    agent,
    card,
    endpoint,
    quirks,
    unproven:
      failing ||
      (!admitted && (hasCredential(auth) || !!missingCredentials(card, { auth, fixedHeaders: agent.fixedHeaders }))),
    async options(delegation, replica, contextId) {
      const { kid, privateKey } = context.keys.signer;
      const token = await mintRelayed(context, delegation, agent.binding && kid);
      const dpop = agent.binding && { prover: proverOf(privateKey), token };
      const { headers, query } = await present(agent.id, outbound, auth.apiKey && declaredKeyOf(card));
      if (auth.apiKey || headers.authorization || auth.tls?.cert) headers["legate-token"] = token;
      else headers.authorization = `${dpop ? "DPoP" : "Bearer"} ${token}`;
      Object.assign(headers, referenceHeaders(referenceOf(context.keys, delegation.id)));
      const open = lowerCased(agent.fixedHeaders);
      if (agent.contextHeader && contextId) open[agent.contextHeader.toLowerCase()] = encodeURIComponent(contextId);
      const through = replicas ? replicas.dispatcherTo(agent, replica ?? replicas.leastBusy(agent)?.id) : dispatcher;
      return {
        headers: Object.assign({}, open, headers),
        open: Object.keys(open).filter((name) => !(name in headers)),
        dpop,
        query,
        dispatcher: through,
        tls: outbound.tls?.(),
        quirks,
        timeoutMs: context.config.gateway.silence,
      };
    },
    forget: () => oauth?.forget(),
  };
}

/** How long work waits for an agent that cannot be reached. One that dials in, or is beyond another hub, may be away for a while. */
export function retryTimeoutFor({ gateway }: Config, agent: Agent): number {
  return agent.origin === "peer" || agent.connect ? gateway.absence : gateway.patience;
}

/** What a failed delivery means. */
export interface Failure {
  /** "not sent" may be tried again; "refused" did not run; "unknown" may have. */
  outcome: "not sent" | "refused" | "unknown";
  reason: Reason;
  message: string;
  rule?: string;
  /** Seconds that the agent asked to be left alone for. */
  retryAfter?: number;
}

/** A shorter start of a credential may be an ordinary word. */
const MIN_CUT = 8;

/** What a server answers when it is called in a version that it does not speak. */
const OF_VERSION: Reason[] = ["METHOD_NOT_FOUND", "VERSION_NOT_SUPPORTED"];

const REFUSALS: Reason[] = [
  "INVALID_PARAMS",
  "INVALID_REQUEST",
  "PARSE_ERROR",
  "TASK_NOT_FOUND",
  "UNSUPPORTED_OPERATION",
  "CONTENT_TYPE_NOT_SUPPORTED",
  "EXTENSION_SUPPORT_REQUIRED",
  "PERMISSION_DENIED",
  "TOO_LARGE",
];

export const blamesVersion = ({ reason, particulars }: A2AError): boolean =>
  OF_VERSION.includes(reason) && !particulars.thrown;

/** The call broke off without the agent's last word. An error that its code has thrown is such a word. */
export const isUnanswered = ({ outcome, reason }: Failure): boolean =>
  outcome === "unknown" && reason !== "INTERNAL" && !OF_VERSION.includes(reason);

/** An agent's error may quote the request's credentials. */
export function withoutCredentials(message: string, options: OwnOptions | undefined): string {
  const { cookie, ...headers } = options?.headers ?? {};
  for (const name of options?.open ?? []) delete headers[name];
  const secrets = Object.values({ ...headers, ...options?.query }).flatMap((value) => {
    const [, scheme, secret = value] = /^(Bearer|Basic) (.+)/.exec(value) ?? [];
    const password =
      scheme === "Basic" &&
      Buffer.from(secret, "base64")
        .toString()
        .replace(/^[^:]*:/, "");
    return [secret, encodeURIComponent(secret), ...(password ? [password] : [])];
  });
  if (cookie) secrets.push(cookie.slice(cookie.indexOf("=") + 1));
  const masked = secrets.reduce((text, secret) => text.replaceAll(secret, "[credential]"), message);
  return redact(secrets.reduce(withoutCutEnd, masked));
}

/** An agent's error is cut to a length as it is read, which may leave the start of a credential at its end. */
function withoutCutEnd(text: string, secret: string): string {
  for (let length = Math.min(secret.length - 1, text.length); length >= MIN_CUT; length--)
    if (text.endsWith(secret.slice(0, length))) return `${text.slice(0, -length)}[credential]`;
  return text;
}

export function failureOf(error: unknown, upstream: Upstream | undefined, sentWith: CallOptions | undefined): Failure {
  const message = withoutCredentials((error as Error).message, sentWith);
  // Another hub has refused the grant, so there was no connection to send on.
  if (!upstream && error instanceof A2AError && error.reason === "PERMISSION_DENIED")
    return { outcome: "refused", reason: error.reason, message, rule: error.particulars.rule };
  if (!upstream || !sentWith || (error instanceof NetworkError && !error.maybeSent))
    return { outcome: "not sent", reason: "UNAVAILABLE", message };
  if (!(error instanceof A2AError)) return { outcome: "unknown", reason: "INVALID_AGENT_RESPONSE", message };

  const { reason, particulars } = error;
  const { agent, endpoint } = upstream;
  const { bareStatus = 0 } = particulars;
  if (bareStatus === 404 || bareStatus === 405 || asksToRepeat(bareStatus)) {
    const advice = `${agent.id} serves no A2A at the URL that the hub calls (HTTP ${bareStatus}: ${message}); check the endpoint in its card, and any proxy in front of it`;
    return { outcome: "refused", reason: "INVALID_AGENT_RESPONSE", message: advice, rule: "wrong_endpoint" };
  }
  const unheard = blamesVersion(error);
  if (unheard || particulars.rule === "version_mismatch") {
    const advice = `${agent.id} was called in A2A ${endpoint.protocolVersion}, which it does not speak (${message}); set its pin.version`;
    return {
      outcome: unheard ? "refused" : "unknown",
      reason: "INVALID_AGENT_RESPONSE",
      message: advice,
      rule: "version_mismatch",
    };
  }
  // Passed on as it is, this would tell the caller that its own token is bad.
  if (reason === "UNAUTHENTICATED") {
    return {
      outcome: "refused",
      reason: "INTERNAL",
      message: `${agent.id} refused the hub's credentials: ${message}`,
      rule: "agent_credentials",
    };
  }
  // Another hub sheds a request before it reads it, and so does a proxy that names a time to come back. A 503 with no
  // such time may follow a broken connection, and one with the agent's own error may follow some of the work.
  const shed =
    particulars.retryAfter !== undefined &&
    (bareStatus === 503 ||
      (agent.origin === "peer" && ["overloaded", "draining"].includes(particulars.rule as string)));
  const outcome =
    reason === "RATE_LIMITED" || ["not_ready", "task_held"].includes(particulars.rule as string) || shed
      ? "not sent"
      : REFUSALS.includes(reason)
        ? "refused"
        : "unknown";
  return { outcome, reason, message, rule: particulars.rule, retryAfter: particulars.retryAfter };
}

/** The agent's own extended card, asked for under a delegation to it. */
export async function readExtendedCard(context: Services, agent: Agent, delegation: Delegation): Promise<AgentCard> {
  const upstream = await upstreamOf(context, agent);
  let options: CallOptions | undefined;
  try {
    options = await upstream.options(delegation);
    const timeoutMs = context.config.gateway.patience;
    return normalCard(await callAgent(upstream.endpoint, "GetExtendedAgentCard", {}, { ...options, timeoutMs }));
  } catch (error) {
    const { reason, message, rule } = failureOf(error, upstream, options);
    throw new A2AError(reason, message, { rule });
  }
}
