import type { Reloaded } from "../hub/index.ts";
import { fields } from "./layout.ts";

export const NOT_RELOADED = "the old policies stay in force, and so do the old principals";

/** What a reload changed, and what it could not. */
export function describeReload({ policiesChanged, principals, needsRestart }: Reloaded): string {
  const { added = [], changed = [], removed = [], keptDisabled = [] } = principals ?? {};
  const same = added.length + changed.length + removed.length === 0;
  return `Reloaded.\n${fields({
    Policies: policiesChanged ? "changed" : "unchanged",
    Principals: principals ? (same ? "unchanged" : "changed") : "not read, since the hub has no config file",
    Added: added.join(", "),
    Changed: changed.join(", "),
    Removed: removed.join(", "),
    "Still disabled by an admin": keptDisabled.join(", "),
    "Needs a restart": needsRestart.join(", "),
  })}`;
}
