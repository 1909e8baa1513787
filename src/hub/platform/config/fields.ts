import { X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { z } from "zod";
import { ANY_ID_PATTERN, ID_PATTERN } from "../../../authority/ids.ts";
import { SCOPE_LIMITS, scopeFault, splitScopes } from "../../../authority/scope.ts";

/** The kinds of value that the config file and the API share. */

export const id = z
  .string()
  .regex(ID_PATTERN, "must be 1 to 128 letters, digits or . _ @ + -, starting with a letter or digit");

/** Of one of this hub's principals, or of a peer's. */
export const anyId = z
  .string()
  .regex(
    ANY_ID_PATTERN,
    "must be 1 to 128 letters, digits or . _ @ + -, starting with a letter or digit; then perhaps ~ and a peer",
  );

/** PostgreSQL cannot store NUL, and UTF-8 cannot hold half a surrogate pair. */
export const text = (max: number): z.ZodString =>
  z
    .string()
    .max(max, `must be at most ${max} characters`)
    .refine((value) => !/[\0\p{Surrogate}]/u.test(value), "must not hold NUL or an unpaired surrogate");

/** One bare address, so that it can add no recipient or header to a message. */
export const emailAddress = z
  .string()
  .max(254)
  .regex(z.regexes.html5Email, "must be one email address, such as name@example.com");

export const displayName = text(128).refine(
  (name) => /^[^\p{Cc}\u2028\u2029]+$/u.test(name),
  "must be one line of text",
);

/** A client secret or a user's API key. */
export const secret = text(512).min(16, "must be at least 16 characters; make one with `openssl rand -base64 32`");

const scope = z.string().superRefine((value, context) => {
  const fault = scopeFault(value);
  if (fault) context.addIssue(fault);
});

/** A list; one value, or several with spaces between, may stand for it. */
export const listOf = <Item extends z.ZodType<string>>(
  item: Item,
  max: number,
): z.ZodType<string[], string | string[]> =>
  z.preprocess((value: string | string[], context) => {
    if (typeof value !== "string") return value;
    // A scope may hold a comma, so "a,b" could be one item or two.
    if (value.includes(",")) context.addIssue("holds a comma; write a list as [a, b]");
    return splitScopes(value);
  }, z.array(item).max(max)) as z.ZodType<string[], string | string[]>;

export const scopes = listOf(scope, SCOPE_LIMITS.count).refine(
  (list) => list.join("").length <= SCOPE_LIMITS.total,
  `must be at most ${SCOPE_LIMITS.total} characters in all`,
);

export const httpUrl = z
  .string()
  .max(2048)
  .superRefine((value, context) => {
    const url = /^https?:\/\/\S+$/i.test(value) ? URL.parse(value) : null;
    if (!url) context.addIssue("must be a URL that starts with http:// or https://");
    else if (url.username || url.password) context.addIssue("must not hold a user name or password");
  });

/** With no slash at its end. */
export const issuerUrl = httpUrl.transform((value, context) => {
  const url = new URL(value);
  // RFC 8414 §2: an issuer has no query and no fragment.
  if (url.search || url.hash) context.addIssue("must have no query or fragment");
  return url.origin + url.pathname.replace(/\/+$/, "");
});

const UNITS: Record<string, number> = { ms: 1, s: 1_000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION = /^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)$/;

function milliseconds(value: string): number {
  const [, amount, unit = ""] = DURATION.exec(value) ?? [];
  return Math.round(Number(amount) * (UNITS[unit] ?? Number.NaN));
}

/** A duration such as "5m", as milliseconds. */
export const duration = (min: string, max: string): z.ZodType<number, string> => {
  const error = "must be a number with a unit (ms, s, m, h or d), such as 5m";
  return z
    .string({ error })
    .regex(DURATION, error)
    .transform(milliseconds)
    .refine((ms) => ms >= milliseconds(min) && ms <= milliseconds(max), `must be between ${min} and ${max}`)
    .meta({ "x-duration": [min, max] });
};

/** `${NAME}` always gives text, so numbers and booleans are also read from text. */
export const count = (min: number, max: number): z.ZodType<number, number> =>
  z.preprocess(
    (value: number) => (typeof value === "string" && /^\d+$/.test(value) ? Number(value) : value),
    z.int().min(min).max(max),
  ) as z.ZodType<number, number>;

export const flag = z.preprocess(
  (value: boolean | string) => (value === "true" ? true : value === "false" ? false : value),
  z.boolean({ error: "must be true or false" }),
) as z.ZodType<boolean, boolean>;

export const pem = text(65_536).regex(/-----BEGIN /, "must be PEM text or, in the config file, the path of a PEM file");

export const certificate = pem.refine((value) => {
  try {
    return new X509Certificate(value).raw.length > 0;
  } catch {
    return false;
  }
}, "is not a certificate");

/** The paths behind some keys that hold PEM text. */
export const pemFiles = <Name extends string>(
  ...names: Name[]
): z.ZodOptional<z.ZodType<PemFiles<Name>, PemFiles<Name>>> =>
  z
    .partialRecord(z.enum(names), text(4096).min(1))
    .optional()
    .describe(
      "The files that are read again when they change, by the key whose text came from each. `loadConfig` fills it in from the paths, so only a program that builds its own settings sets it. The API refuses it.",
    ) as z.ZodOptional<z.ZodType<PemFiles<Name>, PemFiles<Name>>>;

type PemFiles<Name extends string> = Partial<Record<Name, string>>;

/** For `superRefine`, on settings that hold a certificate and its key. */
export function checkTls(
  { cert, key, ca }: { cert?: string; key?: string; ca?: string },
  context: z.RefinementCtx,
): void {
  try {
    if ((cert === undefined) === (key === undefined)) createSecureContext({ cert, key, ca });
    else context.addIssue("needs both cert and key, or neither");
  } catch (error) {
    context.addIssue(`cannot be used: ${(error as Error).message}`);
  }
}
