import { parseArgs } from "node:util";
import { connect } from "./connect.ts";
import { durable, gateway, stream, streamLength } from "./gateway.ts";
import { guard, guardFresh } from "./guard.ts";
import { type Benchmark, compare } from "./harness/compare.ts";
import { describe } from "./harness/report.ts";
import { token, tokenFresh } from "./token.ts";

const BENCHMARKS: Benchmark[] = [token, tokenFresh, guard, guardFresh, gateway, durable, stream, streamLength, connect];
const USAGE = `usage: npm run bench -- [${BENCHMARKS.map(({ name }) => name).join("|")}] [--quick] [--json]`;

const FULL = { warmUpMs: 8_000, rounds: 9, roundMs: 3_000 };
const QUICK = { warmUpMs: 4_000, rounds: 5, roundMs: 1_000 };

function readArguments(): { chosen: Benchmark[]; quick?: boolean; json?: boolean; help?: boolean } {
  try {
    const options = { quick: { type: "boolean" }, json: { type: "boolean" }, help: { type: "boolean" } } as const;
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const unknown = positionals.find((given) => !BENCHMARKS.some(({ name }) => name === given));
    if (unknown !== undefined) throw new Error(`there is no benchmark named ${unknown}`);
    return {
      ...values,
      chosen: BENCHMARKS.filter(({ name }) => positionals.length === 0 || positionals.includes(name)),
    };
  } catch (error) {
    console.error(`${(error as Error).message}\n${USAGE}`);
    process.exit(2);
  }
}

const { chosen, quick, json, help } = readArguments();
if (help) console.log(USAGE);
else {
  for (const benchmark of chosen) {
    const result = await compare(benchmark, quick ? QUICK : FULL);
    console.log(json ? JSON.stringify(result) : describe(result));
    if (result.detail.ours.wrong + result.detail.peer.wrong > 0) process.exitCode = 1;
  }
}
