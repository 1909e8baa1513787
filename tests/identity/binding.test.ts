import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { decodeJwt } from "jose";
import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { createGuard } from "legate/guard";
import * as oidc from "openid-client";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { callAgent } from "../../src/a2a/remote.ts";
import { rpcHeaders } from "../mcp/client.ts";
import { serve } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { CAST, closeAfter, secretOf, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { dpopKey, EXCHANGE, linkOfChain, unsigned } from "./binding-parties.ts";

const scope = ["security-scan:*"];
const urls = {};
for (const id of ["a", "b", "c", "repos"]) urls[id] = `http://127.0.0.1:${await freePort()}`;
const grpc = { hub: await freePort(), a: await freePort() };
const hub = await testHub({
  path: "/base",
  grpc: { listen: `127.0.0.1:${grpc.hub}` },
  users: [...CAST.users, { id: "strict", scope, binding: "dpop" }],
  agents: [
    ...["a", "b", "c"].map((id) => ({ id, url: urls[id], scope, delegatesTo: ["*"], binding: "dpop" })),
    { id: "lax", scope, delegatesTo: ["*"] },
  ],
  resources: [{ id: "repos", url: `${urls.repos}/api`, scope, binding: "dpop" }],
});
const bound = (id, at = hub) => ({ ...at.as(id), binding: "dpop" });

const guard = closeAfter(createGuard(bound("repos")));
const shown = [];
await serve(
  guard.node("security-scan:pr-1", (request, response, { chain }) => {
    shown.push(request.headers.authorization);
    response.end(JSON.stringify({ chain }));
  }),
  Number(new URL(urls.repos).port),
);
await linkOfChain("a", "b", { ...bound("a"), grpc: { port: grpc.a } });
await linkOfChain("b", "c", bound("b"));
await linkOfChain("c", undefined, bound("c"));

const [key, thief] = [await dpopKey(), await dpopKey()];

/** `openid-client`, signed in as `id`, with `key` as its DPoP key. */
async function official(id, at = hub) {
  const options = { algorithm: "oauth2", execute: [oidc.allowInsecureRequests] };
  const config = await oidc.discovery(new URL(at.url), id, secretOf(id), undefined, options);
  const DPoP = oidc.getDPoPHandle(config, key.pair);
  const { grant_type, ...fields } = EXCHANGE;
  return {
    config,
    DPoP,
    login: () => oidc.clientCredentialsGrant(config, {}, { DPoP }),
    exchange: (subject_token, more) =>
      oidc.genericGrantRequest(config, grant_type, { ...fields, subject_token, ...more }, { DPoP }),
  };
}

/** The token endpoint of a hub, and proofs with its nonce. */
function endpointOf({ url }) {
  const htu = `${url}/token`;
  async function post(fields, dpop, headers = {}) {
    const init = { method: "POST", headers: { ...(dpop && { dpop }), ...headers }, body: new URLSearchParams(fields) };
    const response = await fetch(htu, init);
    return { status: response.status, nonce: response.headers.get("dpop-nonce"), ...(await response.json()) };
  }
  async function proof(changes, by = key) {
    const { nonce } = await post({}, await key.prove({ htm: "POST", htu }));
    return by.prove({ htm: "POST", htu, nonce, ...changes });
  }
  return { post, proof };
}
const credentials = (id) => ({ client_id: id, client_secret: secretOf(id) });
const signIn = (id) => ({ grant_type: "client_credentials", ...credentials(id) });

const [user, lax] = [await official("user"), await official("lax")];
const login = (await user.login()).access_token;
const handoffTo = async (audience) => (await user.exchange(login, { audience })).access_token;
const resourceToken = async () => (await lax.exchange(await handoffTo("lax"), { audience: "repos" })).access_token;

test("a user who must prove a key cannot trade a bound token for a sign-in link", async () => {
  const { config, DPoP, login } = await official("strict");
  const [{ access_token }, url] = [await login(), new URL(`${hub.url}/api/v1/sign-in-links`)];
  const reply = await oidc.fetchProtectedResource(config, access_token, url, "POST", undefined, undefined, { DPoP });
  expect(await reply.json()).toMatchObject({ status: 403, rule: "link_refused" });
});

const SPOILED = {
  "for another method": { htm: "PUT" },
  "for another URL": { htu: "http://127.0.0.1/elsewhere" },
  "of another type": { header: { typ: "JWT" } },
  "signed by another key than it names": { signWith: thief.pair.privateKey },
  "with alg swapped": { header: { alg: "HS256" }, signWith: Buffer.from(JSON.stringify(key.jwk)) },
  "from long ago": { iat: 1_000_000 },
  "from the future": { iat: Math.floor(Date.now() / 1000) + 3_600 },
  "with no jti": { jti: undefined },
  "that is too long": { padding: "x".repeat(8_192) },
};

describe.each([
  ["the API", "GET", `${hub.url}/api/v1/me`, login],
  ["the gateway", "GET", `${hub.url}/agents/a/tasks`, login],
  ["/mcp", "POST", `${hub.url}/mcp`, login],
  ["a library agent", "GET", `${urls.a}/tasks`, await handoffTo("a")],
  ["a guard", "GET", `${urls.repos}/api/files`, await resourceToken()],
])("a bound token at %s", (_, method, url, token) => {
  const body = method === "POST" ? JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" }) : undefined;
  const headers = { ...rpcHeaders(), "a2a-version": "1.0" };
  async function show(dpop, scheme = "DPoP") {
    const proved = { authorization: `${scheme} ${token}`, ...(dpop && { dpop }) };
    const response = await fetch(url, { method, body, headers: { ...headers, ...proved } });
    await response.text();
    const [, error] = /^DPoP .*error="(\w+)"/.exec(response.headers.get("www-authenticate")) ?? [];
    return { outcome: `${response.status} ${error ?? ""}`.trim(), nonce: response.headers.get("dpop-nonce") };
  }
  async function proof(changes, by = key) {
    const { nonce } = await show(await key.prove({ htm: method, htu: url, token }));
    return by.prove({ htm: method, htu: url, token, nonce, ...changes });
  }
  const outcomeOf = async (...given) => (await show(...given)).outcome;

  test("works for the official client, which is asked for a nonce", async () => {
    const { config, DPoP } = await official("user");
    const address = new URL(`${url}?pageSize=1`);
    const reply = await oidc.fetchProtectedResource(config, token, address, method, body, new Headers(headers), {
      DPoP,
    });
    expect(reply.status).toBe(200);
  });

  test("is useless without its key", async () => {
    expect(await outcomeOf(undefined, "Bearer")).toBe("401 invalid_token");
    expect(await outcomeOf(await proof(), "Bearer")).toBe("401 invalid_token");
    expect((await fetch(url, { method, body, headers: { ...headers, "legate-token": token } })).status).toBe(401);
    expect(await outcomeOf(undefined)).toBe("401 invalid_dpop_proof");
    expect(await outcomeOf(await proof({}, thief))).toBe("401 invalid_token");
  });

  test("takes a proof once, even in a race", async () => {
    const once = await proof();
    const outcomes = await Promise.all([1, 2, 3].map(() => outcomeOf(once)));
    expect(outcomes.sort()).toEqual(["200", "401 invalid_dpop_proof", "401 invalid_dpop_proof"]);
  });

  test("takes no proof that is wrong", async () => {
    const spoiled = { ...SPOILED, "for another token": { token: "another" }, "for no token": { token: undefined } };
    for (const [how, changes] of Object.entries(spoiled))
      expect(await outcomeOf(await proof(changes)), how).toBe("401 invalid_dpop_proof");
    expect(await outcomeOf(unsigned(await proof()))).toBe("401 invalid_dpop_proof");
    expect(await outcomeOf(`${await proof()}, ${await proof()}`)).toBe("401 invalid_dpop_proof");
    expect(await outcomeOf(await proof({ nonce: "made up" }))).toBe("401 use_dpop_nonce");
  });
});

test("a bound token is refused over gRPC, which has no proofs", async () => {
  for (const [port, token] of [
    [grpc.hub, login],
    [grpc.a, await handoffTo("a")],
  ]) {
    const endpoint = { url: `127.0.0.1:${port}`, protocolBinding: "GRPC", protocolVersion: "1.0", tenant: "a" };
    const dpop = await key.prove({ htm: "POST", htu: `http://127.0.0.1:${port}/`, token });
    for (const headers of [{ authorization: `Bearer ${token}` }, { authorization: `DPoP ${token}`, dpop }])
      await expect(callAgent(endpoint, "ListTasks", {}, { headers })).rejects.toMatchObject({
        reason: "UNAUTHENTICATED",
      });
  }
});

describe("the token endpoint", () => {
  const { post, proof } = endpointOf(hub);

  test("binds every token to the key that is proved, and introspection says so", async () => {
    const handoff = await user.exchange(login, { audience: "lax" });
    const renewed = await oidc.refreshTokenGrant(user.config, handoff.refresh_token, {}, { DPoP: user.DPoP });
    for (const { token_type, access_token } of [await user.login(), handoff, renewed]) {
      expect([token_type, decodeJwt(access_token).cnf]).toEqual(["dpop", { jkt: key.jkt }]);
      const described = await oidc.tokenIntrospection(user.config, access_token);
      expect(described).toMatchObject({ active: true, token_type: "DPoP", cnf: { jkt: key.jkt } });
    }
  });

  test("takes no proof that is wrong", async () => {
    for (const [how, changes] of Object.entries(SPOILED))
      expect(await post(signIn("user"), await proof(changes)), how).toMatchObject({
        status: 400,
        error: "invalid_dpop_proof",
      });
    expect(await post(signIn("user"), unsigned(await proof()))).toMatchObject({ error: "invalid_dpop_proof" });
    expect(await post(signIn("user"), await proof({ nonce: undefined }))).toMatchObject({
      status: 400,
      error: "use_dpop_nonce",
    });
  });

  test("gives nothing for a stolen token", async () => {
    const exchange = { ...EXCHANGE, subject_token: login, audience: "lax" };
    const delegate = { grant_type: "delegation", delegate_to: "lax" };
    const as = (scheme) => ({ authorization: `${scheme} ${login}` });
    for (const reply of [
      await post(exchange),
      await post(exchange, await proof({}, thief)),
      await post(delegate, undefined, as("Bearer")),
      await post(delegate, await proof({ token: login }, thief), as("DPoP")),
    ])
      expect(reply).toMatchObject({ status: 400, rule: "not_proved" });
    for (const path of ["/introspect", "/revoke"])
      expect((await hub.form(path, { token: login }, { bearer: login })).status).toBe(401);
    expect(await post(delegate, await proof({ token: login }), as("DPoP"))).toMatchObject({ token_type: "DPoP" });
  });

  test("uses up the proof of a request that it refuses", async () => {
    const exchange = { ...EXCHANGE, subject_token: login };
    for (const [refused, good] of [
      [
        { ...exchange, resource: "http://127.0.0.1/unknown" },
        { ...exchange, audience: "lax" },
      ],
      [{ ...signIn("user"), scope: "deploy:prod" }, signIn("user")],
    ]) {
      const stolen = await proof();
      expect((await post(refused, stolen)).error).toMatch(/^invalid_(target|scope)$/);
      expect(await post(good, stolen)).toMatchObject({ error: "invalid_dpop_proof" });
    }
  });

  test("renews a bound token only for its holder, and only bound", async () => {
    const { refresh_token } = await user.exchange(login, { audience: "lax" });
    const renewal = { grant_type: "refresh_token", refresh_token };
    expect(await post({ ...renewal, ...credentials("user") })).toMatchObject({
      error: "invalid_grant",
      rule: "not_proved",
    });
    expect(await post(renewal, await proof({}, thief))).toMatchObject({ error: "invalid_client" });
    const withStolenLogin = await post(renewal, await proof({ token: login }, thief), {
      authorization: `DPoP ${login}`,
    });
    expect(withStolenLogin).toMatchObject({ error: "invalid_grant", rule: "not_proved" });
  });

  test("gives a principal with a binding no bearer token, and gives none for it", async () => {
    expect(await post(signIn("strict"))).toMatchObject({ error: "invalid_dpop_proof", rule: "binding_required" });
    const bearer = await hub.login("user");
    const handoff = (await hub.exchange(bearer, { audience: "lax" })).body.access_token;
    for (const { body } of [
      await hub.exchange(bearer, { audience: "a" }),
      await hub.delegate(bearer, "a"),
      await hub.exchange(handoff, { client: "lax", audience: "repos" }),
      await hub.exchange(await handoffTo("a"), { client: "a" }),
    ])
      expect(body.rule).toBe("binding_required");
  });
});

test.each(["direct", "gateway"])("K3: a → b → c → a resource, each with a key of its own (%s)", async (via) => {
  const client = createClient(bound("strict"));
  const result = await client.delegate("a-work", { target: "pr-1", via }, { to: "a", via });
  expect(result).toEqual({ chain: ["strict", "a", "b", "c"] });
  const [scheme, stolen] = shown.at(-1).split(" ");
  expect([scheme, decodeJwt(stolen).client_id]).toEqual(["DPoP", "c"]);
  expect((await fetch(`${urls.repos}/api/files`, { headers: { authorization: `Bearer ${stolen}` } })).status).toBe(401);
});

test("one request may pass two guards", async () => {
  const [token, htu] = [await resourceToken(), `${urls.repos}/api/files`];
  const inner = guard.fetch("security-scan:pr-1", () => new Response("in"));
  const outer = guard.fetch("security-scan:pr-2", inner);
  const ask = (dpop) => outer(new Request(htu, { headers: { authorization: `DPoP ${token}`, dpop } }));
  const nonce = (await ask(await key.prove({ htm: "GET", htu, token }))).headers.get("dpop-nonce");
  const proof = await key.prove({ htm: "GET", htu, token, nonce });
  expect([(await ask(proof)).status, (await ask(proof)).status]).toEqual([200, 401]);
});

test("a proof that one guard has taken is of no use at a replica, or once its nonce is old", async () => {
  const [token, htu] = [await resourceToken(), `${urls.repos}/api/files`];
  const replica = closeAfter(createGuard(bound("repos")));
  const check = async (at, dpop) =>
    (await at.check({ authorization: `DPoP ${token}`, dpop, method: "GET", path: "/api/files" }, [])).refusal;
  const nonce = (await check(guard, await key.prove({ htm: "GET", htu, token }))).headers["dpop-nonce"];
  const proof = await key.prove({ htm: "GET", htu, token, nonce });
  expect(await check(guard, proof)).toBeUndefined();
  expect((await check(replica, proof)).body.error).toBe("use_dpop_nonce");
  const later = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 120_000);
  onTestFinished(() => later.mockRestore());
  expect((await check(guard, proof)).body.error).toBe("use_dpop_nonce");
});

