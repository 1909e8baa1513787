import { generateKeyPairSync, randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { createClient } from "legate/client";
import { beforeEach, expect, test } from "vitest";
import { signCard } from "../../src/a2a/card/signature.ts";
import { callAgent, streamAgent } from "../../src/a2a/remote.ts";
import { parseExact, writeExact } from "../../src/authority/exact-json.ts";
import { connector } from "../connect/parties.ts";
import { rpcHeaders, toolCall } from "../mcp/client.ts";
import { SPECIALIST, twoHubs } from "../mesh/hubs.ts";
import { serve } from "../support/agents.ts";
import { legate, signedIn } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { mockApi, toolHub } from "../tools/support.ts";

/** Numbers that a double cannot hold. The agents here read and write text, so they share no parser with the hub. */

const ASKED = '{"id":1234567890123456789,"rate":0.1234567890123456789012,"far":1e999,"c":0.10000000000000001}';
const ANSWERED = '{"id":-9223372036854775807,"rate":3.141592653589793238462643,"near":1E-999}';
const NOTE = '{"trace":18446744073709551615}';
const received = [];

/** A task whose artifact has ANSWERED as its data and NOTE as its metadata, in the form of each interface. */
const ids = () => `"id":"${randomUUID()}","contextId":"c"`;
const task = (state, part) =>
  `{${ids()},"status":{"state":"${state}"},"artifacts":[{"artifactId":"a","parts":[${part}],"metadata":${NOTE}}]`;
const current = () => `{"task":${task("TASK_STATE_COMPLETED", `{"data":${ANSWERED}}`)}}}`;
const INTERFACES = {
  "rpc-10": ["JSONRPC", "1.0", current],
  "rest-10": ["HTTP+JSON", "1.0", current],
  "rpc-03": ["JSONRPC", "0.3", () => `${task("completed", `{"kind":"data","data":${ANSWERED}}`)},"kind":"task"}`],
  "rest-03": ["HTTP+JSON", "0.3", () => `{"task":${task("TASK_STATE_COMPLETED", `{"data":{"data":${ANSWERED}}}`)}}}`],
};

async function textAgent([protocolBinding, protocolVersion, result], streaming = false) {
  const url = await serve(async (request, response) => {
    const send = (type, body) => response.writeHead(200, { "content-type": type }).end(body);
    if (request.method === "GET") return send("application/json", JSON.stringify(card));
    received.push(await text(request));
    const { id } = JSON.parse(received.at(-1));
    const body =
      protocolBinding === "JSONRPC" ? `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${result()}}` : result();
    return streaming ? send("text/event-stream", `data: ${body}\n\n`) : send("application/json", body);
  });
  const card = {
    name: "Text",
    description: "Answers with long numbers",
    version: "1",
    supportedInterfaces: [{ url: `${url}/a2a`, protocolBinding, protocolVersion }],
    capabilities: { streaming },
    defaultInputModes: ["application/json", "text/plain"],
    defaultOutputModes: ["application/json"],
    skills: [{ id: "answer", name: "Answer", description: "Answers", tags: ["test"] }],
  };
  return url;
}

const reply = () =>
  `{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"data":${ANSWERED}}],"metadata":${NOTE}}}`;
const replies = {
  says: await textAgent(["JSONRPC", "1.0", reply]),
  tells: await textAgent(["JSONRPC", "1.0", reply], true),
};
const urls = { streams: await textAgent(INTERFACES["rpc-10"], true) };
for (const [id, form] of Object.entries(INTERFACES)) urls[id] = await textAgent(form);
const [policies, grpc] = [policyFolder(onAgent("gated", '@approval("security")')), `127.0.0.1:${await freePort()}`];
const agents = [
  ...Object.entries({ ...urls, ...replies, gated: urls["rpc-10"] }).map(([id, url]) => ({ id, url })),
  { id: "connected", connect: true },
].map((agent) => ({ ...agent, scope: ["notes:*"] }));
const settings = { agents, policies, grpc: { listen: grpc }, outbound: { allow: ["127.0.0.1"] } };
const hub = governed(await testHub(settings), policies);
await connector(hub.as("connected"), urls.streams);
const token = await hub.login("user");
const options = { headers: { authorization: `Bearer ${token}` } };

beforeEach(() => void received.splice(0));

const message = (fields = {}) => ({
  messageId: randomUUID(),
  role: "ROLE_USER",
  parts: [{ data: parseExact(ASKED) }],
  metadata: parseExact(NOTE),
  ...fields,
});
const at = (agent, [protocolBinding, protocolVersion] = INTERFACES["rpc-10"], base = hub.url) => ({
  url: `${base}/agents/${agent}/`,
  protocolBinding,
  protocolVersion,
});
const raw = async (path, body?, bearer = token) => {
  const headers = { ...rpcHeaders(bearer), "a2a-version": "1.0" };
  return (await fetch(hub.url + path, body ? { method: "POST", headers, body } : { headers })).text();
};
function expectBothWays(answer) {
  const asked = received.splice(0).join();
  for (const sent of [ASKED, NOTE.slice(1, -1)]) expect(asked).toContain(sent);
  for (const sent of [ANSWERED, NOTE]) expect(writeExact(answer)).toContain(sent);
}

test.each(Object.keys(INTERFACES))("a %s caller and every kind of agent get each other's digits", async (name) => {
  for (const agent of [...Object.keys(urls), "connected"]) {
    const endpoint = at(agent, INTERFACES[name]);
    const { task } = await callAgent(endpoint, "SendMessage", { message: message() }, options);
    expectBothWays(task.artifacts);
    const stored = await callAgent(endpoint, "GetTask", { id: task.id }, options);
    expect(stored.artifacts).toEqual(task.artifacts);
    expect(writeExact(stored.history)).toContain(ASKED);
    const events = [];
    for await (const { event } of streamAgent(endpoint, "SendStreamingMessage", { message: message() }, options))
      events.push(event);
    expectBothWays(events);
  }
});

test.each(Object.keys(replies))("an agent that %s its answer in a message keeps its digits", async (agent) => {
  const answer = await callAgent(at(agent), "SendMessage", { message: message() }, options);
  for (const sent of [ANSWERED, NOTE.slice(1, -1)]) expect(writeExact(answer.message)).toContain(sent);
});

test("a push and a JSON-RPC id keep their digits, and a neighbouring id is no retry", async () => {
  const pushed = [];
  const url = await serve(async (request, response) => response.end(void pushed.push(await text(request))));
  const params = writeExact({ message: message(), configuration: { taskPushNotificationConfig: { url } } });
  const send = (given) =>
    raw("/agents/rpc-10/", `{"jsonrpc":"2.0","id":9007199254740993,"method":"SendMessage","params":${given}}`);
  const first = await send(params);
  expect(first).toContain('"id":9007199254740993');
  await expect.poll(() => pushed.join()).toContain(ANSWERED);
  expect(await send(params)).toContain(JSON.parse(first).result.task.id);
  expect(await send(params.replace("456789,", "456788,"))).not.toContain(JSON.parse(first).result.task.id);
});

test("over gRPC, which has only doubles, the digits come as text", async () => {
  const { task } = await callAgent(at("rpc-10"), "SendMessage", { message: message() }, options);
  const endpoint = { url: `http://${grpc}`, protocolBinding: "GRPC", protocolVersion: "1.0", tenant: "rpc-10" };
  const { history } = await callAgent(endpoint, "GetTask", { id: task.id }, options);
  expect(history[0].parts[0].data).toEqual({
    id: "1234567890123456789",
    rate: "0.1234567890123456789012",
    far: "1e999",
    c: 0.1,
  });
});

test("an approver is shown the digits, and the journal's export holds them and verifies", async () => {
  const started = await raw("/api/v1/tasks", `{"agent":"gated","text":"Pay it","data":${ASKED}}`);
  const [{ room }, { id }] = [JSON.parse(started), await hub.pending("Pay it")];
  expect(await raw(`/api/v1/approvals/${id}`, undefined, await hub.login("lead"))).toContain(ASKED);
  const shown = await legate(["approvals", "show", id], { env: signedIn(hub.as("lead")) });
  expect(shown.stdout).toContain('"id": 1234567890123456789');
  await hub.decide(id, "lead");
  await expect.poll(() => raw(`/api/v1/rooms/${room}/entries`)).toContain(ANSWERED);
  expect(received.splice(0).join()).toContain(ASKED);
  const ended = (await hub.entries(room)).find(({ type }) => type === "task.ended");
  expect(await raw(`/api/v1/rooms/${room}/entries/${ended.id}/artifacts/0`)).toBe(ANSWERED);

  const [cwd, exported] = [tempFolder(), await raw(`/api/v1/rooms/${room}/export`)];
  for (const sent of [ASKED, ANSWERED]) expect(exported).toContain(sent);
  writeFileSync(join(cwd, "keys.json"), await raw("/.well-known/jwks.json"));
  const verify = (content) => {
    writeFileSync(join(cwd, "export.jsonl"), content);
    return legate(["audit", "verify", "export.jsonl", "--jwks", "keys.json"], { cwd });
  };
  expect(await verify(exported)).toMatchObject({ code: 0 });
  expect((await verify(exported.replace("456789,", "456788,"))).stderr).toContain("was changed");
});

test("the hub's MCP tools and `legate send` keep the digits", async () => {
  const answer = await raw(
    "/mcp",
    writeExact(toolCall("delegate", { agent: "rpc-10", text: "Go", input: parseExact(ASKED) })),
  );
  expect(received.splice(0).join()).toContain(ASKED);
  expect(answer).toContain(ANSWERED);
  expect(answer).toContain(JSON.stringify(ANSWERED).slice(1, -1));
  const { stdout } = await legate(["send", "rpc-10", "--data", ASKED, "--json"], { env: signedIn(hub.as("user")) });
  expect(received.splice(0).join()).toContain(ASKED);
  expect(stdout).toContain(ANSWERED);
});

test("a program on the library gets plain numbers", async () => {
  const client = createClient(hub.as("user"));
  for (const agent of ["rpc-10", "streams"]) {
    const handoff = await client.handoff(await client.discover(agent), { scope: "notes:a" });
    const { task } = await handoff.send("Go");
    expect(task.artifacts[0].parts[0].data).toStrictEqual(JSON.parse(ANSWERED));
  }
});

test("the digits cross to a partner's hub and back", async () => {
  const specialist = { id: "specialist", url: urls.streams, scope: ["scan:*"] };
  const { acme, orchestrator } = await twoHubs({ globex: { agents: [specialist] } });
  const headers = { authorization: `Bearer ${(await orchestrator()).token}` };
  const { task } = await callAgent(
    at(SPECIALIST, undefined, acme.url),
    "SendMessage",
    { message: message() },
    { headers },
  );
  expectBothWays(task.artifacts);
});

test("a proxied call is judged, approved and sent digit for digit", async () => {
  const api = await mockApi();
  const folder = policyFolder(`@id("large") @approval("finance")
    forbid (principal, action == Action::"bank/pay", resource) when { context.input.amount > 500 };
    @id("loop") forbid (principal, action == Action::"bank/pay", resource) when { context.input.from == context.input.to };`);
  const operations = { pay: { route: "POST /pay", scope: "bank:{from}" } };
  const resources = [{ id: "bank", protocol: "http", url: api.url, scope: ["bank:*"], operations }];
  const tools = governed(await toolHub(resources, { policies: folder, calls: { hold: "100ms" } }), folder);
  const [ID, NEXT] = ["1234567890123456789", "1234567890123456788"];
  const headers = rpcHeaders((await tools.task(`bank:${ID}`)).token);
  async function pay(from, to, amount) {
    const body = `{"from":${from},"to":${to},"amount":${amount}}`;
    const response = await fetch(`${tools.url}/resources/bank/pay`, { method: "POST", headers, body });
    const answer = await response.json();
    if (response.ok) expect(answer.body).toBe(body);
    return response.ok ? "sent" : `${answer.rule}: ${answer.detail}`;
  }
  expect(await pay(ID, NEXT, "499.99999999999999999999")).toBe("sent");
  expect(await pay(NEXT, ID, 1)).toContain(`bank:${NEXT}`);
  expect(await pay(`${ID}.0`, NEXT, 1)).toMatch(/^invalid_input: .*plain digits/);
  expect(await pay(ID, ID, 1)).toContain("loop");
  expect(await pay(ID, NEXT, "500.00000000000000000001")).toMatch(/^invalid_input: .*could round/);
  expect(await pay(ID, NEXT, "1e999")).toMatch(/^approval_pending/);
  await tools.decide((await tools.pending("bank")).id, "lead");
  expect(await pay(ID, "1234567890123456787", "1e999")).toMatch(/^approval_pending/);
  expect(await pay(ID, NEXT, "1e999")).toBe("sent");
});

test.each(["unsigned", "signed", "given"])("a card that is %s keeps its digits, and verifies", async (kind) => {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  let params = ASKED;
  const url = await serve(async (request, response) => {
    const own = parseExact(written());
    const { signatures } = kind === "signed" ? await signCard(own, privateKey, { alg: "ES256", kid: "k" }) : {};
    const card = writeExact({ ...own, signatures });
    const id = request.method === "POST" && JSON.stringify(JSON.parse(await text(request)).id);
    response.setHeader("content-type", "application/json");
    response.end(id ? `{"jsonrpc":"2.0","id":${id},"result":${card}}` : card);
  });
  const written = () => `{"name":"n","description":"d","version":"1","skills":[],
    "supportedInterfaces":[{"url":"${url}/a2a","protocolBinding":"JSONRPC","protocolVersion":"1.0"}],
    "capabilities":{"extendedAgentCard":true,"extensions":[{"uri":"urn:limits","params":${params}}]}}`;
  const id = `card-${kind}`;
  const settings = {
    signed: { cardKeys: [publicKey.export({ format: "jwk" })] },
    given: { card: parseExact(written()) },
  }[kind];
  const admin = await hub.login("lead");
  expect(await raw("/api/v1/agents", writeExact({ id, url, scope: ["notes:*"], ...settings }), admin)).toContain(id);
  const [key] = JSON.parse(await raw("/.well-known/jwks.json")).keys;
  const path = `/agents/${id}/.well-known/agent-card.json`;
  const extended = await callAgent(at(id), "GetExtendedAgentCard", {}, options);
  for (const served of [await raw(path), await (await fetch(hub.url + path, options)).text(), writeExact(extended)]) {
    for (const member of ASKED.slice(1, -1).split(",")) expect(served).toContain(member);
    await verifyAgentCardSignature(async () => key)(JSON.parse(served));
  }
  if (kind === "given") return;
  params = ASKED.replace("456789,", "456788,");
  await raw(`/api/v1/agents/${id}/refresh`, "{}", admin);
  expect(await raw(path)).toContain("1234567890123456788");
});

test("a tool's definition keeps its digits, and a change in the last one is a change", async () => {
  let bound = "9223372036854775807";
  const tool = () =>
    `{"name":"work","inputSchema":{"type":"object","properties":{"n":{"maximum":${bound}}}},"_meta":${ANSWERED},"outputSchema":{"type":"object","const":${NOTE}}}`;
  const url = await serve(async (request, response) => {
    const { id, method } = JSON.parse((await text(request)) || "{}");
    if (id === undefined) return response.writeHead(request.method === "POST" ? 202 : 405).end();
    const result = {
      initialize:
        '{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"n","version":"1"}}',
      "tools/list": `{"tools":[${tool()}]}`,
      "tools/call": '{"content":[{"type":"text","text":"ran"}]}',
    }[method];
    const answer = result ? `"result":${result}` : '"error":{"code":-32601,"message":"unknown"}';
    response.setHeader("content-type", "application/json");
    response.end(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},${answer}}`);
  });
  const tools = await toolHub([{ id: "s", protocol: "mcp", url, scope: ["s:*"], operations: { work: {} } }]);
  async function post(request) {
    const [headers, body] = [rpcHeaders((await tools.task("s:*")).token), writeExact(request)];
    return (await fetch(`${tools.url}/resources/s/mcp`, { method: "POST", headers, body })).text();
  }
  const call = (n) => post(toolCall("work", { n: parseExact(n) }));
  expect(await post({ jsonrpc: "2.0", id: 1, method: "tools/list" })).toContain(tool());
  expect(await call(bound)).toContain('"ran"');
  expect(await call("9223372036854775808")).toContain(`n must be <= ${bound}`);
  bound = "9223372036854775806";
  expect(await call("1")).toContain("definition_changed");
});
