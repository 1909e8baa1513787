import { describe, test } from "vitest";
import { caller } from "../gateway/caller.ts";
import { legacyAgent } from "../support/legacy-agent.ts";
import { state } from "../support/mock-agent.ts";
import { SPECIALIST, twoHubs } from "./hubs.ts";

const { acme, mock } = await twoHubs();
const user = caller(acme, SPECIALIST, await acme.login("user"));

function endStream(task) {
  for (const { response } of task.streams) response.end();
  task.streams.clear();
}

describe.concurrent("a turn that a peer's agent ends with its task open ends at home too", () => {
  test("at its own auth-required", async ({ expect }) => {
    const job = mock.job((task) => [task.status("auth-required", "Sign in"), endStream(task)]);
    const events = await (await user.stream("SendStreamingMessage", { message: job.message() })).rest();
    expect(events.at(-1).statusUpdate.status.state).toBe(state("auth-required"));
  });

  test("by a stream that breaks at an exception", async ({ expect }) => {
    const python = await legacyAgent("\r\n");
    const hubs = await twoHubs({ globex: { agents: [{ id: "specialist", url: python.url, scope: ["scan:*"] }] } });
    const { message } = python.play(({ open, breakOff }) => [open(), breakOff()]);
    const { error } = await caller(hubs.acme, SPECIALIST, await hubs.acme.login("user")).send(message);
    expect(error.data[0].metadata.rule).toBe("task_stalled");
  });

  test("at work", async ({ expect }) => {
    const { task } = (await user.send(mock.job(endStream).message())).result;
    expect(task.status.state).toBe(state("working"));
  });
});
