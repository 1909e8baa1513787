import { expect, onTestFinished, test, vi } from "vitest";
import { Forwarder } from "../../src/sdk/connector/forward.ts";
import { stayConnected } from "../../src/sdk/connector/index.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { hubOver } from "../gateway/caller.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";

const SECRET = "own-s3cr3t-of-the-agent";
const card = { name: "Hush", description: "Hush", skills: [{ id: "hush", name: "Hush", description: "", tags: [] }] };
const bearer = ({ headers }) => headers.authorization === `Bearer ${SECRET}`;
const cardAt = (hub, id, token?) =>
  fetch(`${hub.url}/agents/${id}/.well-known/agent-card.json`, {
    headers: token ? { authorization: `Bearer ${token}` } : {},
  });

test("a card that needs credentials is shown only to those who have signed in", async () => {
  const auth = { bearer: SECRET };
  const hub = await hubOver({
    closed: [await mockAgent({ card, showsCardTo: bearer }), { auth }],
    open: [await mockAgent({ card }), { auth }],
  });
  for (const token of [undefined, "wrong"]) {
    const text = await (await cardAt(hub, "closed", token)).text();
    expect(text).not.toMatch(/hush/i);
    expect(JSON.parse(text).supportedInterfaces[0].url).toContain(hub.url);
  }
  const shown = await cardAt(hub, "closed", hub.to("closed").token);
  expect([shown.headers.get("cache-control"), await shown.json()]).toMatchObject(["private, no-cache", card]);
  expect(await (await cardAt(hub, "open")).json()).toMatchObject(card);
  for (const path of ["agents", "agents/closed", "agents?skill=hush"])
    expect((await fetch(`${hub.url}/api/v1/${path}`)).status).toBe(401);
});

test.for([
  ["a bearer token", { bearer: SECRET }, bearer],
  ["a query", { apiKey: { value: SECRET, name: "key", in: "query" } }, ({ url }) => url.endsWith(`?key=${SECRET}`)],
  ["a header", { headers: { Key: SECRET } }, ({ headers }) => headers.key === SECRET],
])("each replica of a connector reads a card that needs %s", async ([, auth, showsCardTo]) => {
  const mock = await mockAgent({ card, showsCardTo });
  const hub = await hubOver({ agent: [{}, { connect: true, auth }] });
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  for (const replica of ["a", "b"]) {
    const report = vi.fn();
    const backend = new Forwarder({ url: mock.url, credentials: ["key"] });
    void stayConnected({ link: new HubLink(hub.as("agent")), backend, replica, signal: stop.signal, report });
    await expect.poll(() => report.mock.lastCall?.[0]).toEqual({ event: "connected" });
    // The first replica is left busy, so the second gets a call without having been asked for the card.
    await hub.to("agent").start(mock.job().message());
  }
  const { task } = (await hub.to("agent").send(mock.job(completes).message())).result;
  expect(task.status.state).toBe(state("completed"));
  expect(await (await cardAt(hub, "agent")).text()).not.toMatch(/hush/i);
});

test("a withheld card offers Java's client the streams that its agent has", async () => {
  const hub = await hubOver({ closed: [await mockAgent({ card, showsCardTo: bearer }), { auth: { bearer: SECRET } }] });
  const headers = { "user-agent": "Java-http-client/17.0.15" };
  const shown = await (await fetch(`${hub.url}/agents/closed/.well-known/agent-card.json`, { headers })).json();
  expect([shown.version, shown.capabilities.streaming]).toEqual(["unknown", true]);
});
