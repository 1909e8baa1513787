import assert from "node:assert";
import { mutate, pick, randomFrom } from "./mutate.ts";

/** One parser. */
export interface Target {
  /** Valid inputs. An object stands for its JSON. */
  samples: (string | Buffer | object)[];
  /** Whether the parser took the input. Throws if it failed in any way but with its own refusal, or broke a rule. */
  check(input: Buffer): boolean | Promise<boolean>;
}

interface Plan {
  seed: number;
  runs: number;
  /** An input that twice takes longer is a finding. */
  slowMs: number;
  seconds?: number;
}

interface Finding {
  run: number;
  cause: string;
  input: Buffer;
}

interface Outcome {
  runs: number;
  accepted: number;
  findings: Finding[];
}

const MAX_FINDINGS = 12;
/** Small inputs that were taken are mutated in their turn, so that changes add up. */
const CORPUS = { size: 256, bytes: 8 * 1024 };
const SHARED = [Object.prototype, Array.prototype, Function.prototype, String.prototype];

const sharedKeys = (): number => SHARED.reduce((sum: number, shared) => sum + Reflect.ownKeys(shared).length, 0);

/** A `__proto__` key that is assigned, not defined, gives one object members that no check has seen. */
export function assertPlain(value: unknown): void {
  if (typeof value !== "object" || value === null) return;
  const plain = [Object.prototype, Array.prototype, null].includes(Object.getPrototypeOf(value));
  assert(plain, "an object in the result has a prototype from the input");
  for (const item of Object.values(value)) assertPlain(item);
}

/** Processor time, which other work on the machine does not add to. */
async function timed(target: Target, input: Buffer): Promise<{ accepted: boolean; ms: number }> {
  const start = process.cpuUsage();
  const accepted = await target.check(input);
  const { user, system } = process.cpuUsage(start);
  return { accepted, ms: (user + system) / 1000 };
}

function causeOf(error: unknown): string {
  const { name, message, stack = "" } = error as Error;
  const place = /\/((?:src|examples|fuzz)\/[\w./-]+:\d+)/.exec(stack)?.[1];
  return `${name}: ${String(message).split("\n")[0]?.slice(0, 120)} (${place})`;
}

/** Feeds a target mutations of its samples. */
export async function campaign(
  target: Target,
  { seed, runs, slowMs, seconds = Number.POSITIVE_INFINITY }: Plan,
): Promise<Outcome> {
  const deadline = Date.now() + seconds * 1000;
  const random = randomFrom(seed);
  const samples = target.samples.map((sample) =>
    Buffer.isBuffer(sample) ? sample : Buffer.from(typeof sample === "string" ? sample : JSON.stringify(sample)),
  );
  for (const [index, sample] of samples.entries()) assert(await target.check(sample), `sample ${index} is refused`);
  const corpus = [...samples];
  const keys = sharedKeys();
  const outcome: Outcome = { runs: 0, accepted: 0, findings: [] };
  while (outcome.runs < runs && outcome.findings.length < MAX_FINDINGS && Date.now() < deadline) {
    const run = ++outcome.runs;
    const input = mutate(random, pick(random, random(2) ? samples : corpus), pick(random, samples));
    try {
      const { accepted, ms } = await timed(target, input);
      assert.equal(sharedKeys(), keys, "a shared prototype was changed");
      if (accepted) outcome.accepted++;
      if (accepted && input.length <= CORPUS.bytes)
        corpus[corpus.length < CORPUS.size ? corpus.length : random(CORPUS.size)] = input;
      if (ms > slowMs && (await timed(target, input)).ms > slowMs)
        outcome.findings.push({ run, input, cause: `${input.length} bytes took ${Math.round(ms)} ms` });
    } catch (error) {
      const cause = causeOf(error);
      if (!outcome.findings.some((known) => known.cause === cause)) outcome.findings.push({ run, input, cause });
    }
  }
  return outcome;
}
