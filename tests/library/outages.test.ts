import { syncBuiltinESMExports } from "node:module";
import { text } from "node:stream/consumers";
import timers from "node:timers/promises";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { Assignment } from "../../src/sdk/agent/assignment.ts";
import { Leases } from "../../src/sdk/agent/leases.ts";
import { signingKey } from "../../src/sdk/agent/signing-key.ts";
import { TaskLog } from "../../src/sdk/agent/task-log.ts";
import { Webhooks } from "../../src/sdk/agent/webhooks.ts";
import { Identity } from "../../src/sdk/credentials.ts";
import { LegateError } from "../../src/sdk/error.ts";
import { messageOn, serve } from "../support/agents.ts";

/** A library agent through outages of many minutes. Every pause between two tries is cut to a millisecond. */

beforeEach(() => {
  const sleep = timers.setTimeout;
  vi.spyOn(timers, "setTimeout").mockImplementation((_, value, options) => sleep(1, value, options));
  syncBuiltinESMExports();
});
afterEach(() => {
  timers.setTimeout.mockRestore();
  syncBuiltinESMExports();
});

/** Ends a direct task while its hub fails so many requests. */
async function endDuring(failures) {
  const hub = { tries: 0, reports: [] };
  const link = {
    renewing: () => {},
    async api(_method, _path, report) {
      if (++hub.tries <= failures) throw new LegateError("unreachable", "the hub is away");
      hub.reports.push(report);
    },
  };
  const leases = new Leases(link, 3_600);
  onTestFinished(() => leases.close());
  leases.hold("delegation");
  const release = vi.spyOn(leases, "release");
  await new Assignment(link, leases, { delegation: "delegation" }, { claims: {} }, "task").end("TASK_STATE_COMPLETED");
  return { hub, leases, release };
}

test("a task's outcome reaches the hub however long that is away", async () => {
  const { hub, release } = await endDuring(100);
  await expect.poll(() => release).toHaveBeenCalled();
  expect(hub.reports).toMatchObject([{ event: "ended", state: "completed" }]);
});

test("an agent that is closed stops trying to report", async () => {
  const { hub, leases, release } = await endDuring(Infinity);
  leases.close();
  await expect.poll(() => release).toHaveBeenCalled();
  expect(hub.reports).toEqual([]);
});

test("a webhook that is down while a task runs still gets its result, and is given up only after the end", async () => {
  const [received, tries] = [[], { "/returns": 0, "/gone": 0 }];
  let down = true;
  const url = await serve(async (request, response) => {
    const event = JSON.parse(await text(request));
    tries[request.url]++;
    if (down || request.url === "/gone") return response.writeHead(503).end();
    received.push((event.task ?? event.statusUpdate).status.state);
    response.end();
  });
  const key = await signingKey(
    undefined,
    new Identity({ hub: "http://127.0.0.1:1", id: "agent", secret: "a secret of the agent" }),
  );
  const webhooks = new Webhooks({ allow: ["127.0.0.1"] }, () => ({ issuer: url, ...key }));
  onTestFinished(() => webhooks.close());
  const log = new TaskLog("task", messageOn("pr-1"));
  for (const path of Object.keys(tries)) webhooks.add(log, { url: url + path }, { version: "1.0", headers: {} }, 0);
  await expect.poll(() => Math.min(...Object.values(tries))).toBeGreaterThan(15);

  down = false;
  const before = tries["/gone"];
  log.setStatus("TASK_STATE_COMPLETED");
  await expect.poll(() => received).toEqual(["TASK_STATE_SUBMITTED", "TASK_STATE_COMPLETED"]);
  await expect.poll(() => tries["/gone"] - before).toBeGreaterThanOrEqual(9);
  await new Promise((resolve) => setTimeout(resolve, 200));
  expect(tries["/gone"] - before).toBeLessThanOrEqual(11);
});
