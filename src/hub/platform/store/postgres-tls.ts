import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { ConnectionOptions, SecureVersion } from "node:tls";
import pg from "pg";

/** libpq's TLS settings. `pg` gives them other meanings, so they are taken out of the URL before it sees that. */

const MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

const VARIABLES = {
  sslmode: "PGSSLMODE",
  sslrootcert: "PGSSLROOTCERT",
  sslcert: "PGSSLCERT",
  sslkey: "PGSSLKEY",
  sslcrl: "PGSSLCRL",
  sslpassword: "",
  sslnegotiation: "PGSSLNEGOTIATION",
  ssl_min_protocol_version: "PGSSLMINPROTOCOLVERSION",
  ssl_max_protocol_version: "PGSSLMAXPROTOCOLVERSION",
};

type Settings = Partial<Record<keyof typeof VARIABLES, string>>;
type Environment = Record<string, string | undefined>;

export interface TlsPlan {
  /** The URL without its TLS settings. */
  connectionString: string;
  sslnegotiation: pg.ClientConfig["sslnegotiation"];
  /** To try in order. `false` is plain text. */
  attempts: (ConnectionOptions | false)[];
}

function settingsIn(url: string, env: Environment): { rest: string; settings: Settings } {
  const settings: Record<string, string | undefined> = {};
  for (const [name, variable] of Object.entries(VARIABLES)) settings[name] = env[variable] || undefined;
  if (env.PGREQUIRESSL === "1") settings.sslmode ??= "require";
  const [, base = url, query = ""] = /^([^?]*)\?(.*)$/s.exec(url) ?? [];
  const others: string[] = [];
  for (const pair of query.split("&").filter(Boolean)) {
    // In libpq's URLs a plus sign is no space.
    const [name = "", value = ""] = [...new URLSearchParams(pair.replaceAll("+", "%2B"))][0] ?? [];
    if (Object.hasOwn(VARIABLES, name)) settings[name] = value;
    else if (name === "ssl" && value === "true") settings.sslmode = "require";
    else if (/^(ssl|requiressl$)/i.test(name))
      throw new Error(`its URL has the setting ${name}; the TLS settings are ${Object.keys(VARIABLES).join(", ")}`);
    else others.push(pair);
  }
  return { rest: others.length > 0 ? `${base}?${others.join("&")}` : base, settings };
}

function tlsOptions(mode: string, settings: Settings, env: Environment): ConnectionOptions {
  /** libpq passes over a named file that is missing, and then verifies nothing. Here that is an error. */
  function read(name: keyof Settings, standard: string): Buffer | undefined {
    const path = settings[name] || join(env.HOME || homedir(), ".postgresql", standard);
    if (!settings[name] && !existsSync(path)) return undefined;
    try {
      return readFileSync(path);
    } catch (error) {
      throw new Error(`${name} cannot be read: ${(error as Error).message}`);
    }
  }
  const system = settings.sslrootcert === "system";
  const ca = system ? undefined : read("sslrootcert", "root.crt");
  // Node would take an empty list to mean its own authorities.
  if (ca && !ca.includes("CERTIFICATE-----")) throw new Error("sslrootcert holds no PEM certificate");
  if (!ca && !system && mode.startsWith("verify"))
    throw new Error(`sslmode=${mode} needs sslrootcert: the authority's file, or "system" for a public authority`);
  const cert = read("sslcert", "postgresql.crt");
  const key = cert && read("sslkey", "postgresql.key");
  if (cert && !key) throw new Error("sslcert needs sslkey, the file of its private key");
  return {
    ca,
    cert,
    key,
    passphrase: settings.sslpassword,
    crl: ca && read("sslcrl", "root.crl"),
    minVersion: (settings.ssl_min_protocol_version || undefined) as SecureVersion | undefined,
    maxVersion: (settings.ssl_max_protocol_version || undefined) as SecureVersion | undefined,
    // With an authority at hand, every mode checks the chain.
    rejectUnauthorized: system || ca !== undefined,
    ...(mode !== "verify-full" && { checkServerIdentity: () => undefined }),
  };
}

const isUnixSocket = (connectionString: string): boolean =>
  new pg.Client({ connectionString, ssl: false, sslnegotiation: "postgres" }).host.startsWith("/");

/** It reads the files, so a connection that is made later gets a renewed certificate. */
export function tlsPlan(url: string, env: Environment = process.env): TlsPlan {
  const { rest, settings } = settingsIn(url, env);
  const { sslrootcert, sslnegotiation } = settings;
  const mode = settings.sslmode ?? (sslrootcert === "system" ? "verify-full" : "prefer");
  if (!MODES.includes(mode)) throw new Error(`sslmode is "${mode}", and must be one of ${MODES.join(", ")}`);
  if (sslrootcert === "system" && mode !== "verify-full")
    throw new Error("sslrootcert=system needs sslmode=verify-full, since anyone can get a public certificate");
  if (sslnegotiation === "direct" && MODES.indexOf(mode) < MODES.indexOf("require"))
    throw new Error("sslnegotiation=direct needs sslmode=require, or a stricter one");
  if (mode === "disable" || isUnixSocket(rest))
    return { connectionString: rest, sslnegotiation: "postgres", attempts: [false] };
  const tls = tlsOptions(mode, settings, env);
  const attempts: TlsPlan["attempts"] = mode === "allow" ? [false, tls] : mode === "prefer" ? [tls, false] : [tls];
  return { connectionString: rest, sslnegotiation: sslnegotiation as TlsPlan["sslnegotiation"], attempts };
}
