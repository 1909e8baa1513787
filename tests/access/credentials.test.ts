import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { decodeJwt } from "jose";
import { beforeAll, expect, test } from "vitest";
import { caller } from "../gateway/caller.ts";
import { visitor } from "../identity/sign-in-parties.ts";
import { mcpClient } from "../mcp/client.ts";
import { legate, startLegate } from "../support/cli.ts";
import { onEachDatabase, tempFolder } from "../support/databases.ts";
import { eventually } from "../support/eventually.ts";
import { scene } from "./scene.ts";

onEachDatabase("work ends with the credential that started it", (engine) => {
  let hub, user;
  beforeAll(async () => {
    hub = await scene(engine);
    user = await hub.login("user");
  });

  async function issuedKey() {
    const { id, key } = (await hub.apiAs("lead", "POST", "api-keys", { principal: "user" })).body;
    const fields = { grant_type: "client_credentials", client_id: "user", client_secret: key };
    return { id, token: (await hub.form("/token", fields)).body.access_token };
  }

  const WAYS = {
    "the user revokes a grant": async () => {
      const { token } = await hub.app("user");
      return { token, revoke: () => hub.api(user, "POST", `grants/${decodeJwt(token).grant_id}/revoke`) };
    },
    "the app gives its grant up": async () => {
      const { token, client_id, refresh_token } = await hub.app("user");
      return { token, revoke: () => hub.form("/revoke", { token: refresh_token, client_id }) };
    },
    "the user revokes an API key": async () => {
      const { id, token } = await issuedKey();
      return { token, revoke: () => hub.api(user, "DELETE", `api-keys/${id}`) };
    },
  };

  test.each(Object.keys(WAYS))("when %s, running and pending work ends, and other work goes on", async (way) => {
    const { token, revoke } = await WAYS[way]();
    const running = await hub.start(token, "orchestrator");
    const [below, pending] = [await hub.start(running.held, "worker"), await hub.start(token, "deployer")];
    const direct = { delegation: (await hub.delegate(token, "scribe")).body.delegation_id };
    const approval = await hub.pending(pending.delegation);

    const [own, deployer] = [await hub.start(user, "deployer"), caller(hub, "deployer", token)];
    await hub.decide((await hub.pending(own.delegation)).id, "lead");
    await deployer.until(own.id, "working");
    await deployer.rpc("CreateTaskPushNotificationConfig", { taskId: own.id, url: "http://127.0.0.1:1/hook" });
    await deployer.send(own.job.message({ taskId: own.id }), { returnImmediately: true });
    const followUp = await hub.pending(own.delegation);
    const hooks = async () =>
      (await caller(hub, "deployer", user).rpc("ListTaskPushNotificationConfigs", { taskId: own.id })).result.configs ??
      [];
    expect(await hooks()).toHaveLength(1);

    expect((await revoke()).status).toBeLessThan(300);
    for (const work of [running, below, pending, direct]) expect(await hub.statusOf(work)).toBe("revoked");
    for (const { id } of [approval, followUp]) expect((await hub.decide(id, "lead")).body.rule).toBe("already_settled");
    await eventually(() => expect(below.job.callsOf("CancelTask")).not.toEqual([]));
    await caller(hub, "deployer", user).until(own.id, "working");
    expect([pending.job.calls, own.job.callsOf("Send").length, await hooks()]).toEqual([[], 1, []]);
    expect(await hub.statusOf(own)).toBe("active");
  });

  test("no work slips in behind a revocation", async () => {
    const { token, revoke } = await WAYS["the user revokes an API key"]();
    const open = () => Array.from({ length: 10 }, () => hub.delegate(token, "scribe"));
    const replies = await Promise.all([...open(), revoke(), ...open()]);
    const opened = replies.flatMap(({ body }) => body?.delegation_id ?? []);
    const statuses = await Promise.all(opened.map((delegation) => hub.statusOf({ delegation })));
    expect(statuses).not.toContain("active");
  });

  test("a wait for a question or an approval tells nothing once its token is revoked", async () => {
    const { token, revoke } = await WAYS["the user revokes an API key"]();
    const { question } = await hub.asking(user, "worker");
    const approval = await hub.pending((await hub.start(user, "deployer")).delegation);
    const { client } = await mcpClient(`${hub.url}/mcp`, token);
    const waits = Promise.all([
      hub.api(token, "GET", `questions/${question}?wait=20`),
      hub.api(token, "GET", `approvals/${approval.id}?wait=20`),
      client.callTool({ name: "follow_question", arguments: { question, wait: 20 } }).catch(String),
    ]);
    // Long enough for the waits to begin. One that came late would be refused too.
    await sleep(500);
    await revoke();
    await hub.api(user, "POST", `questions/${question}/answer`, { answer: "said afterwards" });
    await hub.decide(approval.id, "lead", "deny", "said afterwards");
    const replies = await waits;
    expect(JSON.stringify(replies[2])).not.toContain("said afterwards");
    expect([replies[0].status, replies[1].status]).toEqual([401, 401]);
  });

  test("rotating a key ends no work, even with no overlap", async () => {
    const { id, token } = await issuedKey();
    const running = await hub.start(token, "worker");
    await hub.apiAs("lead", "POST", `api-keys/${id}/rotate`, { overlap: "0s" });
    expect([(await hub.api(token, "GET", "me")).status, await hub.statusOf(running)]).toEqual([401, "active"]);
  });
});

