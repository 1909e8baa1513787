import { parseArgs } from "node:util";
import { findPostgres } from "../tests/support/postgres.ts";
import { connect } from "./connect.ts";
import { BACKLOG } from "./fair/backlog.ts";
import { FILES } from "./fair/files.ts";
import { REQUESTS } from "./fair/requests.ts";
import { durable, gateway, gatewayStream, stream, streamLength } from "./gateway.ts";
import { guard, guardFresh, guardRepeat } from "./guard.ts";
import { type Benchmark, compare } from "./harness/compare.ts";
import { rounded } from "./harness/figures.ts";
import type { Gauge } from "./harness/gauge.ts";
import { describe } from "./harness/report.ts";
import { latency } from "./latency.ts";
import { memory, openStreams } from "./memory.ts";
import { POSTGRES } from "./postgres.ts";
import { clearHistories, SCALE } from "./scale.ts";
import { token, tokenFresh } from "./token.ts";
import { toolCall, toolCallBudget, toolCallPolicy } from "./tool-call.ts";

const BENCHMARKS: (Benchmark | Gauge)[] = [
  ...[
    token,
    tokenFresh,
    guard,
    guardFresh,
    guardRepeat,
    gateway,
    gatewayStream,
    durable,
    stream,
    streamLength,
    connect,
  ],
  ...[toolCall, toolCallPolicy, toolCallBudget],
  ...[...SCALE, openStreams, memory, ...POSTGRES, latency],
  ...[...FILES, ...REQUESTS, ...BACKLOG],
];
const USAGE = `usage: npm run bench -- [${BENCHMARKS.map(({ name }) => name).join("|")}] [--quick] [--json] [--profile FOLDER]`;

const FULL = { warmUpMs: 10_000, rounds: 9, roundMs: 3_000 };
const QUICK = { warmUpMs: 5_000, rounds: 5, roundMs: 1_000 };

/** `scale-*` names all that begin so. */
const names = (given: string, name: string): boolean =>
  given.endsWith("*") ? name.startsWith(given.slice(0, -1)) : name === given;

function readArguments(): {
  chosen: typeof BENCHMARKS;
  quick?: boolean;
  json?: boolean;
  help?: boolean;
  profile?: string;
} {
  try {
    const options = {
      quick: { type: "boolean" },
      json: { type: "boolean" },
      help: { type: "boolean" },
      profile: { type: "string" },
    } as const;
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const unknown = positionals.find((given) => !BENCHMARKS.some(({ name }) => names(given, name)));
    if (unknown !== undefined) throw new Error(`there is no benchmark named ${unknown}`);
    const chosen = BENCHMARKS.filter(
      ({ name }) => positionals.length === 0 || positionals.some((given) => names(given, name)),
    );
    const gauge = chosen.find((one) => "measure" in one);
    if (gauge && values.profile !== undefined) throw new Error(`--profile is for rates, and ${gauge.name} is not one`);
    return { ...values, chosen };
  } catch (error) {
    console.error(`${(error as Error).message}\n${USAGE}`);
    process.exit(2);
  }
}

const { chosen, quick, json, help, profile } = readArguments();

async function runComparison(benchmark: Benchmark): Promise<void> {
  if (POSTGRES.includes(benchmark) && !findPostgres())
    return console.error(`${benchmark.name}: skipped; install PostgreSQL, or set POSTGRES_BIN`);
  const result = await compare(benchmark, quick ? QUICK : FULL, profile);
  console.log(json ? JSON.stringify(result) : describe(result));
  if (result.detail.ours.wrong + result.detail.peer.wrong > 0) process.exitCode = 1;
}

async function runGauge({ name, unit, atMost, measure }: Gauge): Promise<void> {
  const { detail, wrong, ...figures } = await measure(quick === true);
  const [ours, peer, ratio] = [figures.ours, figures.peer, figures.ours / figures.peer].map(rounded);
  const summary = `${name}: ${ours} ${unit} beside ${peer}, ${ratio}×${atMost ? ` (target at most ${atMost}×)` : ""}`;
  const lines = [summary, ...detail, ...(wrong === undefined ? [] : [`WRONG: ${wrong}`])];
  if (wrong !== undefined) process.exitCode = 1;
  console.log(json ? JSON.stringify({ name, ours, peer, ratio, unit, atMost, detail, wrong }) : lines.join("\n  "));
}

if (help) console.log(USAGE);
else {
  try {
    for (const benchmark of chosen) {
      // Their hubs would take CPU from whatever is measured next.
      if (!SCALE.includes(benchmark as Gauge)) await clearHistories();
      await ("measure" in benchmark ? runGauge(benchmark) : runComparison(benchmark));
    }
  } finally {
    await clearHistories();
  }
}
