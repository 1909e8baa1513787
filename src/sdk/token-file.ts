import { createReadStream } from "node:fs";
import { resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import { cannotRead } from "../net/text-file.ts";
import { variable } from "../net/variable.ts";
import { LegateError } from "./error.ts";

/** The token that a platform, such as Kubernetes, keeps fresh in a file for its workload. */

/** @limit Tokens and sign-in: A token file is at most {MAX_BYTES}. */
const MAX_BYTES = 64 * 1024;

interface Given {
  tokenFile?: string;
  secret?: unknown;
  privateKey?: unknown;
  login?: unknown;
}

/** The file to sign in with, if any. A credential that was passed comes before one in the environment. */
export function tokenFileOf({ tokenFile, secret, privateKey, login }: Given): string | undefined {
  const other = secret || privateKey || login;
  if (tokenFile && other) throw new LegateError("not_configured", "pass only one of secret, privateKey and tokenFile");
  if (tokenFile) return resolve(tokenFile);
  const named = other ? undefined : variable("LEGATE_TOKEN_FILE");
  if (named && (variable("LEGATE_SECRET") || variable("LEGATE_SECRET_FILE")))
    throw new LegateError("not_configured", "set only one of LEGATE_SECRET, LEGATE_SECRET_FILE and LEGATE_TOKEN_FILE");
  return named ? resolve(named) : undefined;
}

export async function readTokenFile(file: string): Promise<string> {
  const bytes = await buffer(createReadStream(file, { end: MAX_BYTES })).catch((error: unknown) => {
    // What was taken for a path may be the token itself.
    const name = /eyJ[\w-]+\.[\w-]+\./.test(file) ? "the token file, whose path looks like a token" : file;
    throw new LegateError("not_configured", cannotRead(name, error).message.replace(file, name));
  });
  const token = bytes.toString().trim();
  // A program that rewrites the file in place leaves it empty for a moment.
  if (token === "") throw new LegateError("unavailable", `the token file ${file} is empty`);
  // A wrong path must not send some other secret to the hub.
  if (bytes.length > MAX_BYTES || !/^[\w-]+\.[\w-]+\.[\w-]+$/.test(token))
    throw new LegateError(
      "not_configured",
      `${file} must hold one JWT of at most ${MAX_BYTES} bytes, and nothing else`,
    );
  return token;
}
