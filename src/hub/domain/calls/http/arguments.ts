import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import { isNumber, writeExact } from "../../../../authority/exact-json.ts";
import { essenceOf } from "../../../../authority/media-type.ts";
import { isObject, parseExactJson } from "../../../../net/json.ts";
import { type Denial, deny } from "../../delegation/rules.ts";
import type { Input, Operation } from "../operations.ts";
import { pathFor } from "./routes.ts";

/** A request's path, query and body become one set of arguments. The request that is sent is written from that set. */

export interface HttpRequest {
  method: string;
  /** The arguments in the path. */
  path: Input;
  query: string;
  /** The query of the resource's own URL, which goes with every call. */
  fixed: URLSearchParams;
  headers: Record<string, string | string[] | undefined>;
  body: Buffer | undefined;
}

export interface HttpArguments {
  input: Input;
  textual: string[];
  /** What stands for a body that is passed on unread. */
  details?: { body: { type: string | undefined; bytes: number; sha256: string } };
  /** The path with its query, and the body, for the arguments as they were judged. */
  write(judged: Input): { target: string; contentType?: string; body?: string | Buffer };
}

const FORM = "application/x-www-form-urlencoded";
const JSON_TYPE = /^application\/([\w.-]+\+)?json$/;
/** @limit Tool calls: A query or a form has at most {MAX_PARAMETERS} parameters. */
const MAX_PARAMETERS = 10_000;
/** The name of the argument that holds a JSON body which is not an object. */
const WHOLE_BODY = "body";

const utf8 = new TextDecoder("utf-8", { fatal: true });
const invalid = (reason: string): Denial => deny("invalid_input", reason);

/** A repeated name gives a list. */
function readForm(text: string, what: string): [string, string | string[]][] | Denial {
  // The parser would put U+FFFD in place of other bytes, and the resource would be sent that.
  for (const [run] of text.matchAll(/(?:%[89a-f][0-9a-f])+/gi))
    if (!isUtf8(Buffer.from(run.replaceAll("%", ""), "hex"))) return invalid(`${what} is not percent-encoded UTF-8`);
  const values = new Map<string, string[]>();
  const parameters = new URLSearchParams(text);
  if (parameters.size > MAX_PARAMETERS) return invalid(`${what} has more than ${MAX_PARAMETERS} parameters`);
  for (const [name, value] of parameters) values.get(name)?.push(value) ?? values.set(name, [value]);
  // Rack builds the items from the order of such names, which the arguments do not keep.
  if (
    [...values].filter(([name]) => name.includes("[][")).some(([, list], _, all) => list.length > 1 && all.length > 1)
  )
    return invalid(`${what} repeats a name such as items[][id]; number the items, as in items[0][id], or send JSON`);
  return [...values].map(([name, list]) => [name, list.length === 1 ? (list[0] as string) : list]);
}

const writeForm = (names: string[], input: Input): string =>
  names
    .flatMap((name) =>
      [input[name]].flat().map((value) => `${encodeURIComponent(name)}=${encodeURIComponent(String(value))}`),
    )
    .join("&");

type Body = { kind: "none" | "form" | "object" | "whole"; members: [string, unknown][] };

function readBody(type: string, body: Buffer | undefined): Body | Denial {
  if (!body?.length) return { kind: "none", members: [] };
  if (type !== FORM && !JSON_TYPE.test(type))
    return invalid(`the body must be application/json or ${FORM}; any other needs rawBody: true on the operation`);
  let text: string;
  try {
    text = utf8.decode(body);
  } catch {
    return invalid("the body is not UTF-8");
  }
  if (type === FORM) {
    const members = readForm(text, "the form");
    return "outcome" in members ? members : { kind: "form", members };
  }
  const parsed = parseExactJson(text);
  if ("fault" in parsed) return invalid(`the body ${parsed.fault}`);
  const { value } = parsed;
  return isObject(value)
    ? { kind: "object", members: Object.entries(value) }
    : { kind: "whole", members: [[WHOLE_BODY, value]] };
}

