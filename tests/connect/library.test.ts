import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { expect, test } from "vitest";
import { z } from "zod";
import { messageOn, stopped } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { closeAfter } from "../support/hub.ts";
import { hubFor } from "./parties.ts";

const input = z.object({ target: z.string() });
const scanner = (run = (_, task) => ({ chain: task.chain })) =>
  defineAgent({
    name: "Scanner",
    skills: {
      "security-scan": { description: "Scans", input, run },
      secret: { description: "Hidden", hidden: true, run: () => "found" },
    },
  });
const scan = (target = "pr-1") => messageOn(target, { metadata: { "legate/skill": "security-scan" } });
const listeners = () => process.getActiveResourcesInfo().filter((kind) => kind === "TCPServerWrap").length;
const quietly = { report() {} };

onEachDatabase("a library agent that connects", (engine) => {
  test("opens no port, has its card verified, and is called through the gateway", async () => {
    const hub = await hubFor({ scanner: { requireSignature: true } }, { engine, path: "/hub" });
    const before = listeners();
    const agent = closeAfter(await scanner().listen({ ...hub.as("scanner"), connect: true }));
    expect(listeners()).toBeLessThanOrEqual(before);
    expect(agent.url).toBe(`${hub.url}/agents/scanner`);

    // The hub asks for the card once the socket is open.
    await expect.poll(() => hub.listing("scanner")).toMatchObject({ signature: "valid" });
    const client = createClient(hub.as("user"));
    expect(await client.discover({ skill: "security-scan" })).toMatchObject({ via: "gateway", cardUrl: null });
    const { result } = await hub.to("scanner").send(scan());
    expect(result.task.artifacts[0].parts[0].data).toEqual({ chain: ["user", "scanner"] });
    await hub.untilReplicas("scanner", 1);
    expect(await hub.listing("scanner")).toMatchObject({ health: { status: "healthy" } });
    expect((await hub.to("scanner").rpc("GetExtendedAgentCard", {})).result.skills).toHaveLength(2);
    await expect(client.handoff("scanner", { via: "direct" })).rejects.toThrow(/through the gateway/);

    await agent.close();
    await hub.untilReplicas("scanner", 0);
    expect(await hub.listing("scanner")).toMatchObject({
      presence: { connected: false, lastSeen: expect.any(String), cause: "the connector was stopped" },
      health: { status: "unavailable", problems: ["it is not connected: the connector was stopped"] },
    });
  });
});

test("a task goes on across a restart of the hub, and one that is running fails when the agent closes", async () => {
  const hub = await hubFor({ scanner: {} });
  let finish = () => {};
  const run = ({ target }, task) =>
    target === "stays"
      ? stopped(task)
      : new Promise((resolve) => {
          finish = () => resolve("done");
        });
  const agent = closeAfter(await scanner(run).listen({ ...hub.as("scanner"), connect: quietly }));
  const user = hub.to("scanner");
  const { id } = await user.start(scan());
  await hub.restart();
  finish();
  await user.until(id, "completed");
  const second = await user.start(scan("stays"));
  await agent.close();
  await user.until(second.id, "failed");
});

test("an agent with binding: dpop proves its key to dial, and the hub proves its own to each replica", async () => {
  const hub = await hubFor({ scanner: { binding: "dpop" } });
  await expect(scanner().listen({ ...hub.as("scanner"), connect: true })).rejects.toThrow(/DPoP key/);
  for (const _ of [1, 2])
    closeAfter(await scanner().listen({ ...hub.as("scanner"), binding: "dpop", connect: quietly }));
  for (const _ of [1, 2])
    expect((await hub.to("scanner").send(scan())).result.task.status.state).toBe("TASK_STATE_COMPLETED");
});

test("it comes back by itself when it is enabled again", async () => {
  const hub = await hubFor({});
  const { body } = await hub.admin("POST", "agents", { id: "late", connect: true, scope: ["security-scan:*"] });
  const events = [];
  const connect = { report: (event) => events.push(event) };
  closeAfter(await scanner().listen({ ...hub.as("late"), secret: body.secret, connect }));
  await hub.admin("PATCH", "agents/late", { disabled: true });
  await expect.poll(() => events.map(({ event }) => event)).toEqual(["connected", "disconnected", "waiting"]);
  await hub.admin("PATCH", "agents/late", { disabled: false });
  await hub.untilReplicas("late", 1);
});

test("wrong settings are refused at once", async () => {
  const hub = await hubFor({ plain: { connect: false } });
  const listen = (more) => scanner().listen({ ...hub.as("plain"), connect: true, ...more });
  await expect(listen({})).rejects.toMatchObject({ code: "not_a_connected_agent" });
  await expect(listen({ port: 1 })).rejects.toThrow("cannot go with port");
  await expect(listen({ connect: { replica: "a b" } })).rejects.toThrow("replica must be");
});
