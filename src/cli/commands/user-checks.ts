import type { Command } from "commander";
import { notEmpty } from "../input.ts";
import { examples, fromNow, table } from "../layout.ts";
import { note, oneLine, print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

/** The fields of the API's `Confirmation` that are shown. `--json` passes on all. */
interface Confirmation {
  user: string;
  status: string;
  confirmedAt: string;
  refreshToken: string;
  nextCheckAt: string | null;
  deadline: string | null;
  problem: string | null;
  /** Only in the answer to a check. */
  notAsked?: string | null;
}

type Options = SignInOptions & { json?: boolean };

async function show(method: "GET" | "POST", id: string, path: string, options: Options): Promise<void> {
  const found = await (await signIn(options)).api<Confirmation>(method, `users/${encodeURIComponent(id)}/${path}`);
  if (options.json) return printJson(found);
  const times = [found.confirmedAt, found.nextCheckAt, found.deadline].map((time) => (time ? fromNow(time) : "-"));
  print(
    table([
      ["USER", "STATUS", "CONFIRMED", "NEXT CHECK", "DEADLINE"],
      [found.user, found.status, ...times],
    ]),
  );
  if (found.notAsked) return note(`No check was made: ${oneLine(found.notAsked)}.`);
  if (found.problem) note(`The last check got no answer: ${oneLine(found.problem)}`);
  if (found.refreshToken === "none" && found.deadline)
    note(
      "The hub has no refresh token for this user, so it cannot ask their provider. They must sign in again before the deadline.",
    );
}

/** Adds its commands to `legate users`. */
export function registerUserChecks(users: Command): void {
  withSignIn(users.command("confirmation"))
    .description("show when a user's identity provider last vouched for them")
    .argument("<id>", "the user's id", notEmpty)
    .option("--json", "print the confirmation")
    .addHelpText("after", examples("legate users confirmation kim.3f9a1c2b7d40e815@corp"))
    .action((id: string, options: Options) => show("GET", id, "confirmation", options));

  withSignIn(users.command("check"))
    .description("ask a user's identity provider about them now (admins only)")
    .argument("<id>", "the user's id", notEmpty)
    .option("--json", "print the confirmation")
    .addHelpText("after", examples("legate users check kim.3f9a1c2b7d40e815@corp"))
    .action((id: string, options: Options) => show("POST", id, "check", options));
}
