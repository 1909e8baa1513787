import type { SgNode } from "@ast-grep/napi";
import { type Composer, isSpliced } from "./composition.ts";
import type { Flaw } from "./flaw.ts";
import { type Call, childrenOf, kindOf, literalText, propertyOf } from "./syntax.ts";

const RULE = "shell-injection";
const ADVICE = "Use execFile or spawn with an argument array and no shell.";

/** A hunk seldom shows the import, so the names that these modules usually go by count too. */
const MODULE = String.raw`^((child_process(_\d)?|child-process-promise|childProcess|cp|shelljs|shell|execa|cross-spawn)(\.|$))?`;
const EXEC = new RegExp(`${MODULE}exec(Sync|Async|Promise)?$`);
const SPAWN = new RegExp(`${MODULE}((spawn|execFile|execa|execaCommand)(Sync|Async)?)?$`);
const SHELL = /(^|[/\\])((ba|z|da|k)?sh|cmd|powershell|pwsh)(\.exe)?$/i;
const COMMAND_FLAG = /^(-[a-z]*c|\/c|-command)$/i;

export function shellInCall(call: Call, origin: string, composer: Composer): Flaw | undefined {
  const { command, option } = shellInput(call, origin, composer);
  const compositions = command.map((part) => composer.compose(part));
  const values = compositions.flatMap((composition) => composition.values);
  if (values.length === 0) return undefined;
  const flaw = { rule: RULE, values, sites: [...command, call.callee, ...(option ? [option] : [])] };
  if (command.length > 1 || compositions.some(isSpliced) || values.some((value) => composer.fromRequest(value))) {
    return { ...flaw, severity: "critical", message: `A run-time value is spliced into a shell command. ${ADVICE}` };
  }
  // A bare `exec(x)` of unknown origin is as likely to be something else.
  if (!option && !origin.includes(".")) return undefined;
  return { ...flaw, severity: "medium", message: `A shell runs a command that is only known at run time. ${ADVICE}` };
}

/** The arguments that a shell will interpret, and the option that asks for the shell. */
function shellInput({ args }: Call, origin: string, composer: Composer): { command: SgNode[]; option?: SgNode } {
  if (EXEC.test(origin)) return { command: args.slice(0, 1) };
  const [program, list] = args;
  if (!program || !SPAWN.test(origin)) return { command: [] };
  const resolved = args.map((arg) => composer.variables.initialOf(arg));
  const option = resolved.map((arg) => propertyOf(arg, "shell")).find(Boolean);
  if (option && !/^(false|undefined|null)$/.test(option.text())) {
    const hasList = list && resolved[1] && kindOf(resolved[1]) !== "object";
    return { command: hasList ? [program, list] : [program], option };
  }
  if (!resolved[1] || !SHELL.test(composer.compose(program).text)) return { command: [] };
  // Only the script after `-c` is interpreted; later arguments become `$0`, `$1` and so on.
  const items = childrenOf(resolved[1]);
  const index = items.findIndex((item) => COMMAND_FLAG.test(literalText(item)));
  const flag = items[index];
  return flag ? { command: items.slice(index + 1, index + 2), option: flag } : { command: [] };
}
