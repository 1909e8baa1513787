import type { Command } from "commander";
import { UsageError } from "../failure.ts";
import { notEmpty } from "../input.ts";
import { examples, fields } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

interface State {
  stopped: boolean;
  reason: string | null;
  by: string | null;
  since: string | null;
  openCalls?: number;
}

type Options = SignInOptions & { json?: boolean };

function show(state: State, { json }: Options): void {
  const { stopped, reason, by, since, openCalls } = state;
  if (json) printJson(state);
  else if (stopped) print(`All work is stopped.\n${fields({ Reason: reason, By: by, Since: since })}`);
  else print("The hub takes new work.");
  if (openCalls) note(`${openCalls} call(s) have not ended yet; a node may be down or hanging.`);
}

async function stop(options: Options & { reason?: string; status?: boolean }): Promise<void> {
  const { reason, status } = options;
  if (!reason === !status)
    throw new UsageError('give either --reason "WHY", to stop all work, or --status, to see whether it is stopped');
  const hub = await signIn(options);
  show(await (status ? hub.api<State>("GET", "stop") : hub.api<State>("POST", "stop", { reason })), options);
}

export function registerStop(program: Command): void {
  withSignIn(program.command("stop"))
    .description("end every delegation, standing grants too, and refuse all new work; the hub itself keeps running")
    .option("--reason <text>", "the reason, which is shown to everyone whose work is refused", notEmpty)
    .option("--status", "only say whether work is stopped")
    .option("--json", "print {stopped, reason, by, since}")
    .addHelpText("after", examples('legate stop --reason "A key has leaked"', "legate stop --status"))
    .action(stop);

  withSignIn(program.command("resume"))
    .description("take new work again after a stop; nothing that ended comes back")
    .option("--json", "print {stopped, reason, by, since}")
    .addHelpText("after", examples("legate resume"))
    .action(async (options) => show(await (await signIn(options)).api<State>("POST", "resume"), options));
}
