import { existsSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { type Command, InvalidArgumentError, Option } from "commander";
import { CSV_HEADER, csvRow } from "../../authority/audit/csv.ts";
import { escaped, printable } from "../../authority/audit/format.ts";
import { linesOf } from "../../authority/audit/lines.ts";
import type { StatementReader } from "../../authority/audit/statement.ts";
import type { Kept, Verified } from "../../authority/audit/verify.ts";
import { writeExact } from "../../authority/exact-json.ts";
import type { HubLink } from "../../sdk/hub-link.ts";
import { UsageError } from "../failure.ts";
import { bytesOf, notEmpty, readJsonFile, wholeNumber } from "../input.ts";
import { examples, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { DEFAULT_CONFIG, type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

const FILTERS = ["user", "agent", "resource", "room", "type", "logOnly", "since", "until"] as const;

/** Writes text that is already safe to print, no faster than it is read, until the reader leaves. */
async function pour(pieces: AsyncIterable<string>): Promise<void> {
  for await (const piece of pieces) if (await new Promise((done) => process.stdout.write(piece, done))) return;
}

/** The hub has already escaped what a terminal would obey. Whatever else answers at its URL is held to the same. */
async function* exportedBy(options: SignInOptions, room: string | undefined): AsyncGenerator<string> {
  const hub = await signIn(options);
  const body = await hub.download(room === undefined ? "audit/export" : `rooms/${encodeURIComponent(room)}/export`);
  for await (const line of linesOf(body)) if (line !== "") yield `${printable(line).replace(/\p{Cc}/gu, escaped)}\n`;
}

async function exportRecord({ room, ...options }: SignInOptions & { room?: string }): Promise<void> {
  const { config = DEFAULT_CONFIG, hub, id, as } = options;
  if (hub || id || as || (!options.config && !existsSync(config))) return pour(exportedBy(options, room));
  // An export keeps almost nothing, yet V8 would let its garbage grow to several times that before collecting it.
  setFlagsFromString("--heap-growing-percent=20 --semi-space-growth-factor=1");
  const { loadConfig } = await import("../../hub/platform/config/file.ts");
  const { exportJournal } = await import("../../hub/maintenance/export.ts");
  await pour(exportJournal(loadConfig(config), room));
}

function proofIn(file: string): Omit<Kept, "checkpoint"> {
  const { proof, from, to } = readJsonFile(file);
  if (Array.isArray(proof)) return { proof, from, to };
  throw new Error(`${file} holds no proof; save the output of \`legate audit proof\` in it`);
}

/** The file is a checkpoint as the API gives it, an earlier export, or the bare JWS. */
async function keptIn(file: string, proofFile: string | undefined, read: StatementReader): Promise<Kept> {
  let start = "";
  for await (const line of linesOf(bytesOf(file))) {
    start += line;
    if (start.length > 16_384) break;
  }
  const jws = /"checkpoint"\s*:\s*"([^"]*)"/.exec(start)?.[1] ?? start.trim();
  const checkpoint = await read("checkpoint", jws).catch(({ message }) => {
    throw new Error(`${file}: ${message}`);
  });
  return { checkpoint, ...(proofFile && proofIn(proofFile)) };
}

function describe({ issuer, exportedAt, size, root, room, since, entries, erased }: Verified, kept?: Kept): string {
  const part = room === null ? "the whole journal" : `room ${room}${since > 1 ? `, from entry ${since} on` : ""}`;
  return [
    `Verified ${entries} entries (${erased} erased): ${part}.`,
    `Exported by ${issuer} at ${exportedAt}, with ${size} entries sealed under the root ${root}.`,
    ...(kept ? [`It extends the kept checkpoint of ${kept.checkpoint.size} entries.`] : []),
  ].join("\n");
}

async function verify(
  file: string,
  options: { jwks: string; checkpoint?: string; proof?: string; json?: boolean },
): Promise<void> {
  if (options.proof && !options.checkpoint)
    throw new UsageError("--proof needs --checkpoint; pass the checkpoint that the proof starts from");
  const { BadRecord, statementReader } = await import("../../authority/audit/statement.ts");
  const { verifyExport } = await import("../../authority/audit/verify.ts");
  const { onNode } = await import("../../authority/audit/on-node.ts");
  const read = statementReader(readJsonFile(options.jwks), onNode);
  const kept = options.checkpoint ? await keptIn(options.checkpoint, options.proof, read) : undefined;
  const verified = await verifyExport(linesOf(bytesOf(file)), read, onNode, kept).catch((error) => {
    throw error instanceof BadRecord ? new Error(`${file} does not verify: ${error.message}`) : error;
  });
  if (options.json) printJson(verified);
  else print(describe(verified, kept));
}

type QueryOptions = SignInOptions & Partial<Record<(typeof FILTERS)[number], string>> & { format: string };

/** A mistyped id would otherwise read as a sign that nothing was done. */
async function warnOfUnknownIds(hub: HubLink, { room, ...filters }: Record<string, string>): Promise<void> {
  const within: Record<string, string> = room ? { room } : {};
  const hasNone = async (filter: object): Promise<boolean> =>
    !!(await hub.list("entries", { ...within, ...filter, limit: "1" }).next()).done;
  if (room && (await hasNone({}))) return note(`warning: no entry is in the room ${room}; check its id`);
  for (const kind of ["user", "agent", "resource"])
    if (filters[kind] && (await hasNone({ [kind]: filters[kind] })))
      note(`warning: no entry${room ? " in this room" : ""} names the ${kind} ${filters[kind]}; check its id`);
}

async function* found(options: QueryOptions): AsyncGenerator<string> {
  const hub = await signIn(options);
  const filters = Object.fromEntries(FILTERS.flatMap((name) => (options[name] ? [[name, options[name]]] : [])));
  const csv = options.format === "csv";
  let count = 0;
  // Nothing is printed until the hub has accepted the query.
  for await (const entry of hub.list<object>("entries", { ...filters, limit: "500" })) {
    if (csv) yield (count++ === 0 ? CSV_HEADER : "") + csvRow(entry);
    else yield (count++ === 0 ? "[\n" : ",\n") + printable(writeExact(entry));
  }
  if (count === 0) {
    await warnOfUnknownIds(hub, filters);
    yield csv ? CSV_HEADER : "[]\n";
  } else if (!csv) yield "\n]\n";
}

async function erase(
  options: SignInOptions & { room?: string; entry?: number[]; reason?: string; json?: boolean },
): Promise<void> {
  const { room, entry: entries, reason } = options;
  if (!room && !entries) throw new UsageError("name what to erase, with --room or --entry");
  const hub = await signIn(options);
  const done = await hub.api<{ erased: number; records: number[] }>("POST", "audit/erasures", {
    room,
    entries,
    reason,
  });
  if (options.json) printJson(done);
  else if (done.erased === 0) print("There was no content left to erase.");
  else print(`Erased the content of ${done.erased} entries, as recorded in entry ${done.records.join(", ")}.`);
}

interface SinkStatus {
  id: string;
  type: string;
  failing: boolean;
  delivered: number;
  lag: { entries: number; seconds: number };
  checkpoint: number | null;
  rejected: number;
  shortened: number;
  lastError: { message: string; at: string } | null;
}

async function sinks(options: SignInOptions & { json?: boolean }): Promise<void> {
  const { items } = await (await signIn(options)).api<{ items: SinkStatus[] }>("GET", "audit/sinks");
  if (items.some(({ failing }) => failing)) process.exitCode = 1;
  if (options.json) return printJson(items);
  if (items.length === 0) return print("There are no sinks. List them under audit.sinks in the hub's config.");
  const rows = items.map(({ id, type, failing, delivered, lag, checkpoint, rejected, shortened, lastError }) => [
    id,
    type,
    failing ? "failing" : "ok",
    String(delivered),
    lag.entries === 0 ? "none" : `${lag.entries} entries, ${Math.round(lag.seconds)} s`,
    String(checkpoint ?? "none"),
    String(rejected + shortened),
    lastError ? `${lastError.at} ${lastError.message}` : "none",
  ]);
  print(table([["SINK", "TYPE", "STATE", "DELIVERED", "LAG", "CHECKPOINT", "INCOMPLETE", "LAST ERROR"], ...rows]));
}

function time(value: string): string {
  if (/^\d{4}-\d\d-\d\d(T.+(Z|[+-]\d\d:\d\d))?$/.test(value)) return value;
  throw new InvalidArgumentError("It must be a date, or a time with its zone: 2026-03-01 or 2026-03-01T09:00:00Z.");
}

export function registerAudit(program: Command): void {
  const group = program
    .command("audit")
    .description("export, verify, match, query and erase the journal, and list its sinks")
    .addHelpText(
      "after",
      examples("legate audit export > journal.jsonl", "legate audit verify journal.jsonl --jwks jwks.json"),
    );

  withSignIn(group.command("export"))
    .description("print the signed journal as JSON Lines, from the config's database or from a hub that you sign in to")
    .option("--room <id>", "only this room, with a proof for each entry", notEmpty)
    .addHelpText(
      "after",
      examples(
        "legate audit export --config legate.yaml > journal.jsonl",
        "legate audit export --hub https://hub.example.com > journal.jsonl",
      ),
    )
    .action(exportRecord);

  group
    .command("verify")
    .description("check an export offline; exit 1 and say where if it is bad")
    .argument("<file>", "the export, or - for standard input", notEmpty)
    .requiredOption("--jwks <file>", "the hub's public keys, from /.well-known/jwks.json", notEmpty)
    .option("--checkpoint <file>", "a checkpoint or an export from earlier, which this one must extend", notEmpty)
    .option("--proof <file>", "for a room's export, the consistency proof from that checkpoint", notEmpty)
    .option("--json", "print what was verified")
    .addHelpText("after", examples("legate audit verify journal.jsonl --jwks jwks.json --checkpoint kept.json"))
    .action(verify);

  const size = wholeNumber(0, Number.MAX_SAFE_INTEGER);
  withSignIn(group.command("proof"))
    .description("print the consistency proof that `legate audit verify` needs to hold a room's export to a checkpoint")
    .requiredOption("--from <size>", "the number of entries that the kept checkpoint covers", size)
    .requiredOption("--to <size>", "the number of entries that the export's checkpoint covers", size)
    .option("--json", "print JSON, as without it")
    .addHelpText("after", examples("legate audit proof --from 54 --to 115 > proof.json"))
    .action(async ({ from, to, ...options }) =>
      printJson(await (await signIn(options)).api("GET", `audit/consistency?from=${from}&to=${to}`)),
    );

  group
    .command("match")
    .description("verify two hubs' exports offline, and match their receipts; exit 1 if they differ")
    .argument("<first>", "one hub's export", notEmpty)
    .argument("<second>", "the other hub's export", notEmpty)
    .requiredOption("--jwks <file...>", "each hub's public keys, in the same order")
    .option("--json", "print every handoff")
    .addHelpText("after", examples("legate audit match ours.jsonl theirs.jsonl --jwks ours.json theirs.json"))
    .action(async (first, second, options) => (await import("../match-exports.ts")).match(first, second, options));

  withSignIn(group.command("query"))
    .description(
      "list the entries that match every filter, oldest first; only admins and audit readers may leave out --room",
    )
    .option("--user <id>", "list only the entries by, to or on behalf of this user", notEmpty)
    .option("--agent <id>", "list only the entries by, to or through this agent", notEmpty)
    .option("--resource <id>", "list only the entries by or about this resource", notEmpty)
    .option("--room <id>", "list only the entries in this room", notEmpty)
    .option("--type <type>", "list only the entries of this type, such as delegation.opened", notEmpty)
    .option("--log-only <policy>", "list only what this log-only policy would have stopped; * for any", notEmpty)
    .option("--since <time>", "list only the entries at or after this time", time)
    .option("--until <time>", "list only the entries before this time", time)
    .addOption(new Option("--format <format>", "how to print the entries").choices(["json", "csv"]).default("json"))
    .addOption(new Option("--json", "the same as --format json").conflicts("format"))
    .addHelpText("after", examples("legate audit query --agent specialist --since 2026-03-01 --format csv"))
    .action((options) => pour(found(options)));

  withSignIn(group.command("sinks"))
    .description("as an admin or a reader, show each sink's lag and last error; exit 1 if one is failing")
    .option("--json", "print the sinks")
    .addHelpText("after", examples("legate audit sinks"))
    .action(sinks);

  const entryId = wholeNumber(1, Number.MAX_SAFE_INTEGER);
  withSignIn(group.command("erase"))
    .description("as an admin, erase what was written in a room or in single entries, for good")
    .addOption(new Option("--room <id>", "erase what was written in this room").argParser(notEmpty).conflicts("entry"))
    .option("--entry <id...>", "erase what was written in these entries", (value, ids: number[] = []) => [
      ...ids,
      entryId(value),
    ])
    .option("--reason <text>", "the reason, which goes into the journal")
    .option("--json", "print {erased, records}")
    .addHelpText("after", examples('legate audit erase --room ID --reason "retention period over"'))
    .action(erase);
}
