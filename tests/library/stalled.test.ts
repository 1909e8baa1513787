import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createClient } from "legate/client";
import { expect, test, vi } from "vitest";
import { startLegate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { secretOf } from "../support/hub.ts";
import { legacyAgent } from "../support/legacy-agent.ts";
import { freePort } from "../support/ports.ts";

test("a client gives up on a stalled task that stays as it is for a minute, and says why", async () => {
  const [python, cwd, url] = [await legacyAgent("\r\n"), tempFolder(), `http://127.0.0.1:${await freePort()}`];
  const users = [{ id: "user", scope: ["notes:*"], apiKey: secretOf("user") }];
  const agents = [{ id: "python", url: python.url, scope: ["notes:*"] }];
  writeFileSync(join(cwd, "legate.yaml"), JSON.stringify({ url, users, agents }));
  // In a process of its own, since this one's clock is made to run fast.
  const { output } = startLegate(["serve"], { cwd });
  await vi.waitUntil(() => output.stdout.includes("listening"), 60_000);
  const handoff = await createClient({ hub: url, id: "user", secret: secretOf("user") }).handoff("python");
  const [now, from] = [performance.now.bind(performance), performance.now()];
  vi.spyOn(performance, "now").mockImplementation(() => from + (now() - from) * 30);

  const { message } = python.play(({ open, breakOff }) => [open(), breakOff()]);
  await expect(handoff.send(message)).rejects.toMatchObject({
    code: "task_stalled",
    message: expect.stringContaining("see the agent's log"),
  });
});
