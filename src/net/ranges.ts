import ipaddr from "ipaddr.js";

/** A host without its brackets or final dot, in lower case. */
export const bare = (host: string): string => host.replace(/^\[|\]$|\.$/g, "").toLowerCase();

/** Whether an address is the one that `entry` names, or lies in its CIDR range. */
export function inRange(address: ipaddr.IPv4 | ipaddr.IPv6, entry: string): boolean {
  if (ipaddr.isValidCIDR(entry)) {
    const range = ipaddr.parseCIDR(entry);
    return address.kind() === range[0].kind() && address.match(range);
  }
  return ipaddr.isValid(bare(entry)) && ipaddr.process(bare(entry)).toString() === address.toString();
}
