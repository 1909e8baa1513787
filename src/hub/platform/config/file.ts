import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import {
  type Document,
  isMap,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  type Node,
  Parser,
  parseDocument,
  visit,
  type YAMLError,
} from "yaml";
import { z } from "zod";
import { Numeral, numberOf } from "../../../authority/exact-json.ts";
import { isObject, MAX_JSON_DEPTH } from "../../../net/json.ts";
import { readSecretFile } from "../../../net/secret-file.ts";
import { parseTypedJson, readTextFile } from "../../../net/text-file.ts";
import { variable } from "../../../net/variable.ts";
import { isPostgres } from "../store/driver.ts";
import { DEFINITIONS, type Definition } from "./principals.ts";
import { ConfigError, checkConfig, describeFault, type Fault, type HubConfig } from "./schema.ts";
import { withPathsFrom } from "./workload.ts";

/**
 * @limit Config file: The config file, and each file that it names, is at most {MAX_BYTES}. One map has at most
 * {MAX_KEYS} keys.
 */
const MAX_BYTES = 1024 * 1024;
const MAX_KEYS = 1_024;
const MAX_SYNTAX_ERRORS = 100;

/** What is likely to be behind a syntax error, by the look of its line. */
const HINTS: [RegExp, string][] = [
  [/^ *\t/, "indent with spaces"],
  [/^```/, "take out the Markdown fence"],
  [/[\s[]\$\{/, `inside { } or [ ], put "\${NAME}" in quotes`],
];

type Environment = Record<string, string | undefined>;

/** Where an amount of a budget or a price stands. */
const isAmount = (path: PropertyKey[]): boolean =>
  (path.at(-1) === "limit" && path.at(-3) === "budgets") || (path.at(-2) === "charge" && path.at(-4) === "operations");

/** Holds apart each number that a double would change. */
function keepDigits(document: Document): void {
  visit(document, {
    Scalar(place, node) {
      if (place === "key" || !Number.isFinite(node.value) || node.source === undefined) return;
      const digits = /^0[xo]/.test(node.source) ? String(BigInt(node.source)) : node.source.replace(/^\+/, "");
      if (Number(digits) === node.value && numberOf(digits) instanceof Numeral) node.value = new Numeral(digits);
    },
  });
}

/** `${NAME}`, or `${file:PATH}`, whose path may hold variables. */
const REFERENCE = /\$\{(?:(\w+)|file:((?:[^${}]|\$(?!\{)|\$\{\w+\})+))\}/g;

/** Whether `readFiles` reads what stands here. */
const takesPath = (path: PropertyKey[]): boolean =>
  /^(cards\.keys|tls\.(cert|key|clientCa)|\w+\.\d+\.(jwks|certificate|card|cardKeys|auth\.tls\.\w+))$/.test(
    path.join("."),
  );

/** Fills in references after parsing, and once, so that a value can neither change the file's structure nor name another. */
function expand(
  value: unknown,
  path: PropertyKey[],
  sources: { env: Environment; folder: string },
  faults: Fault[],
): unknown {
  if (value instanceof Numeral) return isAmount(path) ? value.digits : Number(value.digits);
  if (Array.isArray(value)) return value.map((item, index) => expand(item, [...path, index], sources, faults));
  if (typeof value === "object" && value !== null) {
    // A key with nothing after it, as when all its items are commented out, counts as absent. A blank price is not free.
    const entries = Object.entries(value).filter(([key, item]) => item !== null || isAmount([...path, key]));
    return Object.fromEntries(entries.map(([key, item]) => [key, expand(item, [...path, key], sources, faults)]));
  }
  if (typeof value !== "string") return value;
  // Taken as it stands, a misspelled reference would become a secret that anyone can guess.
  if (/\$\{|^\$[A-Z_][A-Z\d_]*$/.test(value.replace(REFERENCE, "-")))
    faults.push({
      path,
      message: `write an environment variable as \${NAME}, with no default, and a file as \${file:PATH}`,
    });
  if (/^[“”„‘’].*[“”‘’]$/.test(value)) faults.push({ path, message: 'is in curly quotes; use straight ones (")' });
  function fill(reference: string, name: string | undefined, file: string | undefined): string {
    if (name !== undefined) {
      const set = variable(name, sources.env);
      if (!set) faults.push({ path, message: `the environment variable ${name} is not set, or is empty` });
      return set ?? "";
    }
    const known = faults.length;
    const named = (file as string).trim().replace(REFERENCE, fill);
    // It is read with the other paths, so that a certificate is followed however it is named.
    if (faults.length > known || (reference === value && takesPath(path))) return named;
    try {
      return readSecretFile(resolve(sources.folder, named));
    } catch (error) {
      faults.push({ path, message: (error as Error).message });
      return "";
    }
  }
  return value.replace(REFERENCE, fill);
}

/** Puts a file's content in the place of its path, for the keys that take either. */
function readFiles(config: Record<string, unknown>, folder: string, faults: Fault[]): void {
  function read(parent: unknown, path: PropertyKey[], form: "json" | "pem"): void {
    const key = path.at(-1) as string;
    const name = isObject(parent) ? parent[key] : undefined;
    if (!isObject(parent) || typeof name !== "string" || name.includes("-----BEGIN ")) return;
    try {
      const text = readTextFile(resolve(folder, name), MAX_BYTES).replace(/\r\n?/g, "\n");
      const parsed = form === "json" ? parseTypedJson(text) : { value: text };
      if ("fault" in parsed) faults.push({ path, message: `the file ${parsed.fault}` });
      else parent[key] = parsed.value;
      if (path.at(-2) === "tls") parent.files = { ...(parent.files as object), [key]: resolve(folder, name) };
    } catch (error) {
      // What was taken for a path may be a private key that was pasted badly.
      const cause = /name too long/.test(`${error}`) ? "its name is too long" : `${error}`.split(": ").at(-1);
      faults.push({ path, message: key === "key" ? `cannot read the file: ${cause}` : (error as Error).message });
    }
  }
  for (const key of ["cert", "key", "clientCa"]) read(config.tls, ["tls", key], "pem");
  for (const list of ["users", "agents", "resources"]) {
    for (const [index, principal] of (Array.isArray(config[list]) ? config[list] : []).entries()) {
      read(principal, [list, index, "jwks"], "json");
      read(principal, [list, index, "certificate"], "pem");
      for (const key of ["cert", "key", "ca"]) read(principal?.auth?.tls, [list, index, "auth", "tls", key], "pem");
    }
  }
  const { notify } = isObject(config.approvals) ? config.approvals : { notify: [] };
  for (const [index, destination] of (Array.isArray(notify) ? notify : []).entries())
    read(destination?.email, ["approvals", "notify", index, "email", "ca"], "pem");
  read(config.cards, ["cards", "keys"], "json");
  for (const [index, agent] of (Array.isArray(config.agents) ? config.agents : []).entries()) {
    for (const key of ["card", "cardKeys"]) read(agent, ["agents", index, key], "json");
  }
}

/** The parser's words, less any that quote the file. */
function syntaxFault({ code, message }: YAMLError): string {
  if (code === "TAG_RESOLVE_FAILED") return "put a value that starts with ! in quotes";
  if (code === "BAD_DQ_ESCAPE") return "put a value that holds a backslash in single quotes";
  return message.replace(/(?<=\w): .*/s, "");
}

/**
 * How much of the source may be composed. That step recurses, and at the stack's end V8 may abort the process rather
 * than throw. It also compares each key with all before it, and builds every error though only the first is told.
 */
export function scanForLimits(source: string, maxKeys: number = MAX_KEYS): { end: number; fault?: string } {
  const parser = new Parser();
  let errors = 0;
  for (const lexeme of new Lexer().lex(source)) {
    for (const { type } of parser.next(lexeme)) if (type === "error") errors++;
    if (parser.stack.length > MAX_JSON_DEPTH)
      return { end: parser.offset, fault: `the file is nested more than ${MAX_JSON_DEPTH} levels deep` };
    const open = parser.stack.at(-1);
    const isKeys = open?.type === "block-map" || (open?.type === "flow-collection" && open.start.source === "{");
    if (isKeys && open.items.length > maxKeys + 1)
      return { end: parser.offset, fault: `a set of keys and values has more than ${maxKeys} keys` };
    if (errors > MAX_SYNTAX_ERRORS) return { end: parser.offset };
  }
  return { end: source.length };
}

/** In `{ disabled:true }` and `{ secret: a,b }`, YAML sees a key without a value. Where the first one begins. */
function strayWord(document: Document): number | undefined {
  let offset: number | undefined;
  visit(document, {
    Pair(_, { key, value }) {
      if (value === null) offset ??= (key as Node | null)?.range?.[0];
    },
  });
  return offset;
}

/** Where the deepest part of `path` that the file has begins. */
function offsetOf(document: Document, path: PropertyKey[]): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const step of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step) : undefined;
    node = isSeq(node) ? node.items[step as number] : pair?.value;
    offset = ((pair?.key ?? node) as Node | undefined)?.range?.[0] ?? offset;
  }
  return offset;
}

/** Reads a file in the config's form. `expected` says how to come by one. */
function readSettings<Checked extends object>(
  file: string,
  env: Environment,
  expected: string,
  check: (config: HubConfig) => { config: Checked } | { faults: Fault[] },
): { config: HubConfig; checked: Checked } {
  const lines = new LineCounter();
  const at = (offset: number, message: string): string => `${file}:${lines.linePos(offset).line}: ${message}`;
  let source: string;
  try {
    source = readTextFile(file, MAX_BYTES).replace(/\r\n?/g, "\n");
  } catch (error) {
    const advice = existsSync(file) ? "" : "; name the hub's config with --config, or write one with `legate init`";
    throw new ConfigError((error as Error).message + advice);
  }

  const { end, fault: excess } = scanForLimits(source);
  const options = { lineCounter: lines, prettyErrors: false, merge: true, logLevel: "error" } as const;
  const document = parseDocument(source.slice(0, end), options);
  if (excess) throw new ConfigError(at(end, excess));
  const [syntax] = [...document.errors, ...document.warnings];
  if (syntax) {
    // The parser takes a no-break space for a letter, and may stumble only on a later line.
    const unseen = /^[^#"'\n]*\u00a0/m.exec(source);
    if (unseen) throw new ConfigError(at(unseen.index, "the line holds a no-break space; type a plain one"));
    const line = source.split("\n")[lines.linePos(syntax.pos[0]).line - 1] ?? "";
    const key = /^[\s-]*(\w+):/.exec(line)?.[1];
    const hint = HINTS.find(([pattern]) => pattern.test(line))?.[1];
    throw new ConfigError(
      at(syntax.pos[0], `${key ? `${key}: ` : ""}${syntaxFault(syntax)}${hint ? `; ${hint}` : ""}`),
    );
  }
  if (!isMap(document.contents)) throw new ConfigError(at(0, `expected keys and values, starting with ${expected}`));

  const stray = strayWord(document);
  if (stray !== undefined) {
    const advice = /^\{[\w.]+\}/.test(source.slice(stray - 1))
      ? 'put an argument in braces in quotes, as in "{amount}"'
      : "put a space after each colon, a list in [ ], and a value that holds a comma in quotes";
    throw new ConfigError(at(stray, `column ${lines.linePos(stray).col}: expected "key: value"; ${advice}`));
  }

  let parsed: unknown;
  try {
    keepDigits(document);
    parsed = document.toJS();
    JSON.stringify(parsed);
  } catch {
    const alias = Math.max(0, source.search(/(?<=[\s[,])\*/));
    throw new ConfigError(at(alias, "an alias (*name) cannot be resolved; put a value that starts with * in quotes"));
  }

  const unset: Fault[] = [];
  const config = expand(parsed, [], { env, folder: dirname(file) }, unset) as HubConfig;
  if (unset.length === 0) readFiles(config, dirname(file), unset);
  const checked = unset.length > 0 ? { faults: unset } : check(config);
  if ("faults" in checked) {
    throw new ConfigError(
      checked.faults.map((fault) => at(offsetOf(document, fault.path), describeFault(fault))).join("\n"),
    );
  }
  return { config, checked: checked.config };
}

const onlyResources = z.strictObject({ resources: z.array(DEFINITIONS.resource) });

/** Reads a file that has only `resources`, as `legate resources add` drafts it. */
export function loadResources(file: string, env: Environment = process.env): Definition<"resource">[] {
  return readSettings<Definition<"resource">[]>(
    file,
    env,
    "resources; `legate resources add` drafts such a file",
    (config) => {
      const { data, error } = onlyResources.safeParse(config);
      if (error) return { faults: error.issues };
      // These go to the API, and the hub follows only its own config's files.
      for (const { auth } of data.resources) delete auth?.tls?.files;
      return { config: data.resources };
    },
  ).checked;
}

const sources = new WeakMap<HubConfig, { asRead: string; read: () => HubConfig }>();

/** How to read these settings again, if they are what `loadConfig` gave. A reload must not undo a program's own changes. */
export function sourceOf(settings: HubConfig): (() => HubConfig) | undefined {
  const source = sources.get(settings);
  return source && source.asRead === JSON.stringify(settings) ? source.read : undefined;
}

/**
 * Reads a config file. `${NAME}` is read from `env` and `${file:PATH}` from a file, and paths are made absolute from the file's folder.
 * @throws ConfigError naming the file, the line and the key of each fault. It never quotes the file, which holds secrets.
 */
export function loadConfig(file: string, env: Environment = process.env): HubConfig {
  const { config, checked } = readSettings(file, env, "url; `legate init` writes a config", checkConfig);
  const { database, policies } = checked;
  // A PostgreSQL database has no folder for a key file to stand in, so the config's is used.
  const key = checked.encryptionKey ?? (isPostgres(database) && { file: "legate.db.key", create: true });
  const settings = {
    ...config,
    ...(typeof key === "object" && { encryptionKey: { ...key, file: resolve(dirname(file), key.file) } }),
    ...(config.workloadIssuers && {
      workloadIssuers: config.workloadIssuers.map((issuer) => withPathsFrom(dirname(file), issuer)),
    }),
    ...(policies && { policies: resolve(dirname(file), policies) }),
    database: isPostgres(database) ? database : resolve(dirname(file), database),
  };
  const path = resolve(file);
  sources.set(settings, { asRead: JSON.stringify(settings), read: () => loadConfig(path, env) });
  return settings;
}
