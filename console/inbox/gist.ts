/** The line under a row's title in the inbox. */

const FACT_LENGTH = 48;
const MAX_FACTS = 4;
/** Of the characters before the place at which two long values part. */
const LEAD = 16;

function sharedLength(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

function shortened(fact: string, partsAt: number): string {
  const from = fact.length > FACT_LENGTH && partsAt > FACT_LENGTH - LEAD ? partsAt - LEAD : 0;
  const shown = fact.slice(from, from + FACT_LENGTH).replace(/\s+/g, " ");
  return `${from > 0 ? "…" : ""}${shown}${from + FACT_LENGTH < fact.length ? "…" : ""}`;
}

/** A line for each of several rows that have one title. It begins with the facts that the fewest of them share. */
export function gistsOf(rows: string[][]): string[] {
  const counts = new Map<string, number>();
  for (const fact of rows.flat()) counts.set(fact, (counts.get(fact) ?? 0) + 1);
  // In order, the fact that shares the longest beginning with another is next to it.
  const sorted = [...counts.keys()].sort();
  const partsAt = new Map(
    sorted.map((fact, place) => [
      fact,
      Math.max(sharedLength(fact, sorted[place - 1] ?? ""), sharedLength(fact, sorted[place + 1] ?? "")),
    ]),
  );
  return rows.map((facts) => {
    const rarest = [...facts].sort((a, b) => (counts.get(a) ?? 0) - (counts.get(b) ?? 0));
    const shown = rarest.slice(0, MAX_FACTS).map((fact) => shortened(fact, partsAt.get(fact) ?? 0));
    return [...shown, ...(facts.length > MAX_FACTS ? ["…"] : [])].join(" · ");
  });
}
