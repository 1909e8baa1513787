import { createInterface } from "node:readline/promises";
import { writeExact } from "../authority/exact-json.ts";
import { isObject } from "../net/json.ts";
import type { HubLink } from "../sdk/hub-link.ts";
import { UsageError } from "./failure.ts";
import { note, oneLine, print, printJson } from "./output.ts";

/** `legate resources review`. An admin accepts a definition by its digest, and so only the one that they were shown. */

interface Version {
  digest: string;
  definition: object;
}

interface Operation {
  name: string;
  state: string;
  scope?: string | string[];
  route?: string;
  pinned: Version | null;
  offered: Version | null;
}

type Changed = Operation & { pinned: Version; offered: Version };

const pathOf = (id: string): string => `resources/${encodeURIComponent(id)}/operations`;

export const operationsOf = (
  hub: HubLink,
  id: string,
  query: string = "",
): Promise<{ items: Operation[]; instructions: Operation | null }> => hub.api("GET", pathOf(id) + query);

/** A model reads characters that a terminal does not show, so they are spelled out. */
const visible = (value: unknown): string =>
  writeExact(value).replace(
    /[\p{Cf}\p{Co}\p{Default_Ignorable_Code_Point}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );

/** A line for each value in a definition, with its place. */
function linesOf(value: unknown, place: string = ""): string[] {
  const members = isObject(value) || Array.isArray(value) ? Object.entries(value) : [];
  if (members.length === 0) return [`${place}: ${visible(value)}`];
  const step = (key: string): string =>
    Array.isArray(value) ? `[${key}]` : /^\w+$/.test(key) ? `${place && "."}${key}` : `[${visible(key)}]`;
  return members.flatMap(([key, member]) => linesOf(member, place + step(key)));
}

function difference({ name, pinned, offered }: Changed): string {
  const [before, after] = [new Set(linesOf(pinned.definition)), new Set(linesOf(offered.definition))];
  const only = (sign: string, lines: Set<string>, others: Set<string>): string[] =>
    [...lines].filter((line) => !others.has(line)).map((line) => `  ${sign} ${line}`);
  return [`${oneLine(name)} has changed:`, ...only("-", before, after), ...only("+", after, before)].join("\n");
}

async function agrees(question: string): Promise<boolean> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  return /^y(es)?$/i.test((await terminal.question(question).finally(() => terminal.close())).trim());
}

export async function review(hub: HubLink, id: string, options: { accept?: string[]; json?: boolean }): Promise<void> {
  async function accept(name: string, digest: string): Promise<void> {
    const accepted = await hub.api("POST", `${pathOf(id)}/${encodeURIComponent(name)}/accept`, { digest });
    if (options.json) printJson(accepted);
    else print(`Accepted ${oneLine(name)}.`);
  }
  if (options.accept) {
    const named = options.accept.map((given) => /^([^@]+)@(.+)$/.exec(given));
    if (named.includes(null)) throw new UsageError("--accept takes TOOL@DIGEST, as a review prints it");
    for (const [, name, digest] of named as string[][]) await accept(name as string, digest as string);
    return;
  }

  const { items, instructions } = await operationsOf(hub, id, "?refresh=true");
  const changed = [...items, instructions].filter((one): one is Changed => one?.state === "changed");
  if (options.json) return printJson(changed);
  for (const { name, state } of items) if (state === "missing") note(`The server does not offer ${name}.`);
  if (changed.length === 0) print(`No tool of ${id} has changed.`);
  for (const operation of changed) {
    const { name, offered } = operation;
    print(difference(operation));
    if (!process.stdin.isTTY || !process.stdout.isTTY)
      print(`  To accept it: legate resources review ${id} --accept ${name}@${offered.digest}`);
    else if (await agrees("Accept it? [y/N] ")) await accept(name, offered.digest);
  }
}
