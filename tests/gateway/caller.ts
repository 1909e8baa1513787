import { expect } from "vitest";
import { readEvents } from "../../src/net/sse.ts";
import { eventually } from "../support/eventually.ts";
import { testHub } from "../support/hub.ts";
import { state } from "../support/mock-agent.ts";

/** Calls one agent's address at the hub in JSON-RPC. */
export function caller(hub, agent, token, always = {}) {
  const post = (body, headers = {}, signal?) =>
    fetch(`${hub.url}/agents/${agent}/`, {
      method: "POST",
      headers: {
        "content-type": "application/json",
        "a2a-version": "1.0",
        authorization: `Bearer ${token}`,
        ...always,
        ...headers,
      },
      body: typeof body === "string" ? body : JSON.stringify({ jsonrpc: "2.0", id: 1, ...body }),
      signal,
    });
  const self = {
    token,
    post,
    rpc: async (method, params, headers?) => (await post({ method, params }, headers)).json(),
    send: (message, configuration?, headers?) => self.rpc("SendMessage", { message, configuration }, headers),
    get: async (id) => (await self.rpc("GetTask", { id })).result,
    /** The task, once it is in that state. */
    async until(id, name) {
      const reached = async () => expect((await self.get(id)).status.state).toBe(state(name));
      await eventually(reached);
      return self.get(id);
    },
    /** The task, once the agent is at work on it. */
    start: async (message, configuration?) =>
      self.until((await self.send(message, { returnImmediately: true, ...configuration })).result.task.id, "working"),
    async stream(method, params, headers?) {
      const leaving = new AbortController();
      // Locked at once: fetch cancels a body that no one has touched when its response is collected.
      const events = readEvents((await post({ method, params }, headers, leaving.signal)).body.values(), 1e8);
      const read = ({ id, data }) => ({ id: Number(id), ...(JSON.parse(data).result ?? JSON.parse(data)) });
      return {
        next: async () => read((await events.next()).value),
        async rest() {
          const all = [];
          for await (const event of events) all.push(read(event));
          return all;
        },
        hangUp: () => leaving.abort(),
      };
    },
  };
  return self;
}

/** A hub with mocks behind it. Each value of `agents` is a mock, or a mock and its settings. */
export async function hubOver(agents, settings = {}) {
  const hub = await testHub({
    agents: Object.entries(agents).map(([id, given]) => {
      const [{ url }, more] = [given].flat();
      return { id, url, scope: ["security-scan:*"], delegatesTo: ["*"], ...more };
    }),
    ...settings,
  });
  const tokens = { user: await hub.login("user"), other: await hub.login("other") };
  return Object.assign(hub, {
    to: (agent, user = "user") => caller(hub, agent, tokens[user]),
    entriesOf: async (task, type) =>
      (await hub.entries(task.metadata["legate/room"])).filter((entry) => entry.type === type),
  });
}

export const chunksIn = (events) =>
  events.flatMap((event) => event.artifactUpdate?.artifact.parts ?? []).map((part) => part.text);
export const chunksOf = (task) => task.artifacts?.[0].parts.map((part) => part.text) ?? [];
export const wordsOf = (task) => task.status.message.parts[0].text;
export const tokenOf = (call) => call.headers.authorization.slice("Bearer ".length);
