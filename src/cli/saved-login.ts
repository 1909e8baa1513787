import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isObject, parseJson } from "../net/json.ts";
import type { Credentials } from "../sdk/credentials.ts";
import type { TokenReply } from "../sdk/renewing-token.ts";
import type { SavedLogin } from "./login-client.ts";

const MARGIN_MS = 35_000;
/** Longer than a request to the hub may take. */
const STALE_LOCK_MS = 45_000;

export function loginFile(): string {
  const { LEGATE_HOME, XDG_CONFIG_HOME } = process.env;
  return join(LEGATE_HOME || join(XDG_CONFIG_HOME || join(homedir(), ".config"), "legate"), "login.json");
}

export function readLogin(): SavedLogin | undefined {
  const file = loginFile();
  if (!existsSync(file)) return undefined;
  const parsed = parseJson(readFileSync(file, "utf8"));
  const login = "value" in parsed && isObject(parsed.value) ? parsed.value : {};
  if (["hub", "id", "accessToken", "refreshToken"].some((key) => typeof login[key] !== "string"))
    throw new Error(`${file} is damaged; delete it, and run \`legate login\``);
  return login as unknown as SavedLogin;
}

export function saveLogin(login: SavedLogin): void {
  const draft = `${loginFile()}.${process.pid}`;
  rmSync(draft, { force: true });
  writeFileSync(draft, JSON.stringify(login), { mode: 0o600, flag: "wx", flush: true });
  renameSync(draft, loginFile());
}

/** If two commands used one refresh token, the hub would take it for stolen. */
export async function withLoginLock<T>(work: () => Promise<T>): Promise<T> {
  const lock = `${loginFile()}.lock`;
  mkdirSync(dirname(lock), { recursive: true, mode: 0o700 });
  for (;;) {
    try {
      writeFileSync(lock, "", { flag: "wx" });
      break;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
      const since = statSync(lock, { throwIfNoEntry: false })?.mtimeMs;
      if (since !== undefined && Date.now() - since > STALE_LOCK_MS) rmSync(lock, { force: true });
      await sleep(25);
    }
  }
  return work().finally(() => rmSync(lock, { force: true }));
}

function currentToken({ hub, id }: SavedLogin): Promise<TokenReply> {
  return withLoginLock(async () => {
    let login = readLogin();
    if (login?.hub !== hub || login.id !== id) throw new Error(`${id} is no longer signed in; run \`legate login\``);
    if (login.expiresAt - Date.now() < MARGIN_MS) {
      login = await (await import("./login-client.ts")).refresh(login);
      saveLogin(login);
    }
    const expires_in = Math.floor((login.expiresAt - Date.now()) / 1000);
    return { access_token: login.accessToken, expires_in, scope: login.scope };
  });
}

/** The saved login, if there is one, and it is for `hub` where that is named. */
export function savedCredentials(hub?: string): Credentials | undefined {
  const login = readLogin();
  if (!login || (hub !== undefined && hub.replace(/\/+$/, "") !== login.hub)) return undefined;
  return { hub: login.hub, id: login.id, login: () => currentToken(login) };
}
