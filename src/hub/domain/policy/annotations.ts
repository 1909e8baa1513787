/** The annotations that the hub reads, and what is taken for a slip in one of them. */

type Annotations = Record<string, string | null>;

export const ANNOTATIONS = ["id", "approval", "quorum", "deadline", "description", "logOnly"];

/** What other products call a policy that only logs. */
const MEANS_LOG_ONLY = ["log", "dryrun", "shadow", "audit", "auditonly", "monitor", "reportonly", "mode"];

export const isLogOnly = (annotations: Annotations): boolean => "logOnly" in annotations && !annotations.logOnly;

/** Whether so many letters added, dropped or replaced turn one word into the other. */
function within(edits: number, a: string, b: string): boolean {
  if (a === "" || b === "") return a.length + b.length <= edits;
  const [restA, restB] = [a.slice(1), b.slice(1)];
  if (a[0] === b[0]) return within(edits, restA, restB);
  return edits > 0 && (within(edits - 1, restA, b) || within(edits - 1, a, restB) || within(edits - 1, restA, restB));
}

function meantBy(key: string): string | undefined {
  const folded = key.toLowerCase().replaceAll("_", "");
  if (MEANS_LOG_ONLY.includes(folded)) return "logOnly";
  return ANNOTATIONS.find((known) => within(known === "id" ? 0 : 2, folded, known.toLowerCase()));
}

/** Annotations that the hub would pass over, so that a policy would refuse what it was meant to log or to hold. */
export function slipsIn(annotations: Annotations): string[] {
  return Object.entries(annotations).flatMap(([key, value]) => {
    if (key === "logOnly" && value) return "@logOnly takes no value; to enforce the policy, remove the annotation";
    const meant = ANNOTATIONS.includes(key) ? undefined : meantBy(key);
    return meant ? `@${key} is no annotation of the hub's; write @${meant}` : [];
  });
}
