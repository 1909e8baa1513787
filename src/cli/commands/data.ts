import { setFlagsFromString } from "node:v8";
import type { Command } from "commander";
import { notEmpty } from "../input.ts";
import { examples, fields } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { DEFAULT_CONFIG } from "../sign-in.ts";
import { interruption } from "../signals.ts";

interface Options {
  config: string;
  json?: boolean;
}

function offline(): Promise<typeof import("../../hub/maintenance/backup/index.ts")> {
  // A copy keeps almost nothing, yet V8 would let its garbage grow to several times that before collecting it.
  setFlagsFromString("--heap-growing-percent=20 --semi-space-growth-factor=1");
  return import("../../hub/maintenance/backup/index.ts");
}

async function backUp(file: string, { config, json }: Options): Promise<void> {
  const hub = await offline();
  const taken = await hub.backUp(hub.configIn(config), file, interruption());
  if (json) printJson({ file, ...taken });
  else print(`Backed up the database, with ${taken.entries} journal entries, to ${file}.`);
  note("The encryption key is not in the backup, and it cannot be restored without it. Keep the two apart.");
}

async function restore(file: string, options: Options & { keepCredentials?: boolean }): Promise<void> {
  const hub = await offline();
  const restored = await hub.restore(hub.configIn(options.config), file, options.keepCredentials);
  const { takenAt, entries, ended, journalFault } = restored;
  if (options.json) printJson(restored);
  else {
    print(`Restored the backup of ${takenAt}. The journal forks after entry ${entries}, and no earlier token counts.`);
    print(
      fields({
        "Delegations revoked": `${ended.delegations}`,
        "Grants revoked": `${ended.grants}`,
        "Messages of unknown outcome": `${ended.messagesInDoubt}`,
        "API keys revoked": `${ended.apiKeys}`,
        "Principals disabled": `${ended.disabled}`,
      }),
    );
  }
  if (journalFault) note(`The journal was already damaged when the backup was taken: ${journalFault}.`);
  note(
    `Repeat any erasure, revoking of a signing key or disabling of a user since ${takenAt}; see docs/reference/data.md.`,
  );
}

async function migrate({ config, json, from }: Options & { from: string }): Promise<void> {
  const hub = await offline();
  const moved = await hub.move(hub.configIn(config), from);
  if (json) return printJson(moved);
  const counts = Object.values(moved.rows);
  print(`Moved and read back ${counts.reduce((sum, rows) => sum + rows, 0)} rows in ${counts.length} tables.`);
  print(`The journal's ${moved.size} entries give the root ${moved.root}. No hub will start on ${from} again.`);
}

async function rekey(file: string, { config, json, create }: Options & { create?: boolean }): Promise<void> {
  const [{ configIn }, hub] = await Promise.all([offline(), import("../../hub/maintenance/rekey.ts")]);
  const done = await hub.rekey(configIn(config), file, create);
  if (json) printJson({ file, ...done });
  else if (!done.changed) print(`The database was already under the key in ${file}.`);
  else print(`The database is now under the ${done.made ? "new " : ""}key in ${file}.`);
  note("Set encryptionKey to that key on every node, start the hub, and take a backup.");
  note("Earlier backups need the old key. If it has leaked, see docs/reference/keys.md.");
}

export function registerData(program: Command): void {
  const command = (name: string, description: string, example: string): Command =>
    program
      .command(name)
      .description(description)
      .option("-c, --config <file>", "the hub's config", notEmpty, DEFAULT_CONFIG)
      .option("--json", "print what was done")
      .addHelpText("after", examples(example));

  command(
    "backup",
    "write a snapshot of the database, whether or not the hub is running",
    "legate backup monday.backup",
  )
    .argument("<file>", "the new file", notEmpty)
    .action(backUp);
  command(
    "restore",
    "fill an empty database from a backup; work and sessions in the backup are ended",
    "legate restore monday.backup",
  )
    .argument("<file>", "the backup", notEmpty)
    .option("--keep-credentials", "keep issued API keys, and principals added through the API, as the backup has them")
    .action(restore);
  command("migrate", "move a stopped hub from SQLite to the config's PostgreSQL", "legate migrate --from legate.db")
    .requiredOption("--from <file>", "the SQLite file", notEmpty)
    .action(migrate);
  command("rekey", "put a stopped hub's database under a new encryption key", "legate rekey --create new.key")
    .argument("<file>", "the file that holds the new key; the config names the old one", notEmpty)
    .option("--create", "make the file, with a random key, if there is none")
    .action(rekey);
}
