import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { connect, createServer } from "node:net";
import { defineAgent } from "legate/agent";
import { createClient, createPushReceiver } from "legate/client";
import { describe, expect, test, vi } from "vitest";
import { checkCardAt } from "../../src/a2a/card/check.ts";
import { pushSignature } from "../../src/a2a/push.ts";
import { digest } from "../../src/authority/claims.ts";
import { signingKey } from "../../src/sdk/agent/signing-key.ts";
import { serve, stopped } from "../support/agents.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

const host = "127.0.0.1";
/** Round robins over `ports`, which may change. Each gives its own port. */
const BALANCERS = {
  async request(ports) {
    let turn = 0;
    const url = await serve((incoming, response) => {
      const { method, url: path, headers } = incoming;
      const onward = request({ host, port: ports[turn++ % ports.length], method, path, headers }, (reply) => {
        response.writeHead(reply.statusCode, reply.headers).flushHeaders();
        reply.pipe(response);
      });
      incoming.pipe(onward).on("error", () => response.destroy());
      response.on("close", () => response.writableEnded || onward.destroy());
    });
    return Number(new URL(url).port);
  },
  async connection(ports, sockets = new Set()) {
    let turn = 0;
    const server = createServer({ noDelay: true }, (near) => {
      const far = connect({ host, port: ports[turn++ % ports.length], noDelay: true });
      for (const [from, to] of [
        [near, far],
        [far, near],
      ]) {
        sockets.add(from);
        from.on("error", () => to.destroy()).pipe(to);
      }
    });
    await once(server.listen(0, host), "listening");
    closeAfter({
      close() {
        for (const socket of sockets) socket.destroy();
        server.close();
      },
    });
    return server.address().port;
  },
};

const fleets = [];
const grpcSockets = new Set();
for (const [id, per, count] of [
  ["request-2", "request", 2],
  ["request-5", "request", 5],
  ["connection-2", "connection", 2],
  ["connection-5", "connection", 5],
  ["grpc-5", "connection", 5],
  ["shrinking", "request", 3],
]) {
  const [ports, grpcPorts] = [[], []];
  const grpc = id.startsWith("grpc") ? `${host}:${await BALANCERS.connection(grpcPorts, grpcSockets)}` : undefined;
  fleets.push({ id, count, ports, grpcPorts, grpc, url: `http://${host}:${await BALANCERS[per](ports)}` });
}

/** By the name that a conversation gives itself: each start of a skill, with its replica's port. */
const runs = new Map();
for (const { count, ports, grpcPorts } of fleets)
  for (let n = 0; n < count; n++) for (const list of [ports, grpcPorts]) list.push(await freePort());
/** By port. As with a token file, no two replicas have the same. */
const signingKeys = new Map();
const newKey = () =>
  generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ format: "pem", type: "pkcs8" });
const hub = await testHub({
  users: [{ id: "user", scope: ["talk"] }],
  agents: fleets.map(({ id, url, grpc }) => ({ id, url, scope: ["talk"], ...(grpc && { pin: { binding: "GRPC" } }) })),
  resources: [],
});
for (const { id, url, ports, grpc, grpcPorts } of fleets)
  for (const [n, port] of ports.entries()) {
    const talk = {
      description: "Asks twice, or waits",
      async run({ text }, task) {
        runs.set(text, [...(runs.get(text) ?? []), { port, task }]);
        return text.endsWith("waits") ? stopped(task) : [text, await task.ask("One?"), await task.ask("Two?")];
      },
    };
    signingKeys.set(port, newKey());
    const options = {
      ...hub.as(id),
      url,
      port,
      signingKey: signingKeys.get(port),
      grpc: grpc && { port: grpcPorts[n], url: grpc },
    };
    closeAfter(await defineAgent({ name: id, skills: { talk } }).listen(options));
  }
const client = createClient(hub.as("user"));
for (const { id } of fleets) await vi.waitFor(() => client.discover(id), 30_000);

const many = (count, name, converse) => Promise.all(Array.from({ length: count }, (_, n) => converse(`${n} ${name}`)));
const routes = fleets.slice(0, 4).flatMap(({ id }) => ["direct", "gateway"].map((via) => [id, via]));

describe.each(routes)("%s, via %s", (to, via) => {
  test("conversations that run at once each stay with their replica, and run once", async () => {
    const used = await many(10, `${to} ${via}`, async (name) => {
      const onQuestion = ({ text }) => `${text} ${name}`;
      expect(await client.delegate("talk", name, { to, via, onQuestion })).toEqual([
        name,
        `One? ${name}`,
        `Two? ${name}`,
      ]);
      expect(runs.get(name)).toHaveLength(1);
      return runs.get(name)[0].port;
    });
    expect(new Set(used).size).toBeGreaterThan(1);
  });

  test("a get, a subscription and a cancel reach the task", () =>
    many(5, `${to} ${via} waits`, async (name) => {
      const handoff = await client.handoff(to, { via });
      for await (const _ of handoff.stream(name)) break;
      await expect.poll(async () => (await handoff.get()).status.state).toBe("TASK_STATE_WORKING");
      const events = [];
      const followed = handoff.wait({ onEvent: (event) => events.push(event) });
      await expect.poll(() => events.length).toBeGreaterThan(0);
      expect((await handoff.cancel()).status.state).toBe("TASK_STATE_CANCELED");
      expect((await followed).task.status.state).toBe("TASK_STATE_CANCELED");
      expect(runs.get(name)[0].task.signal.aborted).toBe(true);
    }));
});

test.each(["direct", "gateway"])("via %s, a replica that is never reached is named as the cause", async (via) => {
  const [{ ports }, name] = [fleets.at(-1), `lost ${via}`];
  const all = [...ports];
  const handoff = await client.handoff("shrinking", { via });
  await handoff.send(name);
  ports.splice(ports.indexOf(runs.get(name)[0].port), 1);
  const error = await handoff.send("an answer").catch((thrown) => thrown);
  ports.splice(0, Infinity, ...all);
  expect(error).toMatchObject({
    code: "task_not_found",
    message: expect.stringMatching(/60 tries reached 2 replicas.*resumable: true.*connect: true.*sticky sessions/),
  });
});

test("over gRPC, the gateway finds a task again once its channel leads to another replica", async () => {
  const handoff = await client.handoff("grpc-5", { via: "gateway" });
  await handoff.send("moved");
  for (const socket of grpcSockets) socket.destroy();
  grpcSockets.clear();
  await expect.poll(() => grpcSockets.size).toBeGreaterThan(0);
  await handoff.send("a");
  expect((await handoff.send("b")).task.artifacts[0].parts[0].data).toEqual(["moved", "a", "b"]);
});

describe.each(fleets.slice(0, 4))("$id, whose replicas each have their own key", ({ url, ports }) => {
  test("has a valid card, whichever replica serves it", async () => {
    const checked = await many(10, "", () => checkCardAt(url));
    expect(checked.map(({ signature }) => signature)).toEqual(Array(10).fill("valid"));
  });

  test("has its notifications verified, and a stranger's refused", async () => {
    const hook = "https://hook.example/";
    const receiver = createPushReceiver({ sender: url, url: hook });
    async function verify(key) {
      const signer = { issuer: url, ...(await signingKey(key)) };
      const signature = await pushSignature(signer, hook, { task: "t", event: 1 }, digest("{}"));
      return receiver.verify({ "legate-signature": signature }, "{}");
    }
    for (const port of ports.slice(0, 2)) expect(await verify(signingKeys.get(port))).toMatchObject({ task: "t" });
    await expect(verify(newKey())).rejects.toThrow("its key is not in the sender's key set");
  });
});
