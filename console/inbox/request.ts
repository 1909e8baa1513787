import { writeExact } from "../../src/authority/exact-json.ts";
import type { Schemas } from "../api/client.ts";
import { asList, asRecord, isRecord, type Loose } from "../content/shapes.ts";

/** Sorts a request into what an approver must read and what only carries it. */

type Approval = Schemas["Approval"];

const isId = (value: unknown): boolean => typeof value === "string" && /^[\w.:-]{1,64}$/.test(value);
const isMediaTypes = (value: unknown): boolean =>
  Array.isArray(value) &&
  value.every((type) => typeof type === "string" && /^[\w.+*-]{1,32}\/[\w.+*-]{1,64}$/.test(type));

/** What every A2A message has. Such a field is routine only while its value is an ordinary one. */
const ROUTINE: Record<string, (value: unknown) => boolean> = {
  messageId: isId,
  taskId: isId,
  contextId: isId,
  role: (value) => value === "ROLE_USER" || value === "user",
  acceptedOutputModes: isMediaTypes,
};

/** The hub reads these in the metadata of a handoff's message, and nowhere else. The approval shows what it made of them. */
const READ_BY_HUB = ["legate/skill", "legate/scope", "legate/budget", "legate/room", "legate/wording"];

export interface SortedRequest {
  /** To be shown in full, in this order. */
  values: unknown[];
  /** The names of the fields that only the exact request shows. */
  routine: string[];
  /** A handoff or an action says nothing of what will be sent. */
  isUndeclared: boolean;
}

const unlessEmpty = (fields: Loose): Loose[] => (Object.keys(fields).length > 0 ? [fields] : []);

/** A part that is only text or only data is shown as that. */
function partValue(part: unknown): unknown {
  const { text, data } = asRecord(part);
  return Object.keys(asRecord(part)).length === 1 ? (text ?? data ?? part) : part;
}

function withoutRoutine(fields: Loose, routine: string[], readByHub: string[]): Loose {
  const without = (from: Loose, isRoutine: (key: string) => boolean): Loose => {
    routine.push(...Object.keys(from).filter(isRoutine));
    return Object.fromEntries(Object.entries(from).filter(([key]) => !isRoutine(key)));
  };
  const kept = without(fields, (key) => Object.hasOwn(ROUTINE, key) && ROUTINE[key]?.(fields[key]) === true);
  if (!isRecord(kept.metadata)) return kept;
  const { metadata, ...rest } = kept;
  const [own] = unlessEmpty(without(metadata, (key) => readByHub.includes(key)));
  return own ? { ...rest, metadata: own } : rest;
}

/** Every field ends up in `values` or is named in `routine`: an agent may give any key a meaning. */
export function sortRequest({ kind, request, stepUp }: Pick<Approval, "kind" | "request" | "stepUp">): SortedRequest {
  const routine: string[] = [];
  if (stepUp)
    return { values: stepUp.reason === null ? [] : [{ reason: stepUp.reason }], routine, isUndeclared: false };
  const { content, ...given } = request ?? {};
  const { message, ...around } = asRecord(content);
  const { parts, ...envelope } = asRecord(message);
  const isMessage = asList(parts).length > 0;
  const shown = isMessage ? asList(parts).map(partValue) : content == null ? [] : [content];
  // An action's content is all the agent's own, whatever it looks like.
  const trimmed = (fields: Loose, readByHub: string[] = []): Loose =>
    kind === "action" ? fields : withoutRoutine(fields, routine, readByHub);
  const readByHub = kind === "handoff" ? READ_BY_HUB : [];
  const rest = isMessage ? Object.entries({ message: trimmed(envelope, readByHub), request: trimmed(around) }) : [];
  const fields = Object.entries(given).filter(([, value]) => value !== null && value !== "" && !shown.includes(value));
  return {
    values: [
      ...unlessEmpty(Object.fromEntries(fields)),
      ...shown,
      ...unlessEmpty(Object.fromEntries(rest.filter(([, value]) => Object.keys(value).length > 0))),
    ],
    routine,
    isUndeclared: content === null,
  };
}

/** How many of a request's values its row in the inbox is chosen from. */
const MAX_FACTS = 200;

function* factsIn(value: unknown, name = ""): Generator<string> {
  if (Array.isArray(value)) for (const item of value) yield* factsIn(item, name);
  else if (isRecord(value)) for (const [key, item] of Object.entries(value)) yield* factsIn(item, key);
  else yield `${name && `${name}: `}${typeof value === "string" ? value : writeExact(value)}`;
}

/** A request's values, each as `name: value`, and then what else could tell it from another. */
export function factsOf(approval: Approval): string[] {
  const { kind, request, budget, scope, rootIntent } = approval;
  const { description: _, ...call } = request ?? {};
  const facts: string[] = [];
  for (const fact of factsIn([budget, kind === "call" ? call : sortRequest(approval).values].filter(Boolean)))
    if (facts.push(fact) === MAX_FACTS) break;
  return [...new Set([...facts, ...factsIn(scope, "scope"), rootIntent])].filter(Boolean);
}
