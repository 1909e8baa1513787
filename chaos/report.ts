import { cpus } from "node:os";
import { stateName, type Task, textOf } from "../src/a2a/model.ts";
import type { Violation } from "./check/index.ts";
import type { Faults } from "./faults.ts";
import type { Load } from "./load/load.ts";
import type { Settings } from "./settings.ts";

type Counts = Record<string, number>;

export interface Report extends Omit<Settings, "keep"> {
  seconds: number;
  machine: string;
  /** The longest that the harness itself stood still. */
  stallMs: number;
  faults: Counts;
  /** At the kills: the least, the median and the most. */
  inFlight: Record<"requests" | "tasks", number[]>;
  load: Counts;
  outcomes: Counts;
  violations: Violation[];
}

function spread(values: number[]): number[] {
  const sorted = values.toSorted((a, b) => a - b);
  return [sorted[0] ?? 0, sorted[sorted.length >> 1] ?? 0, sorted.at(-1) ?? 0];
}

function outcomeOf(task: Task | undefined): string {
  if (!task) return "no task";
  const { state, message } = task.status;
  const cause = /^(outcome unknown|the message was not delivered)/.exec(textOf(message))?.[0];
  return cause ? `${stateName(state)} (${cause})` : stateName(state);
}

export function reportOf(
  { seed, database, nodes, plants }: Settings,
  { load, faults, ...found }: { load: Load; faults: Faults } & Pick<Report, "violations" | "seconds" | "stallMs">,
): Report {
  const { sent, answers, decisions, notes, grants, revocations, feed, checkpoints, journal } = load.history;
  const outcomes: Counts = {};
  for (const { final, told, direct } of sent) {
    const outcome = `${direct ? "direct, " : ""}${outcomeOf(final ?? told)}`;
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
  }
  return {
    seed,
    database,
    nodes,
    kills: faults.atKills.length,
    plants,
    machine: `${cpus().length} x ${cpus()[0]?.model}, Node ${process.versions.node}`,
    faults: faults.done,
    inFlight: {
      requests: spread(faults.atKills.map(({ requests }) => requests)),
      tasks: spread(faults.atKills.map(({ tasks }) => tasks)),
    },
    load: {
      operations: load.operations,
      ...load.client.counts,
      tasks: sent.length,
      answers: answers.length,
      decisions: decisions.length,
      notes: notes.length,
      tokens: grants.length,
      "proxied calls": load.history.payments.length,
      "budgets spent": load.history.drained.length,
      "revocations and cancels": revocations.length,
      "streamed events": sent.flatMap(({ stream = [] }) => stream).length,
      "pushed events": sent.flatMap(({ pushed = [] }) => pushed).length,
      "feed entries": feed.entries.length,
      checkpoints: checkpoints.length,
      "journal entries": journal.filter((line) => line.startsWith('{"id"')).length,
    },
    outcomes,
    ...found,
  };
}

const MAX_SHOWN = 50;

export function describe({ seed, database, nodes, kills, seconds, machine, violations, ...rest }: Report): string {
  const list = (counts: Counts): string =>
    Object.entries(counts)
      .map(([name, count]) => `${name}: ${count}`)
      .join("; ");
  const { requests, tasks } = rest.inFlight;
  return [
    `Seed ${seed}, ${database}, ${nodes} node(s), ${kills} kills, ${seconds} s, on ${machine}; longest stall ${rest.stallMs} ms`,
    `Faults     ${list(rest.faults)}`,
    `In flight  ${requests.join("/")} requests at the killed node, ${tasks.join("/")} tasks (least/median/most)`,
    `Load       ${list(rest.load)}`,
    `Outcomes   ${list(rest.outcomes)}`,
    `Violations ${violations.length}`,
    // JSON keeps a log's or an agent's text from speaking to the terminal.
    ...violations.slice(0, MAX_SHOWN).map(({ property, detail }) => `  ${property}: ${JSON.stringify(detail)}`),
  ].join("\n");
}
