import { setMaxListeners } from "node:events";
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { check, mayBeLate, type Violation } from "./check/index.ts";
import { Faults } from "./faults.ts";
import { emptyHistory } from "./history.ts";
import { Load } from "./load/load.ts";
import { readBudgetsBack, readJournal, readTasksBack } from "./load/read-back.ts";
import { planFaults } from "./plan.ts";
import { type Report, reportOf } from "./report.ts";
import type { Settings } from "./settings.ts";
import { Site, type System, startSystem } from "./system/system.ts";

/** How long all that is under way may take to end, once the faults have. */
const SETTLE_MS = 90_000;
const LIMIT_MS = { base: 300_000, eachKill: 60_000 };

/** Waits for the last operations, then for what no client waits for: push, the feed, tasks whose agent has died. */
async function settle(system: System, load: Load, hopeless: boolean): Promise<Violation[]> {
  const { history, client, underWay } = load;
  const deadline = Date.now() + (hopeless ? 2_000 : SETTLE_MS);
  while (underWay.size > 0 && Date.now() < deadline) await client.pause(50);
  if (!hopeless) for (const key of underWay) history.surprises.push(`${key} did not end`);
  await readTasksBack(load);
  // Each pass has another export, perhaps from another node, and a good one does not make up for a bad one.
  const lasting = new Map<string, Violation>();
  for (;;) {
    history.purchases = [...system.purchases];
    await readBudgetsBack(load);
    await readJournal(load);
    history.received = system.received();
    history.payments = [...system.payments];
    const violations = await check(history);
    const late = violations.filter(mayBeLate);
    for (const violation of violations) if (!mayBeLate(violation)) lasting.set(violation.detail, violation);
    if (late.length === 0 || Date.now() > deadline) return [...lasting.values(), ...late];
    await client.pause(1_000);
  }
}

/** One run. `interrupt` ends the faults early; what has happened by then is still checked. */
export async function run(settings: Settings, interrupt: AbortSignal, tell: (news: string) => void): Promise<Report> {
  const { seed, database, nodes, kills, plants, keep } = settings;
  const [began, history, site, over] = [Date.now(), emptyHistory(), new Site(), new AbortController()];
  const limitMs = LIMIT_MS.base + kills * LIMIT_MS.eachKill;
  const limit = setTimeout(() => over.abort(new Error(`the run took more than ${limitMs / 1000} s`)), limitMs);
  setMaxListeners(0, over.signal);

  async function play(): Promise<Report> {
    const system = await startSystem(site, settings, (what) => history.surprises.push(what));
    const load = new Load(system, history, seed, over.signal);
    const faults = new Faults(system, load, over.signal);
    // The wires run in this process, so a stall here is an outage for every part.
    const delay = monitorEventLoopDelay({ resolution: 100 });
    delay.enable();
    await load.start(site);
    const plan = planFaults(seed, database, nodes, kills);
    for (const [index, step] of plan.entries()) {
      if (interrupt.aborted) break;
      await faults.inflict(plan.slice(index));
      if (step.fault === "kill hub") tell(`kill ${faults.atKills.length} of ${kills}, ${load.operations} operations`);
    }
    await faults.over();
    for (const plant of plants) await faults.plant(plant);
    load.stop();
    delay.disable();
    const violations = await settle(system, load, plants.length > 0);
    return reportOf(settings, {
      load,
      faults,
      violations,
      stallMs: Math.round(delay.max / 1e6),
      seconds: Math.round((Date.now() - began) / 1000),
    });
  }

  try {
    const stopped = new Promise<never>((_, reject) =>
      over.signal.addEventListener("abort", () => reject(over.signal.reason)),
    );
    return await Promise.race([stopped, play()]);
  } finally {
    clearTimeout(limit);
    over.abort();
    try {
      if (keep) {
        mkdirSync(keep, { recursive: true });
        writeFileSync(join(keep, "history.json"), JSON.stringify(history));
        cpSync(site.subfolder("logs"), keep, { recursive: true });
      }
    } finally {
      await site.clear();
    }
  }
}
