import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import { caller, tokenOf } from "../gateway/caller.ts";
import { CALLBACK, clientOf, codeRequest, PASSWORD, visitor } from "../identity/sign-in-parties.ts";
import { eventually } from "../support/eventually.ts";
import { testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";

export const GATE = onAgent("deployer", '@id("deploys") @approval("security")');

export const asks = (task, message) => task.status(message.taskId ? "completed" : "input-required", "Which one?");

/** A hub with one mock behind four agents, of which `deployer` is behind a gate. */
export async function scene(engine?) {
  const [mock, policies] = [await mockAgent({ capabilities: { pushNotifications: true } }), policyFolder(GATE)];
  const person = (id, groups = []) => ({ id, password: PASSWORD, scope: ["s:*"], groups });
  const agent = (id) => ({ id, url: mock.url, scope: ["s:*"], delegatesTo: ["*"], redirectUris: [CALLBACK] });
  const settings = {
    users: [person("user"), person("other"), person("third"), person("lead", ["admin", "security"])],
    agents: ["orchestrator", "worker", "scribe", "deployer"].map(agent),
    outbound: { allow: ["127.0.0.1"] },
  };
  const hub = governed(await testHub({ engine, policies, ...settings }), policies);

  const self = Object.assign(hub, {
    mock,
    users: settings.users,
    loginWith: async (id, scope) =>
      (await hub.form("/token", { grant_type: "client_credentials", scope }, { client: id })).body.access_token,
    /** Starts a task at the gateway, and gives it with the token that its agent got. */
    async start(
      token,
      to,
      { scope = undefined, script = undefined, room = undefined, share = undefined, ...fields } = {},
    ) {
      const job = mock.job(script);
      const metadata = { "legate/scope": scope, "legate/room": room, "legate/share": share };
      const message = job.message({ metadata, ...fields });
      const reply = await caller(hub, to, token).send(message, { returnImmediately: true });
      expect(reply.error).toBeUndefined();
      const { id, metadata: given } = reply.result.task;
      const started = { id, job, message, room: given["legate/room"], delegation: given["legate/delegation"] };
      if (to === "deployer") return started;
      await eventually(() => expect(job.calls).not.toEqual([]));
      return { ...started, held: tokenOf(job.calls[0]) };
    },
    /** The same for a task that asks a question. */
    async asking(token, to, options = {}) {
      const task = await self.start(token, to, { ...options, script: asks });
      await caller(hub, to, token).until(task.id, "input-required");
      const { items } = (await hub.apiAs("lead", "GET", `questions?status=open&room=${task.room}`)).body;
      return { ...task, question: items.find(({ delegation }) => delegation === task.delegation).id };
    },
    statusOf: async ({ delegation }) => (await hub.apiAs("lead", "GET", `delegations/${delegation}`)).body.status,
    /** A program that registers itself, and that the user consents to in a browser. */
    async app(user, parameters = {}) {
      const body = JSON.stringify({ client_name: `App ${randomUUID()}`, redirect_uris: [CALLBACK] });
      const { client_id } = await (await fetch(`${hub.url}/register`, { method: "POST", body })).json();
      const browser = visitor(hub);
      await browser.signIn(user);
      const request = await codeRequest(await clientOf(hub, client_id), parameters);
      const page = await browser.open(request.url);
      const tokens = await request.redeem((await page.submit({ decision: "allow" })).location);
      return { client_id, page: page.text, token: tokens.access_token, ...tokens };
    },
  });
  return self;
}