test("bearer tokens from before a binding was set no longer count", async () => {
  const own = await testHub();
  const bearer = await own.login("user");
  const handoff = (await own.exchange(bearer, { audience: "orchestrator" })).body.access_token;
  const held = (await own.exchange(handoff, { client: "orchestrator", audience: "repos" })).body.access_token;
  const strict = (list) => list.map((principal) => ({ ...principal, binding: "dpop" }));
  await own.restart({ users: strict(CAST.users), resources: strict(CAST.resources) });

  await vi.waitFor(async () => expect((await own.api(bearer, "GET", "me")).status).toBe(401), 10_000);
  const { post, proof } = endpointOf(own);
  const laundered = await post({ ...EXCHANGE, subject_token: bearer, audience: "intern" }, await proof({}, thief));
  expect(laundered.rule).toBe("binding_required");
  const repos = closeAfter(createGuard({ ...bound("repos", own), url: urls.repos }));
  const { refusal } = await repos.check({ authorization: `Bearer ${held}`, method: "GET", path: "/" }, []);
  expect(refusal.body).toEqual({
    error: "invalid_token",
    error_description: "repos accepts only bound tokens; prove a key with DPoP or a client certificate",
  });
});

onEachDatabase("the hub's replay cache", (engine) => {
  test("outlasts a restart, and refuses rather than forgets", async () => {
    const own = await testHub({ engine, limits: { replayCache: 3 } });
    const { post, proof } = endpointOf(own);
    const first = await proof();
    expect((await post(signIn("user"), first)).status).toBe(200);
    await own.restart();
    const replayed = await vi.waitFor(() => post(signIn("user"), first), 10_000);
    expect(replayed).toMatchObject({ error: "invalid_dpop_proof" });

    const statuses = [];
    for (const id of ["user", "user", "user", "other"]) statuses.push((await post(signIn(id), await proof())).status);
    expect(statuses).toEqual([200, 200, 503, 200]);
    expect(await post(signIn("user"), first)).toMatchObject({ error: "temporarily_unavailable" });
  });
});

