import { apiAs } from "./api.ts";
import type { Login } from "./stage.ts";
import { counted, type Terminal } from "./terminal.ts";

/** The fields of a journal entry that are shown. */
export interface Entry {
  type: string;
  actor: string | null;
  target: string | null;
  chain: string[] | null;
  data: {
    scope?: string[] | null;
    skill?: string;
    state?: string;
    status?: string;
    cause?: string;
    reason?: string;
    kind?: string;
    count?: number;
    decision?: string;
    operation?: string;
    outcome?: string;
    rule?: string;
    peer?: string;
    receipt?: { stage: string };
  };
  content: { text?: string; action?: string; answer?: unknown; operation?: string; input?: unknown } | null;
}

/** A room's entries, oldest first, from the hub's HTTP API. */
export async function readRecord(login: Login, room: string): Promise<Entry[]> {
  const api = apiAs(login);
  const entries: Entry[] = [];
  for (let query = ""; ; ) {
    const { items, next } = await api<{ items: Entry[]; next: string | null }>(`rooms/${room}/entries${query}`);
    entries.push(...items);
    if (next === null) return entries;
    query = `?${new URLSearchParams({ cursor: next })}`;
  }
}

export function longestChain(entries: Entry[]): string[] {
  return entries.reduce<string[]>(
    (longest, { chain }) => (chain && chain.length > longest.length ? chain : longest),
    [],
  );
}

function gistOf({ type, actor, target, data, content }: Entry): string {
  const scope = data.scope?.join(" ");
  switch (type) {
    case "delegation.opened":
      return `scope ${scope}`;
    case "delegation.ended":
      return `${data.status}: ${data.cause}`;
    case "token.issued":
      return `a ${data.kind} token`;
    case "resource.accessed":
      return `${target}, with a ${data.kind} token`;
    case "approval.requested":
      return content?.action ?? content?.operation ?? "";
    case "call.started":
      return `${target} ${data.operation} ${JSON.stringify(content?.input)}`;
    case "call.ended":
    case "call.refused":
      return `${target} ${data.operation}: ${data.outcome ?? data.rule}`;
    case "approval.decided":
      return `${actor}: ${data.decision}`;
    case "question.answered":
      return `${actor}: ${JSON.stringify(content?.answer)}`;
    case "receipt.issued":
      return `${data.receipt?.stage}, to ${data.peer}`;
    case "receipt.received":
      return `${data.receipt?.stage}, from ${data.peer}`;
    default:
      return data.reason ?? data.skill ?? data.state ?? content?.text ?? "";
  }
}

/** A line for each entry. Like entries that follow each other share one. */
export function showRecord(terminal: Terminal, entries: Entry[], hub: string = "the hub"): void {
  const rows: { type: string; text: string; count: number }[] = [];
  const chainOf = ({ chain, actor }: Entry): string => chain?.join(" -> ") ?? actor ?? "hub";
  const width = entries.reduce((widest, entry) => Math.max(widest, chainOf(entry).length), 0);
  for (const entry of entries) {
    const row = {
      type: entry.type,
      text: `${chainOf(entry).padEnd(width)}  ${gistOf(entry)}`,
      count: entry.data.count ?? 1,
    };
    const last = rows.at(-1);
    if (last?.type === row.type && last.text === row.text) last.count += row.count;
    else rows.push(row);
  }
  terminal.heading(`The room's record at ${hub}: ${counted(entries.length, "entry", "entries")}`);
  for (const { type, text, count } of rows) {
    const style = type.endsWith(".refused") ? "red" : "cyan";
    terminal.line("  ", [style, type.padEnd(19)], text, count > 1 ? ` (${count} times)` : "");
  }
}
