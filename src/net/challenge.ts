/** Text as RFC 6749 §5.2 and RFC 6750 §3 allow it: printable ASCII without double quote and backslash. */
export function headerText(text: string): string {
  return text.replaceAll('"', "'").replace(/[^\x20-\x5b\x5d-\x7e]/g, "?");
}

/** A `WWW-Authenticate` value (RFC 6750 §3). */
export function bearerChallenge(parameters: Record<string, string | undefined>): string {
  const given = Object.entries(parameters).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return `Bearer ${given.map(([name, value]) => `${name}="${headerText(value)}"`).join(", ")}`.trimEnd();
}
