import type { Command } from "commander";
import { notEmpty } from "../input.ts";
import { examples, fromNow, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { postOnce } from "../post-once.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

interface ApiKey {
  id: string;
  principal: string;
  name: string | null;
  createdAt: string;
  expiresAt: string | null;
}

type Options = SignInOptions & { json?: boolean; name?: string; expiresIn?: string; overlap?: string };

const pathOf = (id: string): string => `api-keys/${encodeURIComponent(id)}`;

async function list(principal: string | undefined, options: Options): Promise<void> {
  const found: ApiKey[] = [];
  for await (const key of (await signIn(options)).list<ApiKey>("api-keys", principal ? { principal } : {}))
    found.push(key);
  const rows = found.map(({ id, name, createdAt, expiresAt }) => [
    id,
    shorten(name ?? "", 40),
    fromNow(createdAt),
    expiresAt ? fromNow(expiresAt) : "never",
  ]);
  if (options.json) printJson(found);
  else if (rows.length === 0) note("No API keys.");
  else print(table([["ID", "NAME", "ISSUED", "EXPIRES"], ...rows]));
}

/** The key alone goes to standard output, so that it can be piped into a secret store. */
async function issue(options: Options, path: string, body: object): Promise<void> {
  const issued = await postOnce<ApiKey & { key: string }>(await signIn(options), path, body);
  if (options.json) return printJson(issued);
  note(`Issued ${issued.id} to ${issued.principal}. The key is shown this once.`);
  print(issued.key);
}

async function revoke(id: string, options: Options): Promise<void> {
  await (await signIn(options)).api("DELETE", pathOf(id));
  if (options.json) printJson({ id });
  else print(`Revoked ${id}.`);
}

export function registerApiKeys(program: Command): void {
  const group = program
    .command("api-keys")
    .description("issue, list, rotate and revoke the API keys of users and agents")
    .addHelpText("after", examples("legate api-keys create assistant --expires-in 90d"));

  withSignIn(group.command("create"))
    .description("issue a key, and print it once")
    .argument("<principal>", "a user or an agent", notEmpty)
    .option("--name <text>", "a name that says what the key is for", notEmpty)
    .option("--expires-in <duration>", "how long the key lasts, such as 90d (default: it never expires)", notEmpty)
    .option("--json", "print the key with its id and expiry")
    .addHelpText("after", examples("legate api-keys create assistant --name ci --expires-in 90d"))
    .action((principal: string, options: Options) =>
      issue(options, "api-keys", { principal, name: options.name, expiresIn: options.expiresIn }),
    );

  withSignIn(group.command("list"))
    .description("list the live keys of one principal")
    .argument("[principal]", "a user or an agent (default: you)", notEmpty)
    .option("--json", "print an array of keys")
    .addHelpText("after", examples("legate api-keys list assistant"))
    .action(list);

  withSignIn(group.command("rotate"))
    .description("issue a new key, and let the old key work for a while longer")
    .argument("<key>", "the key's id", notEmpty)
    .option("--overlap <duration>", "how long the old key still works (default: 24h)", notEmpty)
    .option("--expires-in <duration>", "the new key's life (default: that of the old)", notEmpty)
    .option("--json", "print the new key with its id and expiry")
    .addHelpText("after", examples("legate api-keys rotate ID --overlap 1h"))
    .action((id: string, options: Options) =>
      issue(options, `${pathOf(id)}/rotate`, { overlap: options.overlap, expiresIn: options.expiresIn }),
    );

  withSignIn(group.command("revoke"))
    .description("end a key now, and the login tokens that were issued for it")
    .argument("<key>", "the key's id", notEmpty)
    .option("--json", "print {id}")
    .addHelpText("after", examples("legate api-keys revoke ID"))
    .action(revoke);
}
