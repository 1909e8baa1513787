import type { Command } from "commander";
import { notEmpty } from "../input.ts";
import { examples, fromNow, table } from "../layout.ts";
import { print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

interface SigningKey {
  id: string;
  state: string;
  signsFrom: string;
  tokensUntil: string | null;
}

type Options = SignInOptions & { json?: boolean };

/** Each of these routes answers with all the keys. */
async function call(options: Options, method: "GET" | "POST", path: string): Promise<void> {
  const { items } = await (await signIn(options)).api<{ items: SigningKey[] }>(method, path);
  if (options.json) return printJson(items);
  const rows = items.map(({ id, state, signsFrom, tokensUntil }) => [
    id,
    state,
    fromNow(signsFrom),
    tokensUntil && state !== "revoked" ? fromNow(tokensUntil) : "",
  ]);
  print(table([["ID", "STATE", "SIGNS FROM", "RETIRES"], ...rows]));
}

export function registerKeys(program: Command): void {
  const group = program
    .command("keys")
    .description("list, rotate and revoke the hub's signing keys")
    .addHelpText("after", examples("legate keys rotate", "legate keys list"));
  const command = (name: string, description: string, example: string): Command =>
    withSignIn(group.command(name))
      .description(description)
      .option("--json", "print an array of keys")
      .addHelpText("after", examples(example));

  command("list", "list the signing keys, newest first", "legate keys list").action((options: Options) =>
    call(options, "GET", "keys"),
  );
  command("rotate", "publish a new key, which takes over once verifiers know it", "legate keys rotate").action(
    (options: Options) => call(options, "POST", "keys/rotate"),
  );
  command("revoke", "withdraw a leaked key now, so that nothing that it signed is accepted", "legate keys revoke -- ID")
    .argument("<key>", "the key's id; put -- before one that starts with a hyphen", notEmpty)
    .action((id: string, options: Options) => call(options, "POST", `keys/${encodeURIComponent(id)}/revoke`));
}
