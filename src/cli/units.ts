import { type Priced, unitWarnings } from "../authority/budget-text.ts";
import type { HubLink } from "../sdk/hub-link.ts";
import { note } from "./output.ts";

/** Says which of the units that were given a limit the hub cannot enforce. */
export async function warnOfUnits(hub: HubLink, units: string[]): Promise<void> {
  if (units.length === 0) return;
  const resources: Priced[] = [];
  for await (const resource of hub.list<Priced>("resources", { limit: "500" })) resources.push(resource);
  for (const warning of unitWarnings(units, resources)) note(`warning: ${warning}`);
}
