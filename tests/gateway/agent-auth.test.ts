import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { decodeJwt } from "jose";
import Provider from "oidc-provider";
import { beforeAll, expect, test } from "vitest";
import { serve } from "../support/agents.ts";
import { tempFolder } from "../support/databases.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { hubOver, tokenOf } from "./caller.ts";

const SECRET = "own+s3cr3t";
const BASIC = Buffer.from(`hub:${SECRET}`).toString("base64");

function certificate(name) {
  const cwd = tempFolder();
  const options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key -out cert";
  execFileSync("openssl", [...options.split(" "), "-subj", `/CN=${name}`, "-addext", "subjectAltName=IP:127.0.0.1"], {
    cwd,
    stdio: "pipe",
  });
  return { key: readFileSync(join(cwd, "key"), "utf8"), cert: readFileSync(join(cwd, "cert"), "utf8") };
}

let [hub, mocks, provider] = [];
beforeAll(async () => {
  let callback;
  const issuer = await serve((request, response) => callback(request, response));
  const client = { client_secret: SECRET, grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
  provider = new Provider(issuer, {
    clients: [
      { ...client, client_id: "hub" },
      { ...client, client_id: "posting", token_endpoint_auth_method: "client_secret_post" },
    ],
    features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
    scopes: ["work"],
    ttl: { ClientCredentials: 600 },
  });
  callback = provider.callback();

  const [ours, theirs] = [certificate("hub"), certificate("agent")];
  const agent = await mockAgent();
  const securitySchemes = { key: { apiKeySecurityScheme: { location: "header", name: "X-Declared" } } };
  const oauth = { clientId: "hub", clientSecret: SECRET, scope: "work" };
  const agents = {
    header: [agent, { auth: { apiKey: SECRET } }],
    declared: [await mockAgent({ card: { securitySchemes } }), { auth: { apiKey: SECRET } }],
    query: [agent, { auth: { apiKey: { value: SECRET, name: "key", in: "query" } } }],
    cookie: [agent, { auth: { apiKey: { value: SECRET, name: "key", in: "cookie" } } }],
    basic: [agent, { auth: { basic: { username: "hub", password: SECRET } } }],
    bearer: [agent, { auth: { bearer: SECRET } }],
    "token-url": [
      agent,
      { auth: { oauth: { ...oauth, clientId: "posting", method: "client_secret_post", tokenUrl: `${issuer}/token` } } },
    ],
    discovery: [agent, { auth: { oauth: { ...oauth, issuer } } }],
    "wrong-secret": [agent, { auth: { oauth: { ...oauth, clientSecret: `not-${SECRET}`, issuer } } }],
    certificate: [
      await mockAgent({ tls: { ...theirs, ca: ours.cert, requestCert: true } }),
      { auth: { tls: { ...ours, ca: theirs.cert } } },
    ],
  };
  mocks = Object.fromEntries(Object.entries(agents).map(([id, [mock]]) => [id, mock]));
  hub = await hubOver(agents, { gateway: { patience: "300ms" } });
});

/** The call as the agent got it, with the hub's token in its own header. */
async function arrives(id) {
  const job = mocks[id].job(completes);
  expect(await hub.to(id).send(job.message())).toMatchObject({
    result: { task: { status: { state: state("completed") } } },
  });
  expect(decodeJwt(job.calls[0].headers["legate-token"]).aud).toContain(id);
  return job.calls[0];
}

test.each([
  ["header", { "x-api-key": SECRET }],
  ["declared", { "x-declared": SECRET }],
  ["cookie", { cookie: `key=${SECRET}` }],
  ["basic", { authorization: `Basic ${BASIC}` }],
  ["bearer", { authorization: `Bearer ${SECRET}` }],
])("%s: the agent gets its credential", async (id, headers) => {
  expect((await arrives(id)).headers).toMatchObject(headers);
});

test("query: the agent gets its key", async () => {
  expect((await arrives("query")).request.url).toBe(`/rpc?key=${encodeURIComponent(SECRET)}`);
});

test("certificate: the agent sees the hub's", async () => {
  const job = mocks.certificate.job(completes);
  let name;
  job.on.any = (call) => {
    name = call.request.socket.getPeerCertificate().subject.CN;
    call.proceed();
  };
  await hub.to("certificate").send(job.message());
  expect(name).toBe("hub");
  await arrives("certificate");
});

test.each(["token-url", "discovery"])(
  "%s: a token from the agent's own server is kept until it is refused",
  async (id) => {
    const token = tokenOf(await arrives(id));
    expect(await provider.ClientCredentials.find(token)).toMatchObject({ scope: "work" });
    expect(tokenOf(await arrives(id))).toBe(token);
    const job = mocks[id].job(undefined, { any: (call) => call.response.writeHead(401).end() });
    expect((await hub.to(id).send(job.message())).error).toMatchObject({
      code: -32603,
      message: expect.stringContaining("refused the hub's credentials"),
    });
    expect(tokenOf(await arrives(id))).not.toBe(token);
  },
);

test("with no token from the agent's server, nothing is sent", async () => {
  const job = mocks["wrong-secret"].job();
  expect((await hub.to("wrong-secret").send(job.message())).error.message).toMatch(/not delivered.*no token/);
  expect(job.calls).toEqual([]);
});

test("no credential shows in an error, a task, the journal or the API, though an agent quotes it", async () => {
  const shown = [];
  const quotes = ({ refuse, headers, request }) =>
    refuse(-32602, `bad ${SECRET} at ${request.url} ${headers.authorization} ${headers["legate-token"]}`);
  for (const id of ["header", "query", "cookie", "basic", "bearer"]) {
    const { error } = await hub.to(id).send(mocks[id].job(undefined, { any: quotes }).message());
    expect(error.message).toContain("bad [credential]");
    shown.push(error, await hub.to(id).rpc("ListTasks", {}));
  }
  const admin = await hub.login("lead");
  for (const path of ["agents", "agents/basic", "agents/discovery", "agents/certificate"])
    shown.push((await hub.api(admin, "GET", path)).body);
  expect(JSON.stringify([shown, await hub.entries()])).not.toMatch(
    new RegExp(`s3cr3t|${BASIC}|PRIVATE KEY|eyJ\\w+\\.eyJ`),
  );
});
