/** Whose allowance a request counts against. It is only ever made from what the request has proved. */
export interface Payer {
  kind: "principal" | "peer" | "address";
  id: string;
  /** The root principal of the work, if that is someone else. Each has a share of its own. */
  for?: string;
  /** An allowance apart, for what the payer's other traffic must not crowd out. */
  apart?: "login" | "session" | "feed" | "leases" | "receipts";
}

export const keyOf = ({ kind, id }: Payer): string => `${kind} ${id}`;

export const nameOf = ({ kind, id }: Payer): string => (kind === "principal" ? id : `the ${kind} ${id}`);
