import { writeFileSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { apiAs } from "./api.ts";
import { freeUrl } from "./ports.ts";
import { type Login, Stage } from "./stage.ts";
import { printable, Terminal } from "./terminal.ts";

/** What `legate demo` passes to a scenario's runner, as JSON in its one argument. */
interface Options {
  json?: boolean;
  once?: boolean;
  stay?: boolean;
  /** The path of the `legate` command. */
  cli: string;
}

/** What can be tried against the hub afterwards, and as whom. */
export interface Invitation {
  user: Login;
  /** The room that the console opens. */
  room: string;
  commands: string[];
  /** Where there are several hubs: whose this one is, and its stage. */
  at?: { name: string; stage: Stage };
}

export const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;

/** Prints what can be tried, and gives the console's link. */
async function offer(stage: Stage, terminal: Terminal, cli: string, invitation: Invitation): Promise<string> {
  const { user, room, commands, at } = invitation;
  const link = await apiAs(user)<{ url: string }>("sign-in-links", { next: `/rooms/${room}` });
  // In a file, the key stays out of the scrollback and the shell's history.
  const file = join((at?.stage ?? stage).folder, "env.sh");
  const script = [
    `export LEGATE_HUB=${user.hub} LEGATE_ID=${user.id} LEGATE_SECRET=${user.secret}`,
    `legate() { ${quoted(process.execPath)} ${quoted(cli)} "$@"; }`,
  ];
  writeFileSync(file, `${script.join("\n")}\n`, { mode: 0o600 });
  terminal.heading(`The hub${at ? ` of ${at.name}` : ""} is still up at ${user.hub}. Try it from another terminal:`);
  terminal.line(`  . ${quoted(file)}`, ["dim", "  # sets LEGATE_HUB, LEGATE_ID and LEGATE_SECRET"]);
  for (const command of commands) terminal.line(`  ${command}`);
  terminal.line("  legate console", ["dim", "  # prints a new link"]);
  return link.url;
}

async function invite(stage: Stage, terminal: Terminal, cli: string, invitations: Invitation[]): Promise<void> {
  const links: string[] = [];
  for (const invitation of invitations) links.push(await offer(stage, terminal, cli, invitation));
  terminal.line();
  terminal.line("Ctrl-C stops everything and removes its files.");
  for (const [index, { user, at }] of invitations.entries()) {
    const room = at ? `the room at ${at.name}` : "this room";
    terminal.heading(`Open ${room} in the console, signed in as ${user.id}. The link works once:`);
    terminal.line("  ", ["cyan", links[index] as string]);
  }
}

/** Resolves with an exit code when the run is to stop early. */
function interruption(): Promise<number> {
  return new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const)
      process.on(signal, () => resolve(128 + constants.signals[signal]));
    process.stdout.on("error", () => resolve(128 + constants.signals.SIGPIPE));
    process.on("disconnect", () => resolve(1));
    if (process.send && !process.connected) resolve(1);
  });
}

/** Runs a scenario as this process's whole job, and leaves no process or file behind. */
export async function perform<Own>(
  scenario: (stage: Stage, terminal: Terminal, options: Options & Own) => Promise<Invitation | Invitation[]>,
): Promise<never> {
  const options: Options & Own = JSON.parse(process.argv[2] ?? '{"once":true}');
  const interrupted = interruption();
  const terminal = new Terminal(options.json ?? false);
  const stage = new Stage(await freeUrl());

  async function play(): Promise<number> {
    const invitation = await scenario(stage, terminal, options);
    if (options.json || options.once) return 0;
    // A pipe's reader waits for the end, and may have nobody to press Ctrl-C.
    if (!options.stay && !process.stdout.isTTY) {
      terminal.line();
      terminal.line("With --stay, or in a terminal, the hub stays up and a link opens this room in the console.");
      return 0;
    }
    await invite(stage, terminal, options.cli, [invitation].flat());
    return interrupted;
  }

  const code = await Promise.race([play(), stage.failure, interrupted]).catch((error: Error) => {
    console.error(`legate demo: ${printable(error.message)}`);
    return 1;
  });
  await stage.close();
  await new Promise((flushed) => process.stdout.write("", flushed));
  process.exit(code);
}
