import { once } from "node:events";
import { request } from "node:http";
import { get } from "node:https";
import { json } from "node:stream/consumers";
import { startHub } from "legate/hub";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { checkConfig, describeFault } from "../../src/hub/platform/config/schema.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { readFrame, SUBPROTOCOL, writeFrame } from "../../src/net/tunnel/frames.ts";
import { serve } from "../support/agents.ts";
import { certificateFor } from "../support/certificates.ts";
import { newDatabase } from "../support/databases.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { connector, hubFor } from "./parties.ts";

const agent = await mockAgent();
const hub = await hubFor({ agent: {}, many: {}, leavers: {}, lying: {}, broken: {}, plain: { connect: false } });

/** Gives the open socket, or the refusal. */
function dial(token, headers = {}, { protocol = SUBPROTOCOL, to = hub } = {}) {
  const given = {
    ...(token && { authorization: `Bearer ${token}` }),
    ...{ "legate-replica": "raw", "legate-card": `${agent.url}/card.json`, ...headers },
  };
  const socket = new WebSocket(`${to.url}/connect`, protocol, { headers: given }).on("error", () => {});
  closeAfter({ close: () => socket.terminate() });
  return new Promise((resolve) => {
    socket.once("open", () => resolve(socket));
    socket.once("unexpected-response", async (_, reply) => resolve(await json(reply)));
  });
}

test("only an agent with connect may dial, with its own login token, and not from a browser", async () => {
  const token = await hub.login("agent");
  const handoff = (await hub.exchange(await hub.login("user"), { audience: "agent" })).body.access_token;
  const held = (await hub.exchange(handoff, { client: "agent" })).body.access_token;
  const refusals = [
    [await dial(undefined, { cookie: `legate_session=${token}`, "x-api-key": secretOf("agent") }), 401, "no_token"],
    [await dial(`${token}x`), 401, "invalid_token"],
    [await dial(handoff), 401, "handoff_needs_delegate"],
    [await dial(held), 403, "login_required"],
    [await dial(await hub.login("user")), 403, "not_a_connected_agent"],
    [await dial(await hub.login("plain")), 403, "not_a_connected_agent"],
    [await dial(token, { origin: hub.url }), 403, "browser"],
    [await dial(token, {}, { protocol: "legate.connect.v9" }), 400, "invalid_request"],
    [await dial(token, { "legate-replica": "a/b" }), 400, "invalid_request"],
    [await dial(token, { "legate-card": "file:///card.json" }), 400, "invalid_request"],
  ];
  for (const [refusal, status, rule] of refusals) expect(refusal).toMatchObject({ status, rule });
  const recorded = (await hub.entries()).filter(({ data }) => data.route === "GET /connect");
  expect(recorded.map(({ actor }) => actor)).toEqual(expect.arrayContaining(["agent", "user", "plain"]));
  expect(await dial(token)).toBeInstanceOf(WebSocket);
});

test("the number of replicas is limited, and so are their entries in the journal", async () => {
  const own = await hubFor({ many: {} });
  const token = await own.login("many");
  const as = (replica) => dial(token, { "legate-replica": replica }, { to: own });
  for (let replica = 0; replica < 32; replica++) await as(`r${replica}`);
  expect(await as("r32")).toMatchObject({ status: 429, rule: "too_many_replicas" });
  expect(await as("r0")).toBeInstanceOf(WebSocket);
  await own.untilReplicas("many", 32);
  await own.restart();
  const entries = (await own.entries()).filter(({ type }) => type.startsWith("agent."));
  expect(entries.map(({ type }) => type)).toEqual([...Array(20).fill("agent.connected"), "agent.flapped"]);
  expect(entries.at(-1).data).toMatchObject({ unrecorded: 33 + 33 + 1 - 20, replicas: 0 });
});

test("of the connectors that are leaving under one name, only the last four stay", async () => {
  const token = await hub.login("leavers");
  const sockets = [];
  for (let at = 0; at < 6; at++)
    sockets.push(await dial(token, { "legate-keeper": `k${at}`, ...(at > 0 && { "legate-leaving": "true" }) }));
  await expect
    .poll(() => sockets.map(({ readyState }) => readyState === WebSocket.OPEN))
    .toEqual([true, false, true, true, true, true]);
});

