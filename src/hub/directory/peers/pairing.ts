import { query, type Sql, type Tables } from "../../store/index.ts";
import type { Peer } from "./settings.ts";

/**
 * What is stored under a peer's id or its issuer. Rooms and the journal name a foreign principal by its peer's id
 * alone, so an id stands for one issuer for ever, and any other pairing is a `clash`.
 */
export async function pairingOf(sql: Sql, { id, issuer }: Peer): Promise<{ known?: Tables["peers"]; clash?: string }> {
  const known = await sql.one(
    query
      .selectFrom("peers")
      .selectAll()
      .where((where) => where.or({ id, issuer })),
  );
  if (!known || (known.id === id && known.issuer === issuer)) return { known };
  return { clash: `${known.id} stands for ${known.issuer}, and neither can be paired anew` };
}