const spells = (value: unknown, text: unknown): boolean =>
  (typeof value !== "object" || isNumber(value)) && String(value) === text;

const namesIn = (members: [string, unknown][]): string[] => members.map(([name]) => name);

/** The call would mean something else without what the hub cannot pass on. */
function cannotPass({ headers }: HttpRequest, reads: boolean): Denial | undefined {
  if (reads && (Number(headers["content-length"]) > 0 || headers["transfer-encoding"]))
    return invalid("the body of a GET or a HEAD is not passed on; use the query, or a route that takes POST");
  if (headers["content-range"]) return invalid("Content-Range is not passed on; send the whole body");
  if (!/^(identity)?$/i.test(String(headers["content-encoding"] ?? "")))
    return invalid("Content-Encoding is not passed on; send the body uncompressed");
  return undefined;
}

export function readArguments(operation: Operation, request: HttpRequest): HttpArguments | Denial {
  const { method, path, fixed, body: bytes } = request;
  const reads = method === "GET" || method === "HEAD";
  const unfit = cannotPass(request, reads);
  if (unfit) return unfit;
  const contentType = request.headers["content-type"] as string | undefined;
  const type = essenceOf(contentType ?? "");
  const body = readBody(type, operation.rawBody ? undefined : bytes);
  if ("outcome" in body) return body;
  const given = readForm(request.query, "the query");
  if ("outcome" in given) return given;
  // The resource's own links may repeat what its URL says.
  const changed = [...given, ...body.members].find(
    ([name, value]) => fixed.has(name) && !spells(value, fixed.get(name)),
  );
  if (changed) return invalid(`${changed[0]} is set by the resource's url; leave it out`);
  const query = given.filter(([name]) => !fixed.has(name));

  // Each argument has one place. Otherwise policy could judge a value that the resource does not read.
  const listed = operation.query ?? (reads ? undefined : []);
  const unlisted = listed && namesIn(query).find((name) => !listed.includes(name));
  if (unlisted !== undefined)
    return invalid(
      `${operation.name} takes no query parameter ${unlisted}; an admin lists those that it takes under its query`,
    );
  const input = new Map(Object.entries(path));
  for (const [name, value] of [...query, ...body.members]) {
    // Many frameworks take this for the request's method.
    if (name === "_method") return invalid("_method is not passed on; use the method itself");
    const other = input.get(name);
    if (other !== undefined && !spells(value, other)) return invalid(`${name} is given twice, with different values`);
    input.set(name, value);
  }
  const [inQuery, inBody] = [namesIn(query), namesIn(body.members)];
  const misplaced = inBody.find((name) => listed?.includes(name) && !inQuery.includes(name));
  if (misplaced !== undefined) return invalid(`${misplaced} belongs in the query`);

  const isJson = body.kind === "object" || body.kind === "whole";
  const typed = new Set(isJson ? inBody : []);
  const raw = operation.rawBody && bytes?.length ? bytes : undefined;
  return {
    input: Object.fromEntries(input),
    textual: [...input.keys()].filter((name) => !typed.has(name)),
    details: raw && {
      body: { type: contentType, bytes: raw.length, sha256: createHash("sha256").update(raw).digest("hex") },
    },
    write(judged) {
      const search = [String(fixed), writeForm(inQuery, judged)].filter(Boolean).join("&");
      const target = pathFor(operation, judged) + (search && `?${search}`);
      if (body.kind === "none") return { target, contentType: raw && contentType, body: raw };
      if (body.kind === "form") return { target, contentType: FORM, body: writeForm(inBody, judged) };
      const value =
        body.kind === "whole" ? judged[WHOLE_BODY] : Object.fromEntries(inBody.map((name) => [name, judged[name]]));
      return { target, contentType: type, body: writeExact(value) };
    },
  };
}
