import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { createGuard, scope } from "legate/guard";
import { vi } from "vitest";
import { z } from "zod";
import { CAST, closeAfter, testHub } from "./hub.ts";
import { freePort } from "./ports.ts";

/** Serves a `node:http` listener on loopback until the test file is done, and gives its URL. */
export async function serve(listener, port = 0) {
  const server = createServer(listener);
  await once(server.listen(port, "127.0.0.1"), "listening");
  closeAfter({ close: () => new Promise((resolve) => server.close(resolve).closeAllConnections()) });
  return `http://127.0.0.1:${server.address().port}`;
}

/** Resolves when the task is told to stop. */
export const stopped = ({ signal }) => (signal.aborted ? Promise.resolve() : once(signal, "abort"));

const SKILLS = { orchestrator: "review", specialist: "security-scan", intern: "assist" };

/**
 * A hub, its three agents on the library, and the guarded resource `repos` at `/api/pulls/<target>`.
 * Each agent has one skill, which needs `security-scan:<target>` and does what `job` set for that target.
 */
export async function testAgents(settings = {}) {
  const urls = {};
  for (const id of [...Object.keys(SKILLS), "repos"]) urls[id] = `http://127.0.0.1:${await freePort()}`;
  const hub = await testHub({
    agents: CAST.agents.map((agent) => ({ ...agent, url: urls[agent.id] })),
    resources: CAST.resources.map((one) => (one.id === "repos" ? { ...one, url: `${urls.repos}/api` } : one)),
    ...settings,
  });

  const requests = [];
  const guard = closeAfter(createGuard(hub.as("repos")));
  const guarded = guard.node(
    ({ url }) => scope`security-scan:${url.split("?")[0].split("/")[3] ?? "none"}`,
    (request, response, access) => {
      const to = new URL(request.url, urls.repos).searchParams.get("redirect");
      if (to) response.writeHead(302, { location: to }).end();
      else response.end(request.url.endsWith("?html") ? "<html>" : JSON.stringify(access));
    },
  );
  await serve(
    (request, response) => {
      requests.push({
        url: request.url,
        authorization: request.headers.authorization,
        traceparent: request.headers.traceparent,
      });
      guarded(request, response);
    },
    Number(new URL(urls.repos).port),
  );

  const jobs = new Map();
  async function start(id, options = {}) {
    const skill = {
      description: `The work of ${id}`,
      input: z.object({ target: z.string() }),
      scope: id === "specialist" ? undefined : "security-scan:{target}",
      run({ target }, task) {
        const { behaviours = {}, runs = [] } = jobs.get(target) ?? {};
        runs.push({ id, task });
        return behaviours[id] ? behaviours[id](task, target) : { by: id, target };
      },
    };
    return closeAfter(
      await defineAgent({ name: id, skills: { [SKILLS[id]]: skill } }).listen({ ...hub.as(id), ...options }),
    );
  }
  const agents = {};
  for (const id of Object.keys(SKILLS)) agents[id] = await start(id);
  // The hub started first, so it has yet to read their cards.
  const finder = createClient(hub.as("user"));
  for (const skill of Object.values(SKILLS)) await vi.waitFor(() => finder.discover({ skill }), 30_000);

  return {
    hub,
    urls,
    agents,
    /** Every request that reached the resource's server. */
    requests,
    /** Starts another instance of an agent. */
    start,
    client: (id = "user") => createClient(hub.as(id)),
    /** A new target, with what each agent does for it. `runs` gains an item whenever a skill starts on it. */
    job(behaviours = {}) {
      const [target, runs] = [`pr-${randomUUID()}`, []];
      jobs.set(target, { behaviours, runs });
      return { target, runs, scope: `security-scan:${target}` };
    },
    statusOf: async (id) => (await hub.api(await hub.login("lead"), "GET", `delegations/${id}`)).body.status,
    revoke: async (id) => hub.api(await hub.login("lead"), "POST", `delegations/${id}/revoke`),
  };
}

export const messageOn = (target, fields = {}) => ({
  messageId: randomUUID(),
  role: "ROLE_USER",
  parts: [{ data: { target } }],
  ...fields,
});

/** Posts JSON, or text as it is. */
export async function post(url, token, body, headers = {}) {
  const response = await fetch(url, {
    method: "POST",
    headers: {
      "content-type": "application/json",
      "a2a-version": "1.0",
      ...(token && { authorization: `Bearer ${token}` }),
      ...headers,
    },
    body: typeof body === "string" ? body : JSON.stringify(body),
  });
  return { status: response.status, headers: response.headers, body: await response.json() };
}

export const rpc = (url, token, method, params) => post(url, token, { jsonrpc: "2.0", id: 1, method, params });
