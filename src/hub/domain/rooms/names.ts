import { diffChars } from "diff";
import type { Sql } from "../../platform/store/index.ts";
import { activePrincipal, listPrincipals } from "../directory/principals.ts";
import { participantsOf } from "./rooms.ts";

/** Whom a message in a room can mention. Nobody learns the name of a person outside the room from this. */

export interface Named {
  id: string;
  name?: string;
}

export async function peopleIn(sql: Sql, room: string): Promise<Named[]> {
  const found = await Promise.all((await participantsOf(sql, room)).map((id) => activePrincipal(sql, id)));
  return found.flatMap((one) => (one?.kind === "user" ? { id: one.id, name: one.name } : []));
}

export async function mentionableIn(sql: Sql, room: string): Promise<Named[]> {
  const agents = (await listPrincipals(sql, "agent")).filter(({ disabled }) => !disabled);
  return [...agents.map(({ id }) => ({ id })), ...(await peopleIn(sql, room))];
}

/** The characters to add and remove, if that is few enough for a slip of the hand. */
function distance(typed: string, known: string): number {
  const most = typed.length < 3 ? 1 : typed.length < 8 ? 2 : 4;
  if (Math.abs(typed.length - known.length) > most) return Infinity;
  const changes = diffChars(typed, known, { ignoreCase: true, maxEditLength: most });
  return changes?.reduce((sum, { added, removed, count }) => sum + (added || removed ? count : 0), 0) ?? Infinity;
}

/** The id that was most likely meant: by its spelling, or by a word of the id or of the name. */
export function nearest(typed: string, known: Named[]): string | undefined {
  let best: { id?: string; distance: number } = { distance: Infinity };
  for (const { id, name = "" } of known) {
    const words = `${id} ${name}`.split(/[\s._@+~-]+/).filter((word) => word.length > 2);
    const found = Math.min(distance(typed, id), ...words.map((word) => distance(typed, word) + 0.5));
    if (found < best.distance) best = { id, distance: found };
  }
  return best.id;
}