test("connectors that are leaving under one name count as one replica", async () => {
  const [token, sockets] = [await hub.login("many"), []];
  for (let at = 0; at < 34; at++) {
    const headers = { "legate-replica": `r${Math.floor(at / 2)}`, "legate-keeper": `k${at}`, "legate-leaving": "true" };
    sockets.push(await dial(token, headers));
  }
  expect(sockets.filter((socket) => socket instanceof WebSocket)).toHaveLength(34);
});

test("a connector's new socket closes its old one, even if that is leaving", async () => {
  const [token, headers] = [await hub.login("leavers"), { "legate-replica": "again", "legate-keeper": "k" }];
  const old = await dial(token, { ...headers, "legate-leaving": "true" });
  await dial(token, { ...headers, "legate-leaving": "true" });
  await expect.poll(() => old.readyState).toBe(WebSocket.CLOSED);
});

test.each([
  ["disabled", (id) => hub.admin("PATCH", `agents/${id}`, { disabled: true }), "was disabled"],
  ["removed", (id) => hub.admin("DELETE", `agents/${id}`), "was removed"],
  [
    "rekeyed",
    (id) => hub.admin("PATCH", `agents/${id}`, { secret: "another-secret-0123456789" }),
    "change of its holder's",
  ],
  ["unconnected", (id) => hub.admin("PATCH", `agents/${id}`, { connect: false }), "no longer registered"],
  ["bound", (id) => hub.admin("PATCH", `agents/${id}`, { binding: "dpop" }), "bound to a DPoP key"],
])("the socket is dropped when the agent is %s, and the connector stops", async (id, change, cause) => {
  await hub.admin("POST", "agents", { id, connect: true, secret: secretOf(id), scope: ["security-scan:*"] });
  const link = await connector(hub.as(id), agent.url);
  const job = agent.job();
  await hub.to(id).start(job.message());
  expect((await change(id)).status).toBeLessThan(300);
  expect(await link.ended).toBeInstanceOf(Error);
  expect(link.events[1].cause).toContain(cause);
  expect(job.callsOf("CancelTask")).toHaveLength(["disabled", "removed"].includes(id) ? 1 : 0);
});

test("the socket is dropped when its API key is revoked", async () => {
  const { body: key } = await hub.admin("POST", "api-keys", { principal: "many" });
  const link = await connector({ ...hub.as("many"), secret: key.key }, agent.url);
  expect((await hub.admin("DELETE", `api-keys/${key.id}`)).status).toBeLessThan(300);
  expect(await link.ended).toMatchObject({ status: 401 });
  expect(link.events.map(({ event }) => event)).toEqual(["connected", "disconnected"]);
});

test("a socket outlasts the token that opened it", async () => {
  const brief = await hubFor({ agent: {} }, { tokens: { ttl: "2s" } });
  const link = await connector(brief.as("agent"), agent.url);
  const token = await brief.login("agent");
  await expect.poll(async () => (await brief.api(token, "GET", "me")).status).toBe(401);
  const listed = await brief.api(await brief.login("lead"), "GET", "agents/agent");
  expect([listed.body.presence.connected, link.events.length]).toEqual([true, 1]);
});

test("over TLS, an agent with binding: mtls dials with its certificate", async () => {
  const [server, own] = [certificateFor("/CN=hub"), certificateFor("/CN=agent")];
  const url = `https://127.0.0.1:${await freePort()}`;
  const agents = [{ id: "agent", connect: true, certificate: own.cert, secret: secretOf("agent"), binding: "mtls" }];
  closeAfter(await startHub({ url, database: await newDatabase(), log: "silent", tls: server, agents }));
  const bare = await connector(
    { hub: url, id: "agent", secret: secretOf("agent"), tls: { ca: server.cert } },
    agent.url,
  );
  expect((await bare.ended).message).toMatch("client certificate");
  const link = await connector({ hub: url, id: "agent", tls: { ...own, ca: server.cert } }, agent.url);
  expect(link.events).toEqual([{ event: "connected" }]);
  const offering = get(`${url}/healthz`, { ca: server.cert, headers: { connection: "upgrade", upgrade: "h2c" } });
  expect(await json((await once(offering, "response"))[0])).toEqual({ status: "alive" });
});

