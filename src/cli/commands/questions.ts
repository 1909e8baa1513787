import { type Command, InvalidArgumentError, Option } from "commander";
import { parseExactJson } from "../../net/json.ts";
import type { Page } from "../../sdk/hub-link.ts";
import { UsageError } from "../failure.ts";
import { notEmpty, wholeNumber } from "../input.ts";
import { chainText, examples, fromNow, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { postOnce } from "../post-once.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

/** The fields of the API's `Question` that are shown. `--json` passes on all. */
interface Question {
  id: string;
  chain: string[];
  to: string;
  text: string;
  askedAt: string;
  rejection: { reason: string; askedAgain: string } | null;
}

type Options = SignInOptions & { json?: boolean };

function jsonValue(text: string): unknown {
  const parsed = parseExactJson(text);
  if ("fault" in parsed) throw new InvalidArgumentError(`It ${parsed.fault}.`);
  if (parsed.value === null) throw new InvalidArgumentError("It must not be null.");
  return parsed.value;
}

async function list(options: Options & { status: string; room?: string; limit: number }): Promise<void> {
  const { status, room, limit } = options;
  const hub = await signIn(options);
  const query = new URLSearchParams({ status, ...(room && { room }), limit: String(limit) });
  const { items, next } = await hub.api<Page<Question>>("GET", `questions?${query}`);
  const rows = items.map(({ id, askedAt, chain, to, text }) => [
    id,
    fromNow(askedAt),
    chainText(chain),
    to,
    shorten(text, 200),
  ]);
  if (options.json) printJson(items);
  else if (rows.length === 0) note(`No ${status} questions.`);
  else print(table([["ID", "ASKED", "CHAIN", "FOR", "QUESTION"], ...rows]));
  if (next) note(`These are the newest ${limit}; raise --limit for more.`);
}

async function answer(id: string, text: string | undefined, options: Options & { data?: unknown }): Promise<void> {
  if ((text === undefined) === (options.data === undefined)) throw new UsageError("give either text or --data");
  const hub = await signIn(options);
  const body = { answer: text ?? options.data };
  const answered = await postOnce<Question>(hub, `questions/${encodeURIComponent(id)}/answer`, body);
  if (options.json) printJson(answered);
  else if (answered.rejection)
    print(
      `${answered.chain.at(-1)} rejected the answer, and asks again in ${answered.rejection.askedAgain}: ${shorten(answered.rejection.reason, 500)}`,
    );
  else print(`Answered ${answered.chain.at(-1)}.`);
}

export function registerQuestions(program: Command): void {
  const group = program
    .command("questions")
    .description("list and answer agents' questions")
    .addHelpText("after", examples("legate questions list", 'legate questions answer ID "the main branch"'));

  withSignIn(group.command("list"))
    .description("list the questions in your rooms, newest first")
    .addOption(
      new Option("--status <status>", "list only the questions in this status")
        .choices(["open", "answered", "rejected", "withdrawn"])
        .default("open"),
    )
    .option("--room <id>", "list only the questions in this room", notEmpty)
    .option("--limit <n>", "the most questions to list", wholeNumber(1, 500), 50)
    .option("--json", "print them as a list")
    .addHelpText("after", examples("legate questions list --room ID"))
    .action(list);

  withSignIn(group.command("answer"))
    .description("answer a question, which resumes its task")
    .argument("<id>", "the question's id", notEmpty)
    .argument("[text]", "the answer", notEmpty)
    .option("--data <json>", "a structured answer", jsonValue)
    .option("--json", "print the answered question")
    .addHelpText("after", examples(`legate questions answer ID --data '{"branch": "main"}'`))
    .action(answer);
}
