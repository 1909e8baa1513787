import { createPrivateKey, createPublicKey, generateKeyPairSync, type JsonWebKey, type KeyObject } from "node:crypto";
import { existsSync, writeFileSync } from "node:fs";
import type { Command } from "commander";
import { writeExact } from "../../authority/exact-json.ts";
import { isObject, parseJson } from "../../net/json.ts";
import { parseTypedJson, readTextFile } from "../../net/text-file.ts";
import { UsageError } from "../failure.ts";
import { MAX_FILE_BYTES, notEmpty, readJsonFile } from "../input.ts";
import { examples, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";

const ALGORITHMS: Record<string, string> = {
  "P-256": "ES256",
  "P-384": "ES384",
  "P-521": "ES512",
  Ed25519: "EdDSA",
  RSA: "RS256",
};

function cardIn(file: string): Buffer {
  const text = readTextFile(file, MAX_FILE_BYTES);
  const parsed = parseTypedJson(text);
  if ("fault" in parsed) throw new Error(`the card ${parsed.fault}`);
  return Buffer.from(text);
}

async function check(source: string, options: { jwks?: string; json?: boolean }): Promise<void> {
  const { checkCard, checkCardAt, reportOf, withAddressWarnings } = await import("../../a2a/card/check.ts");
  const { keysIn } = await import("../../a2a/card/signature.ts");
  const keys = options.jwks === undefined ? undefined : keysIn(readJsonFile(options.jwks));
  if (keys?.length === 0) throw new UsageError(`${options.jwks} holds no key; expected {"keys": [...]}`);
  const checking = /^https?:\/\//i.test(source)
    ? checkCardAt(source, keys && { keys, url: undefined })
    : (async () => withAddressWarnings(await checkCard(cardIn(source), { keys })))();
  const report = reportOf(
    await checking.catch(({ message }: Error) => ({ signature: "none" as const, warnings: [], errors: [message] })),
  );
  if (options.json) printJson(report);
  else {
    print(
      table([
        ...(report.name ? [["Name", report.name]] : []),
        ["Usable", report.usable ? "yes" : "no"],
        ["Signature", report.signature],
        ...report.interfaces.map(({ url, binding, version }) => ["Interface", `${binding} ${version} ${url}`]),
        ...report.warnings.map((warning) => ["Warning", warning]),
        ...report.errors.map((error) => ["Error", error]),
      ]),
    );
  }
  if (report.errors.length > 0) throw new Error(report.errors.join("; "));
}

async function publicJwk(key: KeyObject, kid?: string): Promise<JsonWebKey & { kid: string; alg: string }> {
  const { calculateJwkThumbprint } = await import("jose");
  const jwk = createPublicKey(key).export({ format: "jwk" });
  const alg = ALGORITHMS[jwk.crv ?? jwk.kty ?? ""];
  if (!alg) throw new UsageError("the key must be P-256, P-384, P-521, Ed25519 or RSA");
  return { ...jwk, kid: kid ?? (await calculateJwkThumbprint(jwk)), alg, use: "sig" };
}

function readPrivateKey(file: string): { key: KeyObject; kid?: string } {
  const text = readTextFile(file, MAX_FILE_BYTES);
  const parsed = parseJson(text);
  const jwk = "value" in parsed && isObject(parsed.value) ? parsed.value : undefined;
  try {
    const key = jwk ? createPrivateKey({ key: jwk as JsonWebKey, format: "jwk" }) : createPrivateKey(text);
    return { key, kid: typeof jwk?.kid === "string" ? jwk.kid : undefined };
  } catch {
    throw new UsageError(`${file} is not a private key, as a JWK or as PEM without a passphrase`);
  }
}

async function sign(file: string, options: { key: string; kid?: string; jku?: string }): Promise<void> {
  const { readCard } = await import("../../a2a/card/read.ts");
  const { signCard } = await import("../../a2a/card/signature.ts");
  if (options.jku !== undefined && !/^https?:$/.test(URL.parse(options.jku)?.protocol ?? ""))
    throw new UsageError("--jku must be a URL that starts with http:// or https://");
  const card = readJsonFile(file);
  const { errors } = readCard(card);
  if (errors.length > 0) throw new Error(`${file} is not signed: ${errors.join("; ")}`);
  const { key, kid: own } = readPrivateKey(options.key);
  const { alg, kid } = await publicJwk(key, options.kid ?? own);
  print(writeExact(await signCard(card, key, { alg, kid, jku: options.jku }), undefined, 2));
}

async function keygen(options: { key: string; jwks: string; json?: boolean }): Promise<void> {
  for (const file of [options.key, options.jwks])
    if (existsSync(file))
      throw new Error(`${file} exists already; it is left as it is, so name another file with --key or --jwks`);
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const jwk = await publicJwk(privateKey);
  const save = (file: string, value: object, mode: number): void =>
    writeFileSync(file, `${JSON.stringify(value, undefined, 2)}\n`, { flag: "wx", mode });
  save(options.key, { ...jwk, ...privateKey.export({ format: "jwk" }) }, 0o600);
  save(options.jwks, { keys: [jwk] }, 0o644);
  if (options.json) printJson({ key: options.key, jwks: options.jwks, kid: jwk.kid });
  else note(`Wrote the private key to ${options.key}, and the key set to publish or pin to ${options.jwks}.`);
}

export function registerCard(program: Command): void {
  const checking = ["legate card check http://127.0.0.1:7422", "legate card check signed.json --jwks jwks.json"];
  const signing = ["legate card keygen", "legate card sign card.json --key card-key.json > signed.json"];
  const group = program
    .command("card")
    .description("check and sign Agent Cards")
    .addHelpText("after", examples(...signing, ...checking));

  group
    .command("check")
    .description("explain a card's problems; fails if it is unusable or its signature is invalid")
    .argument("<file|url>", "a file that holds a card, or the URL of an agent or of its card", notEmpty)
    .option("--jwks <file>", "verify with these keys only", notEmpty)
    .option("--json", "print {usable, name, interfaces, signature, warnings, errors}")
    .addHelpText("after", examples(...checking))
    .action(check);

  group
    .command("sign")
    .description("sign a card and print it, without any earlier signatures")
    .argument("<file>", "the card", notEmpty)
    .requiredOption("--key <file>", "the private key, as a JWK or PEM", notEmpty)
    .option("--kid <id>", "the key's id (default: its own, or its thumbprint)", notEmpty)
    .option("--jku <url>", "where the key set is published, on the card's origin", notEmpty)
    .option("--json", "change nothing, since a card is always printed as JSON")
    .addHelpText("after", examples(...signing))
    .action(sign);

  group
    .command("keygen")
    .description("make an ES256 key for signing cards, and its public key set")
    .option("--key <file>", "where the private key goes", notEmpty, "card-key.json")
    .option("--jwks <file>", "where the key set goes", notEmpty, "jwks.json")
    .option("--json", "print {key, jwks, kid}")
    .addHelpText("after", examples(...signing))
    .action(keygen);
}
