import { lookup } from "node:dns/promises";
import ipaddr from "ipaddr.js";
import { Agent, buildConnector, type Dispatcher } from "undici";
import { isProxied, throughProxy } from "./proxy.ts";
import { bare, inRange } from "./ranges.ts";

/** Which addresses a URL that a caller supplied may lead to. */
export interface OutboundRules {
  /** Host names, addresses and CIDR ranges that may be reached even if they are private. */
  allow: string[];
  /** Nothing else may be reached, public or not. */
  allowOnly?: boolean;
}

type Resolver = (host: string) => Promise<string[]>;

class AddressRefused extends Error {
  override name = "AddressRefused";
  readonly code = "ADDRESS_REFUSED";
}

const GLOBAL_V6 = ipaddr.parseCIDR("2000::/3");

/** Whether text is a host name, an address or a CIDR range. */
export function isAllowEntry(entry: string): boolean {
  return ipaddr.isValidCIDR(entry) || ipaddr.IPv6.isValid(bare(entry)) || /^[\w-]+(\.[\w-]+)*\.?$/.test(entry);
}

const notListed = (host: string): string => `${host} is not on the outbound allow list`;

/** Whether no address that `name` could have would let it pass. */
function isRuledOut({ allow, allowOnly = false }: OutboundRules, name: string): boolean {
  const mayMatch = (entry: string): boolean =>
    bare(entry) === name || ipaddr.isValidCIDR(entry) || ipaddr.isValid(bare(entry));
  return allowOnly && !allow.some(mayMatch);
}

/** Why `host`, found at `address`, may not be reached; undefined if it may. */
export function addressFault({ allow, allowOnly }: OutboundRules, host: string, address: string): string | undefined {
  // An IPv4 address in IPv6 form is checked as IPv4. Tunnels and NAT64 have ranges of their own, and are refused.
  const parsed = ipaddr.process(address);
  if (allow.some((entry) => bare(entry) === bare(host) || inRange(parsed, entry))) return undefined;
  if (allowOnly) return notListed(host);
  const isPublic = parsed.range() === "unicast" && (parsed.kind() === "ipv4" || parsed.match(GLOBAL_V6));
  return isPublic ? undefined : `${host} is not a public address, and is not on the outbound allow list`;
}

/** What can be told of a URL without a look-up, so that a caller hears of it at once. The connection is checked anyway. */
export function urlFault(rules: OutboundRules, url: string): string | undefined {
  const { hostname, username, password } = new URL(url);
  if (username || password) return "must not hold a user name or password";
  const host = bare(hostname);
  if (host === "localhost") return addressFault(rules, host, "127.0.0.1");
  return ipaddr.isValid(host) ? addressFault(rules, host, host) : undefined;
}

const resolveAll: Resolver = async (host) => (await lookup(host, { all: true })).map(({ address }) => address);

/**
 * Checks at connection time, and dials the very address that it checked, so a name cannot change in between. A proxy is
 * given that address too.
 */
export function guardedConnector(
  rules: OutboundRules,
  resolve: Resolver = resolveAll,
  dial: buildConnector.connector = throughProxy(buildConnector({})),
): buildConnector.connector {
  async function permitted(host: string, viaProxy: boolean): Promise<string[]> {
    // A look-up is traffic too: it carries a name of the caller's choice to that name's servers.
    if (isRuledOut(rules, host)) throw new AddressRefused(notListed(host));
    // A name on the list may have any address, so the proxy can look it up where this machine cannot.
    if (viaProxy && rules.allow.some((entry) => bare(entry) === host)) return [host];
    const addresses = ipaddr.isValid(host) ? [host] : await resolve(host);
    const allowed = addresses.filter((address) => !addressFault(rules, host, address));
    if (allowed.length > 0) return allowed;
    throw new AddressRefused(addresses[0] ? addressFault(rules, host, addresses[0]) : `${host} has no address`);
  }
  return (options, callback) => {
    const host = bare(options.hostname);
    const servername = ipaddr.isValid(host) ? undefined : host;
    const attempt = ([address, ...others]: string[]): void =>
      dial({ ...options, hostname: address as string, servername }, (...outcome) =>
        outcome[0] && others.length > 0 ? attempt(others) : callback(...outcome),
      );
    permitted(host, isProxied(options))
      .then(attempt)
      .catch((error: Error) => callback(error, null));
  };
}

export function guardedDispatcher(rules: OutboundRules): Dispatcher {
  return new Agent({ connect: guardedConnector(rules) });
}

export function isLoopback(host: string): boolean {
  const name = bare(host);
  return name === "localhost" || (ipaddr.isValid(name) && ipaddr.process(name).range() === "loopback");
}
