import { rmSync } from "node:fs";
import type { Command } from "commander";
import { DELEGATE, POWERS } from "../../authority/powers.ts";
import { UsageError } from "../failure.ts";
import { notEmpty } from "../input.ts";
import { examples } from "../layout.ts";
import type { SavedLogin } from "../login-client.ts";
import { note, oneLine, print } from "../output.ts";
import { loginFile, readLogin, saveLogin, withLoginLock } from "../saved-login.ts";

interface Options {
  hub?: string;
  scope?: string[];
  allowPlainHttp?: boolean;
}

async function hubIn({ hub = process.env.LEGATE_HUB || readLogin()?.hub, allowPlainHttp }: Options): Promise<string> {
  if (!hub) throw new UsageError("no hub is named: pass --hub or set LEGATE_HUB");
  const url = URL.parse(hub);
  if (!url || !/^https?:$/.test(url.protocol))
    throw new UsageError("the hub's URL must start with http:// or https://");
  const { isLoopback } = await import("../../net/address-guard.ts");
  if (url.protocol === "http:" && !isLoopback(url.hostname) && !allowPlainHttp)
    throw new UsageError("the hub's URL is plain HTTP beyond loopback; use https://, or pass --allow-plain-http");
  return url.origin + url.pathname.replace(/\/+$/, "");
}

/** Revoking a login ends the work that was started with it, which signing in again must not do. */
async function retire(earlier: SavedLogin): Promise<void> {
  const { hasLiveWork, revoke } = await import("../login-client.ts");
  if (!(await hasLiveWork(earlier))) return revoke(earlier);
  note("Your earlier login has work under way, so it is left to expire. To stop that work, revoke it in the console.");
}

async function login(options: Options): Promise<void> {
  const hub = await hubIn(options);
  const { signInAsDevice } = await import("../login-client.ts");
  const fresh = await signInAsDevice(hub, options.scope ?? [DELEGATE, ...POWERS], (url, code) => {
    note(`Open ${url}`);
    note(`and check that the page shows the code ${code}. Waiting for your answer there...`);
  });
  await withLoginLock(async () => {
    const earlier = readLogin();
    saveLogin(fresh);
    if (earlier) await retire(earlier).catch((error) => note(`Your earlier login was not revoked: ${error.message}`));
  });
  print(oneLine(`Signed in to ${hub} as ${fresh.id}.`));
}

function logout(): Promise<void> {
  return withLoginLock(async () => {
    const saved = readLogin();
    if (!saved) return print("You were not signed in.");
    rmSync(loginFile());
    const { revoke } = await import("../login-client.ts");
    await revoke(saved).catch((error) => {
      throw new Error(`the login is deleted here, but was not revoked at the hub: ${error.message}`);
    });
    print(oneLine(`Signed out of ${saved.hub}.`));
  });
}

export function registerLogin(program: Command): void {
  program
    .command("login")
    .description("sign in to a hub through a browser, on this or any other device")
    .option("--hub <url>", "the hub's URL (default: LEGATE_HUB, or the hub of the last login)", notEmpty)
    .option(
      "--scope <scope>",
      `a scope that this login may hand over, or one of the powers ${POWERS.join(", ")}; may be repeated (default: all of yours)`,
      (scope, earlier: string[] = []) => [...earlier, notEmpty(scope)],
    )
    .option("--allow-plain-http", "accept an http:// hub beyond loopback")
    .addHelpText("after", examples("legate login --hub https://hub.example.com"))
    .action(login);
  program
    .command("logout")
    .description("revoke the saved login and the work that was started with it, and delete it")
    .addHelpText("after", examples("legate logout"))
    .action(logout);
}
