import type { Command } from "commander";
import { notEmpty } from "../input.ts";
import { examples, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

interface Result {
  destination: string;
  channel: string;
  delivered: boolean;
  answer: string;
  warnings: string[];
}

async function test(only: string | undefined, options: SignInOptions & { to?: string; json?: boolean }): Promise<void> {
  const body = { destination: only, user: options.to };
  const { items } = await (await signIn(options)).api<{ items: Result[] }>("POST", "notifications/test", body);
  if (items.length === 0)
    throw new Error(
      "approvals.notify has no destinations; to test approvals.webhook, run `legate notify test default`",
    );
  if (options.json) printJson(items);
  else {
    const rows = items.map((item) => [item.destination, item.channel, item.delivered ? "yes" : "no", item.answer]);
    print(table([["DESTINATION", "CHANNEL", "DELIVERED", "ANSWER"], ...rows]));
    for (const { destination, warnings } of items)
      for (const warning of warnings) note(`warning: ${destination}: ${warning}`);
  }
  const failed = items.filter(({ delivered }) => !delivered).map(({ destination }) => destination);
  if (failed.length > 0) throw new Error(`the test message did not reach ${failed.join(", ")}`);
}

export function registerNotify(program: Command): void {
  const group = program
    .command("notify")
    .description("check how people are told of approvals and questions")
    .addHelpText("after", examples("legate notify test"));
  withSignIn(group.command("test"))
    .description("send a test message to each destination, and show its answer (admins only)")
    .argument("[destination]", "test only the destination with this id; approvals.webhook has the id default", notEmpty)
    .option("--to <user>", "who gets the mail that goes to a person's own address (default: you)", notEmpty)
    .option("--json", "print an array of results")
    .addHelpText("after", examples("legate notify test", "legate notify test mail --to lead"))
    .action(test);
}
