import { randomInt } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Argument, Command, InvalidArgumentError } from "commander";
import { campaign } from "./campaign.ts";
import { TARGETS } from "./targets/index.ts";

const SLOW_MS = 400;

function whole(value: string): number {
  if (!/^\d{1,9}$/.test(value)) throw new InvalidArgumentError("It must be a whole number.");
  return Number(value);
}

const command = new Command("npm run fuzz --")
  .addArgument(new Argument("[name...]", "the parsers to fuzz; default: all").choices(Object.keys(TARGETS)))
  .option("--seed <n>", "repeats an earlier run", whole)
  .option("--runs <n>", "inputs for each parser", whole, 10_000)
  .option("--seconds <n>", "leaves a parser after this long, even with runs to go", whole)
  .parse();
const { seed = randomInt(1e9), runs, seconds } = command.opts<{ seed?: number; runs: number; seconds?: number }>();

console.log(`seed ${seed}`);
for (const [name, open] of Object.entries(TARGETS)) {
  if (command.args.length > 0 && !command.args.includes(name)) continue;
  const folder = mkdtempSync(join(tmpdir(), "legate-fuzz-"));
  const {
    runs: made,
    accepted,
    findings,
  } = await campaign(await open(folder), { seed, runs, seconds, slowMs: SLOW_MS });
  console.log(`${name}: ${made} runs, ${accepted} accepted, ${findings.length} findings`);
  for (const { run, cause, input } of findings) {
    const file = join(folder, `${name}-${run}`);
    writeFileSync(file, input);
    console.log(`  ${JSON.stringify(cause)}\n    ${file}`);
  }
  if (findings.length > 0) process.exitCode = 1;
  else rmSync(folder, { recursive: true });
}
