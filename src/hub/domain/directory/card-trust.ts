import { type Checked, type Trust, withAddressWarnings } from "../../../a2a/card/check.ts";
import { grpcAddress } from "../../../a2a/card/endpoints.ts";
import { quoted } from "../../../a2a/card/fields.ts";
import type { AgentInterface } from "../../../a2a/card/model.ts";
import { digest } from "../../../authority/claims.ts";
import { isLoopback } from "../../../net/address-guard.ts";
import type { Services } from "../services.ts";
import type { CardRow } from "./card-records.ts";
import type { Agent } from "./principal.ts";

/** Which cards the hub adopts. */

export type CardRules = Services["config"]["cards"];

export const digestOfTrust = ({ keys, requireSignature }: CardRules): string =>
  digest(JSON.stringify([keys, requireSignature]));

/** An agent's own `cardKeys` are all that counts for it. Otherwise the hub's do, and those on the origin of `url`. */
export function trustFor(rules: CardRules, { cardKeys }: Pick<Agent, "cardKeys">, origin: Omit<Trust, "keys">): Trust {
  return cardKeys ? { keys: cardKeys, url: undefined } : { keys: rules.keys, ...origin };
}

export function needsSignature(rules: CardRules, agent: Pick<Agent, "cardKeys" | "requireSignature">): boolean {
  return rules.requireSignature || agent.requireSignature === true || agent.cardKeys !== undefined;
}

function isInTheClear({ url, protocolBinding }: AgentInterface, hasTls: boolean): boolean {
  if (protocolBinding !== "GRPC") return /^http:/i.test(url) && !isLoopback(new URL(url).hostname);
  const address = grpcAddress(url);
  return address !== undefined && !address.secure && !hasTls && !isLoopback(address.hostname);
}

/** Leaves out the endpoints at which a token would cross a network unencrypted. With `auth.tls`, gRPC is always encrypted. */
export function withoutPlainEndpoints(checked: Checked, hasTls: boolean): Checked {
  const { card, warnings, errors } = checked;
  const plain = card?.supportedInterfaces.filter((endpoint) => isInTheClear(endpoint, hasTls)) ?? [];
  if (!card || plain.length === 0) return checked;
  const supportedInterfaces = card.supportedInterfaces.filter((endpoint) => !plain.includes(endpoint));
  const faults = plain.map(({ url }) => `the card came over HTTPS, but its endpoint ${quoted(url)} is not encrypted`);
  if (supportedInterfaces.length === 0) {
    const fault = `${faults[0]}; name an https:// endpoint in the card, or set allowPlainHttp: true`;
    return { ...checked, card: undefined, errors: [...errors, fault] };
  }
  const ignored = faults.map((fault) => `${fault}, and is ignored`);
  return { ...checked, card: { ...card, supportedInterfaces }, warnings: [...ignored, ...warnings] };
}

/** The card with the operator's `pin.url` as its one endpoint; without that, with warnings about the card's own. */
export function withPinnedEndpoint(checked: Checked, { pin }: Pick<Agent, "pin">, cardUrl?: string): Checked {
  const { card } = checked;
  if (!card || !pin?.url) return withAddressWarnings(checked, cardUrl);
  const fitting = card.supportedInterfaces.filter(({ protocolBinding }) =>
    pin.binding ? protocolBinding === pin.binding : protocolBinding !== "GRPC",
  );
  const like = (fitting.find(({ protocolVersion }) => protocolVersion === (pin.version ?? "1.0")) ??
    fitting[0] ??
    card.supportedInterfaces[0]) as AgentInterface;
  const endpoint = { ...like, url: pin.url, protocolBinding: pin.binding ?? like.protocolBinding };
  return { ...checked, card: { ...card, supportedInterfaces: [endpoint] } };
}

/** Why a card that was received may not take the place of the one before, if it may not. */
export function whyRefused(
  rules: CardRules,
  agent: Agent,
  before: CardRow,
  checked: Checked,
  allowUnsigned?: boolean,
): string | undefined {
  const { errors, warnings, signature } = checked;
  if (errors.length > 0) return errors.join("; ");
  if (signature === "valid") return undefined;
  const lack = signature === "none" ? "the card is not signed" : warnings.at(-1);
  if (needsSignature(rules, agent)) return `a valid signature is required, and ${lack}`;
  const dropped = before.signature === "valid" || (before.signature === "unverified" && signature === "none");
  return dropped && !allowUnsigned ? `the card before was signed, and now ${lack}` : undefined;
}
