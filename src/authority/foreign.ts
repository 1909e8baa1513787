/** A principal of another hub is `<its id there>~<this hub's name for that peer>`. No local id holds a "~". */

export const foreignId = (id: string, peer: string): string => `${id}~${peer}`;

export const isForeign = (id: string): boolean => id.includes("~");

/** The peer is undefined for one of this hub's own. */
export function homeOf(id: string): { name: string; peer: string | undefined } {
  const [name = "", peer] = id.split("~");
  return { name, peer };
}

/** The peers that have a member in a chain. */
export const peersIn = (chain: readonly string[]): string[] => [
  ...new Set(chain.flatMap((id) => homeOf(id).peer ?? [])),
];