test("K1: bound tokens are renewed at replicas that take turns, and after a refusal none is sent", async () => {
  const [agentUrl, port] = [`http://127.0.0.1:${await freePort()}`, await freePort()];
  const own = await testHub({
    tokens: { ttl: "3s" },
    agents: [{ id: "a", url: agentUrl, scope, binding: "dpop" }],
    resources: [{ id: "repos", url: `http://127.0.0.1:${port}`, scope, binding: "dpop" }],
  });
  const tokens = [];
  const replicas = [1, 2].map(() =>
    closeAfter(createGuard(bound("repos", own))).node([], async (request, response) =>
      response.end(await text(request)),
    ),
  );
  await serve((request, response) => replicas[tokens.push(request.headers.authorization) % 2](request, response), port);
  async function run(_, task) {
    const upload = async () => {
      const init = { method: "POST", body: new Blob(["a stream"]).stream(), duplex: "half" };
      return (await task.resource("repos").fetch("files", init)).text();
    };
    const echoes = new Set();
    while (new Set(tokens).size < 2) echoes.add(await sleep(100).then(upload));
    const repos = { id: "repos", url: `http://127.0.0.1:${port}`, scope: ["notes:*"] };
    await own.restart({ resources: [repos] });
    let refusal;
    while (refusal?.status !== 400)
      refusal = await sleep(100)
        .then(upload)
        .then(undefined, (error) => error);
    const sent = tokens.length;
    const again = await upload().catch((error) => error.status);
    return { echoes: [...echoes], again, sentSince: tokens.length - sent };
  }
  const skills = { upload: { description: "Uploads", scope: "security-scan:pr-1", run } };
  closeAfter(await defineAgent({ name: "a", skills }).listen(bound("a", own)));

  const handoff = await createClient(bound("user", own)).handoff("a", { ttl: 60 });
  expect(await handoff.invoke("upload")).toEqual({ echoes: ["a stream"], again: 400, sentSince: 0 });
  expect(new Set(tokens.map((sent) => decodeJwt(sent.slice("DPoP ".length)).cnf.jkt)).size).toBe(1);
});

test("K1: a bound token never outlives its parent", async () => {
  const parent = await user.exchange(login, { audience: "lax", delegation_ttl: "30" });
  const child = await lax.exchange(parent.access_token, { audience: "a" });
  expect(decodeJwt(child.access_token).exp).toBe(decodeJwt(parent.access_token).exp);
  await oidc.tokenRevocation(user.config, parent.access_token);
  await expect(oidc.refreshTokenGrant(lax.config, child.refresh_token, {}, { DPoP: lax.DPoP })).rejects.toMatchObject({
    error: "invalid_grant",
  });
});
