import { existsSync } from "node:fs";
import { type Command, Option } from "commander";
import { variable } from "../net/variable.ts";
import type { Credentials } from "../sdk/credentials.ts";
import { secretInEnvironment } from "../sdk/files.ts";
import type { HubLink } from "../sdk/hub-link.ts";
import { UsageError } from "./failure.ts";
import { notEmpty } from "./input.ts";
import { savedCredentials } from "./saved-login.ts";

export const DEFAULT_CONFIG = "legate.yaml";

export interface SignInOptions {
  hub?: string;
  id?: string;
  tokenFile?: string;
  config?: string;
  as?: string;
}

/** Adds the options of a command that talks to a hub. A secret is never one: other users can read a command line. */
export function withSignIn(command: Command): Command {
  const option = (flags: string, text: string): Option =>
    new Option(flags, text).argParser(notEmpty).helpGroup("Sign-in:");
  // A file's secrets go to that file's hub only.
  const fromFile = (flags: string, text: string): Option => option(flags, text).conflicts(["hub", "id", "tokenFile"]);
  return command
    .addOption(fromFile("-c, --config <file>", `sign in from a hub's config (default: ./${DEFAULT_CONFIG})`))
    .addOption(fromFile("--as <id>", "a principal in that config (default: the first admin user)"))
    .addOption(option("--hub <url>", "a hub's URL, in place of a config (default: LEGATE_HUB)"))
    .addOption(
      option(
        "--id <id>",
        "who you are there (default: LEGATE_ID); the secret is LEGATE_SECRET, or in LEGATE_SECRET_FILE",
      ),
    )
    .addOption(option("--token-file <file>", "a platform's token, in place of a secret (default: LEGATE_TOKEN_FILE)"));
}

export async function fromConfig({ config, as }: SignInOptions, env?: NodeJS.ProcessEnv): Promise<Credentials> {
  const file = config ?? DEFAULT_CONFIG;
  const { loadConfig } = await import("../hub/platform/config/file.ts");
  const { configSchema } = await import("../hub/platform/config/schema.ts");
  const { url, users, agents, resources } = configSchema.parse(loadConfig(file, env));
  const saved = config === undefined && as === undefined ? savedCredentials(url) : undefined;
  if (saved) return saved;
  const id = as ?? users.find((user) => user.groups.includes("admin") && user.apiKey && !user.disabled)?.id;
  if (id === undefined) throw new UsageError(`${file} has no admin user with an apiKey; name someone with --as`);
  const principals = [...users.map((user) => ({ id: user.id, secret: user.apiKey })), ...agents, ...resources];
  const principal = principals.find((known) => known.id === id);
  if (!principal)
    throw new UsageError(
      `${file} has no user, agent or resource named ${id}; to sign in as one that was added by command, set LEGATE_HUB, LEGATE_ID and LEGATE_SECRET`,
    );
  if (!principal.secret)
    throw new UsageError(`${file} gives ${id} no apiKey or secret; add one there, and run \`legate reload\``);
  return { hub: url, id, secret: principal.secret };
}

function fromEnvironment(options: SignInOptions): Credentials {
  const { hub = variable("LEGATE_HUB"), id = variable("LEGATE_ID") } = options;
  const secret = secretInEnvironment();
  if (!hub) throw new UsageError("no hub is named: pass --hub or set LEGATE_HUB (with a config, use --as, not --id)");
  if (!/^https?:$/.test(URL.parse(hub)?.protocol ?? ""))
    throw new UsageError("the hub's URL must start with http:// or https://");
  const byToken = options.tokenFile ?? variable("LEGATE_TOKEN_FILE");
  const saved = secret || byToken ? undefined : savedCredentials(hub);
  if (saved && (id || saved.id) === saved.id) return saved;
  if (!id)
    throw new UsageError("you are not signed in at this hub: run `legate login`, or set LEGATE_ID and LEGATE_SECRET");
  // The library reads the variable, and refuses it beside LEGATE_SECRET.
  if (byToken) return { hub, id, tokenFile: options.tokenFile };
  if (!secret)
    throw new UsageError(
      `set LEGATE_SECRET to the API key or secret of ${id}, or LEGATE_SECRET_FILE to its file, or pass --token-file`,
    );
  return { hub, id, secret };
}

/** Options come first, then the environment, then the config in the current folder. A login serves its own hub only. */
function sourceOf(options: SignInOptions): "config" | "environment" | undefined {
  if (options.config || options.as) return "config";
  if (options.hub || options.id || options.tokenFile || variable("LEGATE_HUB")) return "environment";
  return existsSync(DEFAULT_CONFIG) ? "config" : undefined;
}

export function namesHub(options: SignInOptions): boolean {
  return sourceOf(options) !== undefined || savedCredentials() !== undefined;
}

export async function credentialsFor(options: SignInOptions): Promise<Credentials> {
  const source = sourceOf(options);
  if (source === "config") return fromConfig(options);
  if (source === "environment") return fromEnvironment(options);
  const saved = savedCredentials();
  if (saved) return saved;
  throw new UsageError(
    "no hub is configured: run `legate init` or `legate login`, pass --config, or set LEGATE_HUB, LEGATE_ID and LEGATE_SECRET",
  );
}

export async function signIn(options: SignInOptions): Promise<HubLink> {
  const credentials = await credentialsFor(options);
  const { HubLink } = await import("../sdk/hub-link.ts");
  return new HubLink(credentials, { exactNumbers: true });
}
