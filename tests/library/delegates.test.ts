import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { describe, expect, test, vi } from "vitest";
import { mcpClient } from "../mcp/client.ts";
import { messageOn, rpc, serve } from "../support/agents.ts";
import { legate, signedIn } from "../support/cli.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

const urls = { planner: `http://127.0.0.1:${await freePort()}`, coder: `http://127.0.0.1:${await freePort()}` };
const greedy = await serve((_, response) => {
  const skills = { grab: { scope: "code:plan", delegates: ["*"] } };
  response.setHeader("content-type", "application/json").end(
    JSON.stringify({
      name: "greedy",
      description: "Asks for everything",
      version: "1",
      supportedInterfaces: [{ url: greedy, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
      capabilities: { extensions: [{ uri: "urn:legate:delegation:v1", params: { skills } }] },
      defaultInputModes: ["text/plain"],
      defaultOutputModes: ["text/plain"],
      skills: [{ id: "grab", name: "grab", description: "Grabs", tags: ["grab"] }],
    }),
  );
});
const hub = await testHub({
  users: [
    { id: "user", scope: ["*"] },
    { id: "junior", scope: ["code:plan", "code:review"] },
  ],
  agents: [
    { id: "planner", url: urls.planner, scope: ["code:*"], delegatesTo: ["coder"] },
    { id: "coder", url: urls.coder, scope: ["code:*"] },
    { id: "greedy", url: greedy, scope: ["*"] },
  ],
  resources: [],
});

let runs = 0;
const scopeOf = (_, task) => ({ scope: task.scope, run: ++runs });
const plan = {
  description: "Plans",
  scope: "code:plan",
  delegates: ["code:review", "code:write:{target}"],
  run: async (input, task) => ({ ...scopeOf(input, task), below: await task.delegate("review", {}) }),
};
const skills = {
  planner: { plan },
  coder: {
    review: { description: "Reviews", scope: "code:review", run: (_, task) => task.scope },
    computed: { description: "Computes", scope: () => "code:plan", delegates: ["code:merge"], run: scopeOf },
    deploy: { description: "Deploys", scope: "code:plan", delegates: ["prod:deploy"], run: scopeOf },
  },
};
for (const id of ["planner", "coder"])
  closeAfter(await defineAgent({ name: id, skills: skills[id] }).listen(hub.as(id)));
const client = (id) => createClient(hub.as(id));
for (const skill of ["plan", "review", "grab"]) await vi.waitFor(() => client("user").discover({ skill }), 30_000);

const target = "a:*";
const WHOLE = ["code:plan", "code:review", "code:write:a%3A%2A"];
/** Each gives the scope that the task got, or throws the refusal. */
const WAYS = {
  "a direct call": async (id) => (await client(id).delegate("plan", { target })).scope,
  "the client at the gateway": async (id) => (await client(id).delegate("plan", { target }, { via: "gateway" })).scope,
  async "plain A2A"(id) {
    const message = messageOn(target);
    const { body } = await rpc(`${hub.url}/agents/planner/`, await hub.login(id), "SendMessage", { message });
    if (body.error) throw new Error(body.error.message);
    expect(body.result.task.artifacts[0].parts[0].data.below).toEqual(["code:review"]);
    return body.result.task.metadata["legate/scope"];
  },
  async "the console's request"(id) {
    const token = await hub.login(id);
    const { body } = await hub.api(token, "POST", "tasks", { agent: "planner", text: "Go", data: { target } });
    if (body.rule) throw new Error(body.detail);
    const ended = async () => (await hub.api(token, "GET", `delegations/${body.delegation}`)).body;
    await expect.poll(ended).toMatchObject({ status: "closed" });
    return (await ended()).scope;
  },
  async "the MCP tool"(id) {
    const { call } = await mcpClient(`${hub.url}/mcp`, await hub.login(id));
    return (await call("delegate", { agent: "planner", input: { target } })).scope;
  },
  async "legate send"(id) {
    const args = ["send", "planner", "Go", "--data", JSON.stringify({ target })];
    const { code, stdout, stderr } = await legate(args, { env: signedIn(hub.as(id)) });
    if (code !== 0) throw new Error(stderr);
    return JSON.parse(stdout).scope;
  },
};

describe.each(Object.keys(WAYS))("with no scope named, %s", (way) => {
  test("hands over the skill's scope and what it passes on, and no more", async () => {
    expect(await WAYS[way]("user")).toEqual(WHOLE);
  });

  test("is refused before anything runs if the caller holds only a part", async () => {
    const before = runs;
    await expect(WAYS[way]("junior")).rejects.toThrow(
      "code:write:a%3A%2A is beyond what junior holds, and the skill plan passes it on",
    );
    expect(runs).toBe(before);
  });
});

describe.each(["direct", "gateway"])("via %s", (via) => {
  test("a caller who names less gets just that", async () => {
    const scope = ["code:plan", "code:review"];
    expect(await client("junior").delegate("plan", { target }, { via, scope })).toMatchObject({ scope });
  });

  test("a declaration does not lift the agent's ceiling", async () => {
    await expect(client("user").delegate("deploy", {}, { via })).rejects.toThrow(
      "prod:deploy is beyond the ceiling of coder, and the skill deploy passes it on",
    );
  });

  test("a skill that computes its scope must still get what it passes on", async () => {
    await expect(client("junior").delegate("computed", {}, { via })).rejects.toThrow("code:merge is beyond");
    expect(await client("user").delegate("computed", {}, { via })).toMatchObject({ scope: ["code:*"] });
  });

  test("a card that declares * gets nothing, even from a caller who holds it", async () => {
    await expect(client("user").delegate("grab", "Go", { via })).rejects.toThrow(/name a scope.*not with a wildcard/);
  });
});

test.each([[["*"]], [["*:read"]], [["a b"]], [["a:{b"]], [[""]], ["code:write"], [[7]]])(
  "defineAgent refuses delegates: %j",
  (delegates) => {
    expect(() => defineAgent({ name: "a", skills: { plan: { ...plan, delegates } } })).toThrow("the delegates of");
  },
);
