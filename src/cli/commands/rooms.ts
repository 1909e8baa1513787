import type { Command } from "commander";
import { writeExact } from "../../authority/exact-json.ts";
import type { HubLink, Page } from "../../sdk/hub-link.ts";
import { notEmpty, wholeNumber } from "../input.ts";
import { examples, fields, fromNow, shorten, table } from "../layout.ts";
import { note, oneLine, print, printJson } from "../output.ts";
import { postOnce } from "../post-once.ts";
import { followRoom } from "../room-feed.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";
import { interruption } from "../signals.ts";

/** The fields of the API's `Room` and `Entry` that are shown. `--json` passes on all. */
interface Room {
  id: string;
  title: string;
  label: string | null;
  state: string;
  createdAt: string;
  matches?: { in: string; before: string; match: string; after: string }[];
}

interface Entry {
  id: number;
  at: string;
  type: string;
  actor: string | null;
  target: string | null;
  data: Record<string, unknown>;
  content: Record<string, unknown> | null;
}

interface Posted {
  unreached?: { reason: string }[];
  id: number;
  tasks: { agent: string; task?: string; refused?: { reason: string } }[];
}

type Options = SignInOptions & { json?: boolean };

const pathOf = (id: string): string => `rooms/${encodeURIComponent(id)}`;

/** Where a search found the room. */
const foundIn = ({ matches = [] }: Room): string =>
  matches.map((found) => `${found.in}: ${found.before}${found.match}${found.after}`.replace(/\s+/g, " ")).join("; ");

async function list(words: string[], options: Options & { label?: string; limit: number }): Promise<void> {
  const { label, limit } = options;
  const hub = await signIn(options);
  const items: Room[] = [];
  let next: string | null = null;
  // A page of a search ends when the hub has read enough, whether or not it is full.
  do {
    const query = new URLSearchParams({ q: words.join(" "), limit: String(limit - items.length) });
    if (label) query.set("label", label);
    if (next) query.set("cursor", next);
    const page: Page<Room> = await hub.api("GET", `rooms?${query}`);
    items.push(...page.items);
    next = page.next;
  } while (next && items.length < limit);
  const isSearch = items.some(({ matches }) => matches);
  const rows = items.map((room) => [
    room.id,
    room.state,
    fromNow(room.createdAt),
    shorten(room.label ?? "", 30),
    shorten(room.title, 60),
    ...(isSearch ? [shorten(foundIn(room), 160)] : []),
  ]);
  if (options.json) printJson(items);
  else if (rows.length === 0) note("No rooms.");
  else print(table([["ID", "STATE", "OPENED", "LABEL", "TITLE", ...(isSearch ? ["FOUND IN"] : [])], ...rows]));
  if (next) note(`These are the newest ${limit}; raise --limit for more.`);
}

function lineOf({ at, type, actor, target, data, content }: Entry): string {
  const who = [actor ?? "hub", target].filter(Boolean).join(" -> ");
  const fact = data.kind ?? data.state ?? data.status ?? data.decision ?? data.reason ?? data.change;
  const written = Object.values(content ?? {}).filter((value) => value !== null);
  const words = written.map((value) => (typeof value === "string" ? value : writeExact(value))).join(" ");
  return oneLine(`${at}  ${type}  ${who}  ${fact ? `[${fact}] ` : ""}${shorten(words, 2_000)}`);
}

/** Until Ctrl-C. */
async function follow(hub: HubLink, id: string, show: (entry: Entry) => void): Promise<void> {
  for await (const entry of followRoom<Entry>(hub, id, interruption())) {
    show(entry);
    if (process.stdout.destroyed || process.stdout.errored) return;
  }
}

async function show(id: string, options: Options & { follow?: boolean }): Promise<void> {
  const hub = await signIn(options);
  const room = await hub.api<Room & { participants: string[] }>("GET", pathOf(id));
  const { title: Title, label: Label, state: State, participants } = room;
  if (!options.json) print(`${fields({ Title, Label, State, Participants: participants.join(", ") })}\n`);
  const showEntry = (entry: Entry): void => print(options.json ? writeExact(entry) : lineOf(entry));
  if (options.follow) return follow(hub, id, showEntry);
  for await (const entry of hub.list<Entry>(`${pathOf(id)}/entries`)) showEntry(entry);
}

async function post(id: string, text: string, options: Options): Promise<void> {
  const hub = await signIn(options);
  const posted = await postOnce<Posted>(hub, `${pathOf(id)}/messages`, { text });
  const started = posted.tasks.flatMap(({ agent, task }) => (task ? `${agent} has the task ${task}.` : []));
  if (options.json) printJson(posted);
  else print(["Posted.", ...started].join("\n"));
  for (const { reason } of posted.unreached ?? []) note(`warning: ${reason}`);
  const refusals = posted.tasks.flatMap(({ agent, refused }) => (refused ? `${agent}: ${refused.reason}` : []));
  if (refusals.length > 0) throw new Error(`the message is posted, but gave no task to ${refusals.join("; ")}`);
}

async function remove(id: string, participant: string, options: Options): Promise<void> {
  const hub = await signIn(options);
  await hub.api("DELETE", `${pathOf(id)}/participants/${encodeURIComponent(participant)}`);
  if (options.json) printJson({ room: id, removed: participant });
  else print(oneLine(`${participant} is no longer in the room.`));
}

export function registerRooms(program: Command): void {
  const group = program
    .command("rooms")
    .description("list, read and post in rooms")
    .addHelpText("after", examples("legate rooms list", "legate rooms show ID --follow"));

  withSignIn(group.command("list"))
    .description("list your rooms, newest first")
    .argument(
      "[words...]",
      "list only the rooms with all of these in their title, label, requests, messages, results or agents",
    )
    .option("--label <label>", "list only the rooms with exactly this label", notEmpty)
    .option("--limit <n>", "the most rooms to list", wholeNumber(1, 500), 50)
    .option("--json", "print them as a list")
    .addHelpText("after", examples("legate rooms list security review"))
    .action(list);

  withSignIn(group.command("show"))
    .description("print a room's record, oldest first")
    .argument("<id>", "the room's id", notEmpty)
    .option("-f, --follow", "go on printing what happens, until Ctrl-C")
    .option("--json", "print one entry a line")
    .addHelpText("after", examples("legate rooms show ID --follow"))
    .action(show);

  withSignIn(group.command("post"))
    .description("post a message; each @agent in it is given a task")
    .argument("<id>", "the room's id", notEmpty)
    .argument("<text>", "the message", notEmpty)
    .option("--json", "print {id, tasks}")
    .addHelpText("after", examples('legate rooms post ID "@assistant summarise this"'))
    .action(post);

  withSignIn(group.command("remove"))
    .description("remove a participant, and revoke the work that they are part of in the room")
    .argument("<id>", "the room's id", notEmpty)
    .argument("<participant>", "a user, an agent or group:NAME", notEmpty)
    .option("--json", "print {room, removed}")
    .addHelpText("after", examples("legate rooms remove ID assistant"))
    .action(remove);
}
