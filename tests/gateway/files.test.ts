import { randomBytes, randomUUID } from "node:crypto";
import { request } from "node:http";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { callAgent, streamAgent } from "../../src/a2a/remote.ts";
import { deleteTasks, eraseTasks } from "../../src/hub/domain/tasks/erase.ts";
import { claimParts, detach, loosePartsJob, piecesOf, storeParts } from "../../src/hub/domain/tasks/parts.ts";
import * as authentication from "../../src/hub/endpoints/http/authenticate.ts";
import { openStore, query, StoreError } from "../../src/hub/platform/store/index.ts";
import { connector } from "../connect/parties.ts";
import { onEachDatabase } from "../support/databases.ts";
import { closeAfter } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { hubOver } from "./caller.ts";

const KIB = 1024;
const file = (bytes = 300 * KIB) => ({ raw: randomBytes(bytes).toString("base64"), mediaType: "application/pdf" });
const asks = (task) => task.status("input-required", "More?");
function echoes(task, { parts }) {
  for (const part of parts) task.chunk(part);
  task.status("completed");
}

onEachDatabase("large parts", (engine) => {
  let [hub, agent, polled, user, store, grpc] = [];
  beforeAll(async () => {
    [agent, polled] = [await mockAgent(), await mockAgent({ capabilities: { streaming: false } })];
    grpc = `127.0.0.1:${await freePort()}`;
    hub = await hubOver(
      { agent, polled, connected: [{}, { connect: true }] },
      {
        engine,
        grpc: { listen: grpc },
        gateway: { maxRequestBytes: 2048 * KIB, maxAnswerBytes: 4096 * KIB, maxTaskBytes: 3072 * KIB },
        limits: { bytesPerCaller: 1024 * KIB, bytesWait: "2s" },
      },
    );
    await connector(hub.as("connected"), agent.url);
    user = hub.to("agent");
    store = closeAfter(await openStore(hub.database));
  });
  const rows = (table, id) => store.all(query.selectFrom(table).selectAll().where("task_id", "=", id));
  const loose = () => store.all(query.selectFrom("task_parts").selectAll().where("loose_since", "is not", null));

  test.each([
    ["JSONRPC", "1.0", "agent"],
    ["JSONRPC", "0.3", "polled"],
    ["HTTP+JSON", "1.0", "connected"],
    ["HTTP+JSON", "0.3", "agent"],
    ["GRPC", "1.0", "polled"],
  ])("go both ways in %s %s, and are stored once", async (protocolBinding, protocolVersion, id) => {
    const where = protocolBinding === "GRPC" ? { url: grpc, tenant: id } : { url: `${hub.url}/agents/${id}/` };
    const endpoint = { ...where, protocolBinding, protocolVersion };
    const options = { headers: { authorization: `Bearer ${user.token}` } };
    // The text's pieces are cut within a surrogate pair.
    const parts = [
      file(),
      { text: `${"😀".repeat(140_000)}"\n\0` },
      { data: { rows: Array(30).fill("é".repeat(3_000)) } },
    ];
    const job = (id === "polled" ? polled : agent).job(echoes);
    const { task } = await callAgent(endpoint, "SendMessage", { message: job.message({ parts }) }, options);
    expect(job.callsOf("Send")[0].params.message.parts).toEqual(parts);
    expect([task.artifacts[0].parts, task.history[0].parts]).toEqual([parts, parts]);
    expect((await callAgent(endpoint, "GetTask", { id: task.id }, options)).artifacts).toEqual(task.artifacts);
    expect(await rows("task_parts", task.id)).toMatchObject(Array(3).fill({ loose_since: null }));
    expect(JSON.stringify(await rows("task_events", task.id)).length).toBeLessThan(8 * KIB);

    const streamed = [];
    const request = { message: job.message({ parts }) };
    for await (const { event } of streamAgent(endpoint, "SendStreamingMessage", request, options))
      streamed.push(...(event.artifactUpdate?.artifact.parts ?? []));
    expect(streamed).toEqual(parts);
  });

  test("a direct reply holds its file, and the journal a result that fits an entry", async () => {
    const parts = [file()];
    const message = { messageId: randomUUID(), role: "ROLE_AGENT", parts };
    const direct = polled.job(undefined, { any: (call) => call.answer({ message }) });
    expect((await hub.to("polled").send(direct.message())).result.message.parts).toEqual(parts);

    const job = agent.job((task) => {
      task.chunk(parts[0]);
      task.status("completed", "word ".repeat(20_000));
    });
    const [{ content }] = await hub.entriesOf((await user.send(job.message())).result.task, "task.ended");
    expect(content).toMatchObject({ text: "word ".repeat(20_000), artifacts: [{ parts }] });
  });

  test("a message that would pass the limit is refused, and a small turn reads no file", async () => {
    const job = agent.job(asks);
    const send = (parts, taskId?) => user.send(job.message({ parts, taskId }), { historyLength: 0 });
    const { id } = (await send([file()])).result.task;
    for (let turn = 0; turn < 6; turn++) expect((await send([file()], id)).result.task.id).toBe(id);
    expect(JSON.stringify((await send([file()], id)).error)).toContain("task_too_large");
    expect([(await rows("task_parts", id)).length, await loose()]).toEqual([7, []]);
    expect((await user.get(id)).status.state).toBe(state("input-required"));

    // Whatever read a file would now fail.
    await store.write((batch) => batch.all(query.deleteFrom("task_pieces").where("task_id", "=", id)));
    job.script = completes;
    expect((await send([{ text: "That is all" }], id)).result.task.status.state).toBe(state("completed"));
  });

  test("nothing is kept of a request that is too large, is for another's task, or is a retry", async () => {
    const job = agent.job(asks);
    const message = job.message({ parts: [file()] });
    const { id } = (await user.send(message)).result.task;
    expect((await user.post({ method: "SendMessage", params: { parts: [file(1600 * KIB)] } })).status).toBe(413);
    expect((await hub.to("agent", "other").send(job.message({ parts: [file()], taskId: id }))).error.code).toBe(-32001);
    expect((await user.send(message)).result.task.id).toBe(id);
    expect([(await rows("task_parts", id)).length, await loose()]).toEqual([1, []]);
  });

  test("an answer past its limit fails the task", async () => {
    const job = polled.job((task) => task.chunk(file(3200 * KIB)));
    expect((await hub.to("polled").send(job.message())).error.message).toContain(`larger than ${4096 * KIB}`);
  });

  const overGrpc = (method, params) =>
    callAgent({ url: grpc, tenant: "agent", protocolBinding: "GRPC", protocolVersion: "1.0" }, method, params, {
      headers: { authorization: `Bearer ${user.token}` },
    });

  test("a task whose files pass the limit of one answer is refused over gRPC, and is whole over HTTP", async () => {
    const parts = Array.from({ length: 3 }, () => file(1100 * KIB));
    const job = agent.job((task) => echoes(task, { parts }));
    const { id, artifacts } = (await user.send(job.message())).result.task;
    await expect(overGrpc("GetTask", { id })).rejects.toThrow(
      `the task's files have more than ${4096 * KIB} bytes; get it over HTTP`,
    );
    expect(artifacts[0].parts).toEqual(parts);
  });

  test.each([
    ["UNAVAILABLE", new StoreError("a private cause")],
    ["INTERNAL", new Error("a private cause")],
  ])(
    "a failure while a large gRPC request's sender is checked is %s, and its cause is not told",
    async (reason, cause) => {
      const failing = vi.spyOn(authentication, "authenticateCaller").mockRejectedValue(cause);
      onTestFinished(() => failing.mockRestore());
      const job = agent.job(completes);
      await expect(overGrpc("SendMessage", { message: job.message({ parts: [file()] }) })).rejects.toMatchObject({
        reason,
        message: expect.stringMatching(/the hub failed; its log has the cause$/),
      });
      expect([job.calls, await loose()]).toEqual([[], []]);
    },
  );

  test("files wait their turn, and one that waits too long is told when to try again", async () => {
    const send = (from) => from.send(agent.job(completes).message({ parts: [file()] }), { historyLength: 0 });
    const results = await Promise.all(Array.from({ length: 6 }, () => send(user)));
    expect(results.map(({ result }) => result.task.status.state)).toEqual(Array(6).fill(state("completed")));

    const headers = { authorization: `Bearer ${user.token}`, "content-length": 1024 * KIB };
    const stalled = request(`${hub.url}/agents/agent/`, { method: "POST", headers }).on("error", () => {});
    await new Promise((resolve) => stalled.write(" ".repeat(200 * KIB), resolve));
    expect((await send(hub.to("agent", "other"))).result).toBeDefined();
    expect((await user.send(agent.job(completes).message())).result).toBeDefined();
    const refused = await user.post({ method: "SendMessage", params: { parts: [file()] } });
    expect([refused.status, refused.headers.get("retry-after")]).toEqual([429, "5"]);
    expect(await refused.text()).toContain("too_many_bytes");
    stalled.destroy();
    expect((await send(user)).result).toBeDefined();
  });

  test("erasure and retention delete a task's parts", async () => {
    for (const remove of [(batch, ids) => eraseTasks(batch, "room", ids), deleteTasks]) {
      const { task } = (await user.send(agent.job(completes).message({ parts: [file()] }))).result;
      expect(await rows("task_pieces", task.id)).toHaveLength(2);
      await store.write((batch) => remove(batch, [task.metadata["legate/delegation"]]));
      expect([await rows("task_parts", task.id), await rows("task_pieces", task.id)]).toEqual([[], []]);
    }
  });

  test("the sweep deletes old parts that nothing has claimed", async () => {
    const [kept, orphan] = [file(), file()];
    const { raw } = kept;
    const [claimed, left] = [detach([kept]), detach([orphan])];
    await storeParts(store, "swept", new Map([...claimed, ...left]));
    await store.write((batch) => claimParts(batch, "swept", claimed));
    await loosePartsJob(store).run();
    expect(await loose()).toHaveLength(1);
    await store.write((batch) =>
      batch.all(query.updateTable("task_parts").set({ loose_since: 1 }).where("loose_since", "is not", null)),
    );
    await loosePartsJob(store).run();
    expect([await loose(), (await rows("task_pieces", "swept")).length]).toEqual([[], 2]);
    await expect(store.write((batch) => claimParts(batch, "swept", left))).rejects.toThrow("was removed");
    let json = "";
    for await (const piece of piecesOf(store, "swept", kept.stub)) json += piece;
    expect(JSON.parse(json)).toBe(raw);
  });
});
