import type { Entry } from "../api/client.ts";
import { asList, asRecord } from "../content/shapes.ts";

/** The record repeats a request's words, and a denial, at each step. The view of the work says each of them once. */

/** The entry without its words. */
const silent = (entry: Entry): Entry => ({ ...entry, content: null });

/** The input of each task that a person started, by its delegation. The handoff's own entry has only the words. */
function inputsOf(entries: Entry[]): Map<unknown, unknown> {
  const inputs = new Map<unknown, unknown>();
  for (const { type, delegation, chain, content } of entries) {
    if ((type !== "task.requested" && type !== "task.started") || chain?.length !== 2) continue;
    const data = asList(content?.parts).flatMap((part) => asRecord(part).data ?? []);
    if (data.length > 0) inputs.set(delegation, data.length === 1 ? data[0] : data);
  }
  return inputs;
}

/** Only what an earlier one of these entries says is left out, so a reader who joined late misses nothing. */
export function condense(all: Entry[], isShown: (entry: Entry) => boolean, sought: number): Entry[] {
  const [inputs, entries] = [inputsOf(all), all.filter(isShown)];
  const intents = new Map<unknown, unknown>();
  const votes = new Map<unknown, unknown>();
  const denied = new Set<unknown>();

  function shown(entry: Entry, previous: Entry | undefined): Entry | [] {
    const { type, actor, delegation, data, content } = entry;
    if (type === "approval.decided") votes.set(data.approval, data.decision);
    if (type === "approval.decided" && data.decision === "deny") denied.add(delegation);
    if (type === "delegation.opened" && content) {
      intents.set(delegation, content.intent);
      if (inputs.has(delegation)) return { ...entry, content: { ...content, input: inputs.get(delegation) } };
      if (previous?.type === "message.posted" && previous.actor === actor && previous.content?.text === content.intent)
        return silent(entry);
    }
    if (type === "approval.requested" && data.kind === "handoff" && intents.has(delegation))
      return intents.get(delegation) === content?.intent ? silent(entry) : entry;
    if (type === "approval.settled" && data.status === "denied" && votes.get(data.approval) === "deny") return [];
    if (type === "approval.settled" && data.status === "approved" && votes.has(data.approval))
      return { ...entry, data: { ...data, reason: undefined } };
    if (type === "delegation.ended" && data.status === "denied" && denied.has(delegation)) return [];
    return entry;
  }
  return entries.flatMap((entry, place) => {
    const condensed = shown(entry, entries[place - 1]);
    return entry.id === sought ? entry : condensed;
  });
}
