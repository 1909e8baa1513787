import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { PLANTS } from "./faults.ts";
import { describe } from "./report.ts";
import { run } from "./run.ts";
import type { Settings } from "./settings.ts";

const USAGE = `usage: npm run chaos -- [--seed N] [--database sqlite|postgres] [--kills N] [--nodes N] [--json]
                        [--plant ${PLANTS.join("|")}]... [--keep FOLDER]`;

function wholeNumber(name: string, given: string, least: number, most: number): number {
  if (/^\d+$/.test(given) && Number(given) >= least && Number(given) <= most) return Number(given);
  throw new Error(`--${name} must be a whole number from ${least} to ${most}`);
}

function oneOf<T extends string>(name: string, given: string, allowed: readonly T[]): T {
  if (allowed.includes(given as T)) return given as T;
  throw new Error(`--${name} must be ${allowed.join(" or ")}`);
}

function readArguments(): Settings & { json?: boolean; help?: boolean } {
  const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
  const plant = { type: "string", multiple: true } as const;
  const options = { seed: text, database: text, kills: text, nodes: text, keep: text, plant, json: flag, help: flag };
  const { values } = parseArgs({ options });
  const database = oneOf("database", values.database ?? "sqlite", ["sqlite", "postgres"]);
  const plants = (values.plant ?? []).map((given) => oneOf("plant", given, PLANTS));
  if (database === "sqlite" && values.nodes !== undefined) throw new Error("--nodes needs --database postgres");
  if (database !== "sqlite" && plants.includes("rollback")) throw new Error("--plant rollback needs --database sqlite");
  return {
    ...values,
    database,
    plants,
    seed: wholeNumber("seed", values.seed ?? String(randomInt(1e9)), 0, 2 ** 32),
    kills: wholeNumber("kills", values.kills ?? "10", 0, 2_000),
    nodes: database === "sqlite" ? 1 : wholeNumber("nodes", values.nodes ?? "3", 2, 5),
  };
}

function fail(message: string): never {
  console.error(message);
  process.exit(2);
}

let settings: ReturnType<typeof readArguments>;
try {
  settings = readArguments();
} catch (error) {
  fail(`${(error as Error).message}\n${USAGE}`);
}
if (settings.help) console.log(USAGE);
else {
  const interrupt = new AbortController();
  interrupt.signal.addEventListener("abort", () => console.error("ending the faults, to check what has happened"));
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => interrupt.abort());
  console.error(`seed ${settings.seed}`);
  const report = await run(settings, interrupt.signal, console.error).catch(({ message }: Error) => fail(message));
  console.log(settings.json ? JSON.stringify(report) : describe(report));
  process.exitCode = report.violations.length > 0 ? 1 : 0;
}
