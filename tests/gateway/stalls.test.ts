import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { connect, createServer } from "node:http2";
import { beforeAll, test } from "vitest";
import { GRPC_METHODS } from "../../src/a2a/bindings/grpc-codec.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { hubOver } from "./caller.ts";

const MIB = 2 ** 20;
const file = (bytes = 200_000) => ({ raw: randomBytes(bytes).toString("base64") });
const gives = (part) => (task) => {
  task.chunk(part);
  task.status("completed");
};

/** A hub whose whole budget one large body takes. Each test has its own, so that they can wait side by side. */
async function scene(card?) {
  const [honest, slow] = [await mockAgent(), await mockAgent({ card })];
  const grpc = `127.0.0.1:${await freePort()}`;
  const limits = { bytesInFlight: MIB, bytesPerCaller: MIB, bytesWait: "8s" };
  const hub = await hubOver({ honest, slow }, { grpc: { listen: grpc }, limits });
  async function othersFile() {
    const { result, error } = await hub.to("honest", "other").send(honest.job(completes).message({ parts: [file()] }));
    return result?.task.status.state ?? error;
  }
  return { hub, honest, slow, grpc, othersFile, user: hub.to("slow") };
}
const names = ["answer", "event", "patient", "reader", "download"];
const scenes = {};
const deaf = createServer();
beforeAll(async () => {
  for (const name of names) scenes[name] = await scene();
  await once(deaf.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${deaf.address().port}`;
  scenes.deaf = await scene({ supportedInterfaces: [{ url, protocolBinding: "GRPC", protocolVersion: "1.0" }] });
  return () => void deaf.close();
});

/** Has the agent send most of a large answer. Resolves when the hub has had the time to read that. */
async function halfAnswered({ slow, user, honest, hub }, type) {
  const task = { id: "t", contextId: "c", status: { state: state("completed") } };
  const artifacts = [{ artifactId: "out", parts: [file(MIB)] }];
  let begin;
  const begun = new Promise((resolve) => (begin = resolve));
  async function SendStreamingMessage({ id, response }) {
    const json = JSON.stringify({ jsonrpc: "2.0", id, result: { task: { ...task, artifacts } } });
    const body = type === "application/json" ? json : `data: ${json}\n\n`;
    response.writeHead(200, { "content-type": type });
    response.write(body.slice(0, MIB), () => begin({ response, rest: body.slice(MIB) }));
  }
  const sent = user.send(slow.job(undefined, { SendStreamingMessage }).message());
  const { response, rest } = await begun;
  await hub.to("honest").send(honest.job(completes).message());
  return { sent, response, rest, artifacts };
}

test.concurrent.for([
  ["answer", "application/json"],
  ["event", "text/event-stream"],
])(
  "an agent that trickles a large %s loses its room to one who waits",
  { timeout: 15_000 },
  async ([name, type], { expect }) => {
    const { sent, response } = await halfAnswered(scenes[name], type);
    const trickle = setInterval(() => response.write("A"), 100);
    expect(await scenes[name].othersFile().finally(() => clearInterval(trickle))).toBe(state("completed"));
    expect(JSON.stringify(await sent)).toContain("too slowly");
  },
);

test.concurrent("a slow agent keeps its answer while nobody waits", async ({ expect }) => {
  const { sent, response, rest, artifacts } = await halfAnswered(scenes.patient, "text/event-stream");
  await new Promise((resolve) => setTimeout(resolve, 2_500));
  response.end(rest);
  expect((await sent).result.task.artifacts).toEqual(artifacts);
}, 15_000);

test.concurrent("a gRPC agent holds no room while it works, and loses it if it does not read", async ({ expect }) => {
  const { user, slow, othersFile } = scenes.deaf;
  async function call() {
    const arriving = once(deaf, "stream");
    const sent = user.send(slow.job().message({ parts: [file(MIB)] }));
    const [stream] = await arriving;
    return { sent, stream: stream.on("error", () => {}) };
  }
  const working = await call();
  await once(working.stream.resume(), "end");
  expect(await othersFile()).toBe(state("completed"));
  const unread = await call();
  expect(await othersFile()).toBe(state("completed"));
  expect(working.stream.closed).toBe(false);
  deaf.on("stream", (stream) => stream.respond({ ":status": 200, "grpc-status": 12 }, { endStream: true }));
  working.stream.session.destroy();
  await Promise.all([working.sent, unread.sent]);
}, 20_000);

test.concurrent("a gRPC caller that does not read its stream loses its room", async ({ expect }) => {
  const { user, slow, grpc, othersFile } = scenes.reader;
  const { path, request: codec } = GRPC_METHODS.SendStreamingMessage;
  const part = file(MIB);
  const job = slow.job((task) => {
    for (let n = 0; n < 40; n++) task.chunk(n < 24 ? part : "more");
  });
  const body = codec.write({ tenant: "slow", message: job.message() });
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(body.length, 1);
  const session = connect(`http://${grpc}`).on("error", () => {});
  const headers = { "content-type": "application/grpc", te: "trailers", authorization: `Bearer ${user.token}` };
  const stream = session.request({ ":method": "POST", ":path": path, ...headers }).on("error", () => {});
  stream.end(Buffer.concat([prefix, body]));
  try {
    await expect.poll(() => stream.readableLength, { timeout: 8_000 }).toBeGreaterThan(10_000);
    for (let n = 0; n < 24; n++) expect(await othersFile()).toBe(state("completed"));
  } finally {
    session.destroy();
  }
}, 30_000);

test.concurrent("a download waits for room, and loses it if it is not read", async ({ expect }) => {
  const { hub, user, slow, othersFile } = scenes.download;
  const part = file(16 * MIB);
  const { task } = (await user.send(slow.job(gives(part)).message(), { historyLength: 0 })).result;
  const [entry] = await hub.entriesOf(task, "task.ended");
  const room = task.metadata["legate/room"];
  const url = `${hub.url}/api/v1/rooms/${room}/entries/${entry.id}/artifacts/0`;
  const headers = { authorization: `Bearer ${user.token}` };
  const [unread] = await once(request(url, { headers }).end(), "response");
  expect(unread.statusCode).toBe(200);
  expect(await othersFile()).toBe(state("completed"));
  await expect(unread.toArray().then(() => "whole")).rejects.toThrow("aborted");
  const whole = Buffer.from(await (await fetch(url, { headers })).arrayBuffer());
  expect(whole.toString("base64") === part.raw).toBe(true);
  expect(await othersFile()).toBe(state("completed"));
}, 30_000);
