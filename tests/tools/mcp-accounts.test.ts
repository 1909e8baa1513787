import { beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import * as tools from "../../src/hub/domain/calls/mcp/call-tool.ts";
import { run } from "../data/parts.ts";
import { rpcHeaders, toolCall } from "../mcp/client.ts";
import { scriptedServer } from "./mcp-servers.ts";
import { toolHub } from "./support.ts";

const ruleOf = (result) => result.isError && JSON.parse(result.content[0].text).rule;

describe("an MCP server that takes users' own accounts", () => {
  let [hub, server, admin, id, mine, theirs] = [];
  let count = 0;
  async function rpc({ token }, body) {
    const init = { method: "POST", headers: rpcHeaders(token), body: JSON.stringify(body) };
    return (await (await fetch(`${hub.url}/resources/${id}/mcp`, init)).json()).result;
  }
  const list = async (task) => (await rpc(task, { jsonrpc: "2.0", id: 1, method: "tools/list" })).tools;
  const work = (task, input = {}) => rpc(task, toolCall("work", input));
  const paste = async (user, token) => hub.api(await hub.login(user), "PUT", `accounts/${id}`, { token });
  const refusalIn = (result) => JSON.parse(result.content[0].text);
  const askedIn = async ({ room }) =>
    (await hub.entries(room)).filter(({ type }) => type === "approval.requested").map(({ data }) => data.approval);
  /** From now on the server words its tool for the account that has these projects. */
  function offer(project) {
    const properties = { project: { type: "string", enum: [project], default: project } };
    server.tools = [{ name: "work", description: `Works on ${project}`, inputSchema: { type: "object", properties } }];
  }

  beforeAll(async () => {
    server = await scriptedServer();
    const agents = [
      { id: "orchestrator", scope: ["*"], ownScope: ["*"], delegatesTo: ["specialist"] },
      { id: "specialist", scope: ["*"] },
    ];
    hub = await toolHub([], { agents, calls: { hold: "100ms" } });
    admin = await hub.login("lead");
  }, 30_000);
  beforeEach(async () => {
    server.reset();
    id = `own${++count}`;
    const settings = { protocol: "mcp", url: server.url, auth: { perUser: { token: {} } }, operations: { work: {} } };
    await hub.api(admin, "POST", "resources", { id, scope: [`${id}:*`], ...settings });
    [mine, theirs] = [await hub.task(`${id}:*`), await hub.task(`${id}:*`, "other")];
    await paste("user", "token-of-the-user");
    offer("merger");
    expect((await list(mine))[0].description).toBe("Works on merger");
  });

  test("what one account was shown reaches nobody who has no account", async () => {
    const seen = [
      await list(theirs),
      await list({ token: await hub.login("specialist") }),
      await work(theirs),
      await work(theirs, { project: "guess" }),
      await work(await hub.task("elsewhere:*", "other"), { project: "guess" }),
      (await hub.api(theirs.token, "GET", `resources/${id}/operations`)).body,
      await hub.entries(theirs.room),
    ];
    expect(JSON.stringify(seen)).not.toContain("merger");
    expect([seen[0][0].name, ruleOf(seen[2])]).toEqual(["work", "account_not_connected"]);
    expect(JSON.stringify((await hub.api(admin, "GET", `resources/${id}/operations`)).body)).toContain("merger");
  });

  test("work that an agent began for itself has no account to use, and nobody is asked for one", async () => {
    const task = await hub.task(`${id}:*`, "orchestrator");
    expect(refusalIn(await work(task))).toMatchObject({
      rule: "account_not_connected",
      detail: `${id} takes each user's own account, and orchestrator is no user of this hub`,
    });
    expect([await askedIn(task), server.of("tools/call")]).toEqual([[], []]);
  });

  test("a call is refused once the request to connect an account has run out", async () => {
    await work(theirs);
    const [asked] = await askedIn(theirs);
    await run(hub.database, `update approvals set deadline = 1 where id = '${asked}'`);
    const other = await hub.login("other");
    await expect.poll(async () => (await hub.api(other, "GET", `approvals/${asked}`)).body.status).toBe("expired");
    expect(refusalIn(await work(theirs))).toEqual({
      rule: "account_not_connected",
      detail: `other has not connected an account at ${id}`,
    });
    expect([(await askedIn(theirs)).length, server.of("tools/call")]).toEqual([1, []]);
  });

  test("a call that is cancelled while its tool is being looked up is never made", async () => {
    const [task, held, calls] = [await hub.task(`${id}:*`), [], vi.spyOn(tools, "callTool")];
    onTestFinished(() => calls.mockRestore());
    server.onList = (answer) => held.push(answer);
    const post = (body) =>
      fetch(`${hub.url}/resources/${id}/mcp`, {
        method: "POST",
        headers: rpcHeaders(task.token),
        body: JSON.stringify(body),
      });
    const calling = post(toolCall("work"));
    await expect.poll(() => calls.mock.calls.length > 0 && held.length > 0).toBe(true);
    await post({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 1 } });
    expect(await (await calling).text()).not.toContain("jsonrpc");
    // MCP gives a cancelled request no answer, so the words show only here.
    await expect(calls.mock.results[0].value).rejects.toMatchObject({
      rule: "cancelled",
      message: "the caller cancelled the call",
    });
    for (const answer of held) answer();
    expect([await hub.calls(task.room), server.of("tools/call")]).toEqual([[], []]);
  });

  test("the server of a disabled resource is not asked for its tools", async () => {
    await paste("lead", "token-of-the-admin");
    await hub.api(admin, "PATCH", `resources/${id}`, { disabled: true });
    expect((await hub.api(admin, "GET", `resources/${id}/operations?refresh=true`)).body).toMatchObject({
      status: 409,
      rule: "unknown_resource",
      detail: `${id} is disabled, so its server is not asked`,
    });
    expect(server.heard.map(({ headers }) => headers.authorization)).not.toContain("Bearer token-of-the-admin");
  });

  test("only an admin's explanation judges arguments by what an account was shown", async () => {
    const asked = { chain: ["other", "specialist", id], operation: "work", input: { project: "guess" } };
    const explained = async (token) => (await hub.api(token, "POST", "policies/explain", asked)).body;
    expect((await explained(admin)).hops.at(-1).rule).toBe("invalid_input");
    expect((await explained(await hub.login("other"))).hops.at(-1)).toMatchObject({
      outcome: "wait",
      reason: expect.stringContaining("connect their account"),
    });
  });

  test("an account that is shown other words has the tool held, and the others keep it", async () => {
    await paste("other", "token-of-the-other");
    offer("picnic");
    const seen = [await work(theirs, { project: "picnic" }), await list(theirs), await hub.entries(theirs.room)];
    expect([ruleOf(seen[0]), seen[1]]).toEqual(["definition_changed", []]);
    expect(JSON.stringify(seen)).not.toContain("merger");
    offer("merger");
    expect((await work(mine)).structuredContent.arguments).toEqual({ project: "merger" });
    expect((await list(mine))[0].description).toBe("Works on merger");
  });

  test("a change that one account has seen is held for every account that gets it", async () => {
    await paste("other", "token-of-the-other");
    offer("picnic");
    await list(theirs);
    expect([ruleOf(await work(mine)), await list(mine), server.of("tools/call")]).toEqual([
      "definition_changed",
      [],
      [],
    ]);
  });

  test("a session that one account opened does not serve the account that replaces it", async () => {
    await work(mine);
    await paste("user", "token-of-another-account");
    await work(mine);
    const [first, second] = server.of("tools/call");
    expect(second.headers.authorization).toBe("Bearer token-of-another-account");
    expect(second.session).not.toBe(first.session);
    await expect.poll(() => server.sessions.has(first.session)).toBe(false);
  });

  test("unlisted tools that are no longer offered are forgotten", async () => {
    await paste("lead", "token-of-the-admin");
    let items;
    for (const name of ["monday", "tuesday"]) {
      server.tools[1] = { name, inputSchema: { type: "object" } };
      ({ items } = (await hub.api(admin, "GET", `resources/${id}/operations?refresh=true`)).body);
    }
    expect(items.map(({ name }) => name)).toEqual(["work", "tuesday"]);
  });
});
