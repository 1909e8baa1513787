import { type Command, InvalidArgumentError } from "commander";
import type { Budget } from "../../authority/budget.ts";
import { parseBudget } from "../../authority/budget-text.ts";
import { isObject, parseExactJson } from "../../net/json.ts";
import { UsageError } from "../failure.ts";
import { budgetOption, notEmpty, readStandardInput } from "../input.ts";
import { examples } from "../layout.ts";
import { credentialsFor, type SignInOptions, withSignIn } from "../sign-in.ts";

/** @limit Library and CLI: `legate send` reads a message of up to {MAX_TEXT_BYTES}. */
const MAX_TEXT_BYTES = 512 * 1024;

interface Options extends SignInOptions {
  skill?: string;
  data?: object;
  scope?: string[];
  budget?: Budget;
  room?: string;
  context?: string;
  json?: boolean;
}

function jsonObject(text: string): object {
  const parsed = parseExactJson(text);
  if ("fault" in parsed) throw new InvalidArgumentError(`It ${parsed.fault}.`);
  if (!isObject(parsed.value)) throw new InvalidArgumentError("It must be a JSON object.");
  return parsed.value;
}

async function send(agent: string, given: string | undefined, options: Options): Promise<void> {
  const { skill, data, scope, budget, room, context, json } = options;
  // In `--budget usd=50 calls=200`, the shell makes the second limit the message.
  if (budget && given?.includes("=") && typeof parseBudget(given) !== "string")
    throw new UsageError(`${given} would be sent as the message; join the limits with commas, or repeat --budget`);
  const text = given === "-" ? await readStandardInput("the text", MAX_TEXT_BYTES) : given;
  if (!text?.trim() && !skill && !data) throw new UsageError("there is nothing to send: give text, --data or --skill");
  const credentials = await credentialsFor(options);
  const { runTask } = await import("../run-task.ts");
  await runTask(credentials, { agent, text, skill, input: data, scope, budget, room, context }, json === true);
}

export function registerSend(program: Command): void {
  const command = program
    .command("send")
    .description("give an agent a task and watch it; Ctrl-C cancels")
    .argument("<agent>", "a registered agent's id", notEmpty)
    .argument("[text]", "what to ask, or - to read it from standard input")
    .option("--skill <id>", "the skill to run (default: the agent's only one)", notEmpty)
    .option("--data <json>", "the skill's input, as a JSON object", jsonObject)
    .option(
      "--scope <scope>",
      "the authority to hand over; may be repeated (default: what the agent's card says that the skill needs, or else all the scope that you and the agent have in common)",
      (scope, earlier: string[] = []) => [...earlier, notEmpty(scope)],
    )
    .option(
      "--budget <unit=amount>",
      "the most that the task and all below it may spend, such as usd=50,calls=200; may be repeated",
      budgetOption,
    )
    .option("--room <id>", "a room that you are in (default: a new one)", notEmpty)
    .option("--context <id>", "continue the conversation that an earlier send printed (default: a new one)", notEmpty)
    .option("--json", "print only {delegation, room, scope, state, task or message}, at the end");
  withSignIn(command)
    .addHelpText(
      "after",
      examples(
        'legate send assistant "Summarise the open incidents"',
        'legate send support "Settle the open complaints" --budget usd=50,calls=200',
        `legate send specialist --skill security-scan --data '{"target": "pr-123"}'`,
      ),
    )
    .action(send);
}
