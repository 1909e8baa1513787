import { describe, expect, inject, test } from "vitest";
import { mockAgent } from "../support/mock-agent.ts";
import { chunksOf, hubOver } from "./caller.ts";

describe.skipIf(!inject("postgres"))("two hubs on one database [postgres]", () => {
  test("a follow-up at the second fences off the first, and the first takes the task back when the second stops", async () => {
    const agent = await mockAgent();
    const first = await hubOver({ agent }, { engine: "postgres" });
    const second = await hubOver({ agent }, { database: first.database });
    const job = agent.job();
    const { id } = await first.to("agent").start(job.message());
    await second.to("agent").start(job.message({ taskId: id }));
    expect(job.task.streams.size).toBe(2);
    job.task.chunk("a");
    await expect.poll(async () => chunksOf(await first.to("agent").get(id))).toEqual(["a"]);
    await second.close();
    job.task.chunk("b");
    await expect.poll(() => job.callsOf("SubscribeToTask")).toHaveLength(1);
    job.task.status("completed");
    expect(chunksOf(await first.to("agent").until(id, "completed"))).toEqual(["a", "b"]);
    expect(job.callsOf("Send")).toHaveLength(2);
  });
});