test("work lasts no longer than the grant behind it", async () => {
  const hub = await scene();
  await hub.restart({ signIn: { loginTtl: "10m" } });
  const { token } = await hub.app("user");
  const { delegation_id } = (await hub.delegate(token, "worker")).body;
  const [grant] = (await hub.apiAs("user", "GET", "grants")).body.items;
  expect((await hub.api(token, "GET", `delegations/${delegation_id}`)).body.expiresAt).toBe(grant.expiresAt);
  expect((await hub.delegate(token, "worker", { delegation_ttl: "601" })).body.rule).toBe("ttl_too_long");
});

test("a power is on the consent page only if it was asked for, and no refresh or handoff adds or carries one", async () => {
  const hub = await scene();
  const [plain, powerful] = [
    await hub.app("lead", { scope: "s:one" }),
    await hub.app("lead", { scope: "s:one legate:admin" }),
  ];
  expect(plain.page).not.toMatch(/legate:|[Aa]dminister|[Aa]pprov/);
  expect(powerful.page).toMatch(/legate:admin.*Administer this hub.*remains after you revoke/s);
  expect(powerful.scope).toBe("s:one legate:admin");
  const refresh = ({ client_id, refresh_token }, scope) =>
    hub.form("/token", { grant_type: "refresh_token", client_id, refresh_token, scope });
  expect((await refresh(plain, "s:one legate:admin")).body.error).toBe("invalid_scope");
  expect(decodeJwt((await refresh(powerful, "s:one")).body.access_token).powers).toEqual([]);
  expect((await hub.delegate(powerful.token, "worker", { scope: "legate:admin" })).body.error).toBe("invalid_scope");
  for (const path of ["grants", "api-keys"])
    expect((await hub.api(plain.token, "GET", path)).body.rule).toBe("insufficient_scope");
  const link = await hub.api(await hub.loginWith("lead", "legate:delegate legate:approve"), "POST", "sign-in-links");
  expect(link.body.rule).toBe("link_refused");
});

test("`legate login` can administer, a second login keeps the first one's work, and `logout` ends its own", async () => {
  const [hub, cwd] = [await scene(), tempFolder()];
  const browser = visitor(hub);
  await browser.signIn("lead");
  async function signInAndStart() {
    const login = startLegate(["login", "--hub", hub.url], { cwd });
    await eventually(() => expect(login.output.stderr).toContain("user_code="));
    await browser.answerDevice(/http\S+/.exec(login.output.stderr)[0]);
    const { stderr } = await login.done;
    const token = JSON.parse(readFileSync(join(cwd, "login.json"), "utf8")).accessToken;
    expect((await hub.api(token, "GET", "users")).status).toBe(200);
    return { stderr, token, ...(await hub.start(token, "worker")) };
  }
  const [first, second] = [await signInAndStart(), await signInAndStart()];
  expect(second.stderr).toContain("has work under way");
  await legate(["logout"], { cwd });
  expect([await hub.statusOf(first), await hub.statusOf(second)]).toEqual(["active", "revoked"]);

  await hub.apiAs("lead", "POST", `grants/${decodeJwt((await signInAndStart()).token).grant_id}/revoke`);
  expect((await signInAndStart()).stderr).not.toContain("earlier login");
});
