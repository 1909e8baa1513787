import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { chunksIn, wordsOf } from "../gateway/caller.ts";
import { serve } from "../support/agents.ts";
import { certificateFor } from "../support/certificates.ts";
import { closeAfter } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { connector, hubFor } from "./parties.ts";

const KINDS = [
  ["1.0", "JSONRPC"],
  ["1.0", "HTTP+JSON"],
  ["0.3", "JSONRPC"],
  ["0.3", "HTTP+JSON"],
  ["0.2", "JSONRPC"],
];
const hub = await hubFor(
  {
    ...Object.fromEntries(KINDS.map((kind) => [kind.join("-"), {}])),
    ...{ plain: {}, grpc: {}, elsewhere: {}, alias: {}, changing: {}, secure: {}, signed: { requireSignature: true } },
    header: { auth: { apiKey: "k3y", bearer: "b3arer" } },
    query: { auth: { apiKey: { value: "k3y", name: "key", in: "query" } } },
  },
  { outbound: { allow: ["127.0.0.1"] } },
);
const saying = (words, more = {}) => ({
  messageId: randomUUID(),
  role: "ROLE_USER",
  parts: [{ text: words }],
  ...more,
});

async function connected(id, options?, settings?) {
  const agent = await mockAgent(options);
  return { agent, user: hub.to(encodeURIComponent(id)), link: await connector(hub.as(id), agent.url, settings) };
}

test.each(KINDS)("an agent on the official SDK, A2A %s over %s, sends, streams, asks and cancels", async (...kind) => {
  const [version, binding] = kind;
  const agent = closeAfter(await stockAgent({ version, binding }));
  await connector(hub.as(kind.join("-")), agent.url);
  const user = hub.to(encodeURIComponent(kind.join("-")));

  expect((await user.send(saying("hi"))).result.task.status.state).toBe(state("completed"));
  const events = await (await user.stream("SendStreamingMessage", { message: saying("chunks 3") })).rest();
  expect(chunksIn(events)).toEqual(["0", "1", "2"]);
  const asked = (await user.send(saying("ask"))).result.task;
  expect(wordsOf(asked)).toBe("which one?");
  const answered = await user.send(saying("that", { taskId: asked.id }));
  expect(answered.result.task.status.state).toBe(state("completed"));
  const { id } = await user.start(saying("wait"));
  // The SDK of 0.2 answers before its task has ended.
  await user.rpc("CancelTask", { id });
  await user.until(id, "canceled");
  expect(agent.cancelled).toHaveLength(1);
});

describe("behind a connector", async () => {
  const { agent, user } = await connected("plain", { path: "/team/a", capabilities: { extendedAgentCard: true } });

  test("the extended card is read, and no card shows the agent's own address", async () => {
    const { result } = await user.rpc("GetExtendedAgentCard", {});
    expect(result.description).toBe("The extended card");
    const served = await (await fetch(`${hub.url}/agents/plain/.well-known/agent-card.json`)).json();
    expect(JSON.stringify([result, served, await hub.listing("plain")])).not.toContain(new URL(agent.url).host);
  });

  test("a broken stream is subscribed to again, and the hub pushes the result", async () => {
    const pushed = [];
    const url = await serve(async (request, response) => response.end(String(pushed.push(await text(request)))));
    const job = agent.job();
    const { id } = await user.start(job.message(), { taskPushNotificationConfig: { url } });
    job.task.breakStreams();
    await expect.poll(() => job.callsOf("SubscribeToTask")).toHaveLength(1);
    job.task.status("completed");
    await user.until(id, "completed");
    await expect.poll(() => pushed.join()).toContain(state("completed"));
  });

  test("a message and a result of many windows arrive whole", async () => {
    const large = "é0123456789".repeat(200_000);
    const job = agent.job((task, message) => task.chunk(message.parts[0].text) ?? completes(task));
    const { result } = await user.send(job.message({ parts: [{ text: large }] }));
    expect(result.task.artifacts[0].parts[0].text === large).toBe(true);
  });
});

test("the agent's own credentials reach it", async () => {
  const securitySchemes = { key: { apiKeySecurityScheme: { location: "header", name: "Team-Key" } } };
  const { agent, user } = await connected("header", { card: { securitySchemes } });
  const job = agent.job(completes);
  await user.send(job.message());
  expect(job.calls[0].headers).toMatchObject({
    "team-key": "k3y",
    authorization: "Bearer b3arer",
    "legate-token": expect.stringMatching(/^eyJ/),
  });
});

test("a key that the card does not declare is forwarded only once the connector is told its name", async () => {
  const { agent, user, link } = await connected("query");
  const job = agent.job(completes);
  expect((await user.send(job.message())).error.message).toMatch(/query parameter key .* --credential/);
  await link.close();
  await connector(hub.as("query"), agent.url, { credentials: ["key"] });
  await user.send(job.message());
  expect(job.calls.map(({ request }) => request.url)).toEqual(["/rpc?key=k3y"]);
});

test("an agent that demands a client certificate gets the connector's", async () => {
  const [server, client] = [certificateFor("/CN=agent"), certificateFor("/CN=connector")];
  const tls = { ...server, ca: client.cert, requestCert: true };
  const { agent, user } = await connected("secure", { tls }, { connect: { ...client, ca: server.cert } });
  expect((await user.send(agent.job(completes).message())).result.task.status.state).toBe(state("completed"));
});

test("a card with only gRPC, or only another origin, stops the connector with the cause", async () => {
  const grpc = closeAfter(await stockAgent({ binding: "GRPC" }));
  expect((await (await connector(hub.as("grpc"), grpc.url)).ended).message).toMatch("offers only gRPC");
  const other = await mockAgent();
  const { link, user } = await connected("elsewhere", {
    card: { supportedInterfaces: other.card.supportedInterfaces },
  });
  expect((await link.ended).message).toMatch(`names another origin, ${other.url}`);
  expect((await user.send(saying("hi"))).error.message).toBe("elsewhere has no usable card: it is not connected");
});

test("of a card's interfaces, the hub uses the one on the agent's own server, under whichever local name", async () => {
  const [agent, other] = [await mockAgent(), await mockAgent()];
  const [own] = agent.card.supportedInterfaces;
  const alias = { ...own, url: own.url.replace("127.0.0.1", "localhost") };
  agent.card.supportedInterfaces = [...other.card.supportedInterfaces, alias];
  await connector(hub.as("alias"), agent.url);
  const job = agent.job(completes);
  await hub.to("alias").send(job.message());
  expect([job.calls.length, other.calls.length]).toEqual([1, 0]);
});

test("the card is read anew at each connection, and judged as any other", async () => {
  const { agent, link } = await connected("changing");
  await expect.poll(async () => (await hub.listing("changing")).card?.name).toBe("Mock");
  await link.close();
  agent.card.name = "Renamed";
  await connector(hub.as("changing"), agent.url);
  await expect.poll(async () => (await hub.listing("changing")).card.name).toBe("Renamed");
  const { user } = await connected("signed");
  expect((await user.send(saying("hi"))).error.message).toMatch("a valid signature is required");
});