test("whatever a connector says of its card and keys, the hub dials nothing", async () => {
  let dialled = 0;
  const trap = await serve((_, response) => response.end(String(dialled++)));
  const header = Buffer.from(JSON.stringify({ alg: "ES256", kid: "k", jku: `${trap}/keys` })).toString("base64url");
  const card = {
    ...agent.card,
    supportedInterfaces: [
      { url: new URL(trap).host, protocolBinding: "GRPC", protocolVersion: "1.0" },
      { url: `${trap}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
    ],
    signatures: [{ protected: header, signature: "AAAA" }],
  };
  const paths = [];
  const socket = await dial(await hub.login("lying"), { "legate-card": `${trap}/card.json` });
  socket.on("message", (data) => {
    const { kind, call, path } = readFrame(data);
    if (kind !== "request") return;
    paths.push(path);
    socket.send(writeFrame({ kind: "reply", call, status: path === "/card.json" ? 200 : 403, headers: {} }));
    socket.send(writeFrame({ kind: "end", call, bytes: Buffer.from(JSON.stringify(card)) }));
  });
  expect(await hub.to("lying").send(agent.job().message())).toHaveProperty("error");
  expect([...new Set(paths)]).toEqual(["/card.json", "/keys", "/rpc"]);
  expect(dialled).toBe(0);
});

test("a connector that breaks the protocol is dropped", async () => {
  const request = writeFrame({ kind: "request", call: 1_000, method: "GET", path: "/", headers: {} });
  for (const frame of ["text", Buffer.from([99]), request, Buffer.alloc(70_000)]) {
    const socket = await dial(await hub.login("broken"));
    socket.send(frame);
    expect([1002, 1009]).toContain((await once(socket, "close"))[0]);
  }
});

test("a request that offers another upgrade is served as any other", async () => {
  await connector(hub.as("agent"), agent.url, { replica: "raw" });
  const message = agent.job(completes).message({ parts: [{ text: "x".repeat(300_000) }] });
  const headers = {
    ...{ connection: "Upgrade, HTTP2-Settings", upgrade: "h2c", "http2-settings": "AAMAAABk" },
    ...{ authorization: `Bearer ${hub.to("agent").token}`, "content-type": "application/json", "a2a-version": "1.0" },
  };
  for (const _ of [1, 2]) {
    const sent = request(`${hub.url}/agents/agent/`, { method: "POST", headers });
    sent.end(JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message } }));
    const [reply] = await once(sent, "response");
    expect((await json(reply)).result.task.status.state).toBe("TASK_STATE_COMPLETED");
  }
  const many = Object.fromEntries(Array.from({ length: 500 }, (_, at) => [`x-${at}`, "1"]));
  const [refusal] = await once(request(`${hub.url}/healthz`, { headers: { ...headers, ...many } }).end(), "response");
  expect(await json(refusal)).toMatchObject({ status: 431 });
});

test("the replicas of a node that died are away, and that is put on record", async () => {
  const own = await hubFor({ agent: {} });
  await own.close();
  const store = await openStore(own.database);
  const row = { agent_id: "agent", replica: "one", node: "dead", since: 1_000, seen_at: 2_000, cause: null };
  await store.write((batch) => batch.all(query.insertInto("presence").values(row)));
  await store.close();
  await own.restart();
  await expect.poll(() => own.entriesAbout("agent", "agent.disconnected")).toHaveLength(1);
  expect((await own.listing("agent")).presence).toMatchObject({
    connected: false,
    lastSeen: new Date(2_000).toISOString(),
  });
});

test("connect goes with no way of dialling the agent", () => {
  const dialled = { url: agent.url, card: agent.card, auth: { tls: {} }, pin: { binding: "GRPC" } };
  const { faults } = checkConfig({ url: hub.url, agents: [{ id: "a", connect: true, ...dialled }] });
  expect(faults.map(describeFault)).toEqual(
    ["url", "card", "auth.tls", "gRPC"].map((what) => `agents[0].connect: cannot go with ${what}`),
  );
});
