import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { inspect } from "node:util";
import { Task } from "@a2a-js/sdk";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { oauthClient } from "../../src/a2a/oauth-client.ts";
import { callAgent } from "../../src/a2a/remote.ts";
import { discover } from "../../src/hub/domain/credentials/providers/discovery.ts";
import { askProvider } from "../../src/hub/domain/credentials/providers/refresh.ts";
import { guardedConnector, guardedDispatcher } from "../../src/net/address-guard.ts";
import { send } from "../../src/net/http.ts";
import { throughProxy } from "../../src/net/proxy.ts";
import { hubFor } from "../connect/parties.ts";
import { collector, newTrace } from "../monitoring/collector.ts";
import { serve } from "../support/agents.ts";
import { certificateFor } from "../support/certificates.ts";
import { signedIn, startLegate } from "../support/cli.ts";
import { closeAfter } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { hubOver } from "./caller.ts";

/** The proxy leads `inside.test` to loopback, hangs up on `rude.test`, and refuses everything else. */
const [asked, sockets] = [[], []];
const proxy = createServer((_, response) => response.writeHead(405).end()).on("connect", ({ url, headers }, near) => {
  asked.push(url);
  sockets.push(near.on("error", () => {}));
  const [host, port] = url.split(":");
  if (headers["proxy-authorization"] !== `Basic ${btoa("me:hunter@2")}`) return near.end("HTTP/1.1 407 Who\r\n\r\n");
  if (host === "rude.test") return near.destroy();
  if (host !== "inside.test") return near.end("HTTP/1.1 403 No\r\n\r\n");
  const far = connect(Number(port), "127.0.0.1", () => {
    near.write("HTTP/1.1 200 OK\r\n\r\n");
    near.pipe(far).pipe(near);
  });
  sockets.push(far.on("error", () => near.destroy()));
});
await once(proxy.listen(0, "127.0.0.1"), "listening");
closeAfter({ close: () => proxy.close() && sockets.map((socket) => socket.destroy()) });
const PROXY = `http://me:hunter%402@127.0.0.1:${proxy.address().port}`;

beforeEach(() => {
  asked.length = 0;
  for (const name of ["http_proxy", "https_proxy", "no_proxy", "NO_PROXY"]) vi.stubEnv(name, "");
  vi.stubEnv("HTTP_PROXY", PROXY).stubEnv("HTTPS_PROXY", PROXY);
});
afterEach(() => void vi.unstubAllEnvs());

const inside = (url) => url.replace("127.0.0.1", "inside.test");
const mutual = certificateFor("/CN=inside.test", { names: "DNS:inside.test" });
const tls = { ...mutual, ca: mutual.cert };

test("the hub reads a card, calls an agent with its own TLS settings, and exports spans", async () => {
  const [mock, traces] = [await mockAgent({ tls: { ...tls, requestCert: true } }), await collector()];
  mock.card.supportedInterfaces[0].url = inside(`${mock.url}/rpc`);
  const tracing = { ...traces.tracing, endpoint: inside(traces.url) };
  const hub = await hubOver({ agent: [{ url: inside(mock.url) }, { auth: { tls } }] }, { tracing });
  const [job, trace] = [mock.job(completes), newTrace()];
  const { result } = await hub.to("agent").send(job.message(), undefined, trace.headers);
  expect(result.task.status.state).toBe(state("completed"));
  expect(job.calls[0].headers).not.toHaveProperty("proxy-authorization");
  await expect.poll(() => traces.spans.some(({ traceId }) => traceId === trace.id)).toBe(true);
  await expect(send({ url: inside(mock.url) })).rejects.toMatchObject({
    maybeSent: false,
    message: expect.stringMatching(/self.signed/),
  });
  await hub.close();
});

test("loopback is reached directly", async () => {
  const reply = await send({ url: await serve((_, response) => response.end()) });
  expect([reply.statusCode, asked]).toEqual([200, []]);
});

test.each([
  ["refuses", "https://other.test", () => PROXY, "HTTP 403"],
  ["hangs up", "http://rude.test", () => PROXY, "opened no tunnel to rude.test:80"],
  ["wants another password", "https://inside.test", () => PROXY.replace("402", "403"), "HTTP 407"],
  ["is down", "https://inside.test", async () => PROXY.replace(/\d+$/, await freePort()), "ECONNREFUSED"],
  ["is misspelt", "https://inside.test", () => `${PROXY}x`, "HTTPS_PROXY must be"],
])("when the proxy %s, nothing was sent, and the error has no credentials", async (_, url, setting, cause) => {
  vi.stubEnv("HTTPS_PROXY", await setting());
  const error = await send({ url, method: "POST", body: "{}" }).catch((thrown) => thrown);
  expect(error).toMatchObject({ maybeSent: false, message: expect.stringContaining(cause) });
  expect(inspect(error)).not.toContain("hunter");
});

test("the address guard gives the proxy only an address that it has checked", async () => {
  const noDialing = throughProxy((_, done) => done(new Error("dialed directly"), null));
  const outcome = (address) => {
    const guarded = guardedConnector({ allow: ["192.0.2.0/24"] }, async () => [address], noDialing);
    return new Promise((done) => guarded({ protocol: "https:", hostname: "hook.test", port: "" }, done));
  };
  expect([(await outcome("198.51.100.7")).code, asked]).toEqual(["ADDRESS_REFUSED", []]);
  expect([(await outcome("192.0.2.7")).code, asked]).toEqual(["PROXY_FAILED", ["192.0.2.7:443"]]);
  vi.stubEnv("NO_PROXY", "hook.test");
  expect((await outcome("192.0.2.7")).message).toBe("dialed directly");
});

test("a caller's URL whose name is on the allow list is left to the proxy to look up", async () => {
  const url = inside(await serve((_, response) => response.writeHead(204).end()));
  const dispatcher = closeAfter(guardedDispatcher({ allow: ["inside.test"], allowOnly: true }));
  expect((await send({ url, dispatcher })).statusCode).toBe(204);
  await expect(send({ url: "http://other.test", dispatcher })).rejects.toThrow("not on the outbound allow list");
  expect(asked).toEqual([new URL(url).host]);
});

test("an authorization server and an identity provider are reached", async () => {
  const issuer = inside(
    await serve(({ url }, response) => {
      const metadata = { issuer, token_endpoint: `${issuer}/token`, jwks_uri: `${issuer}/keys` };
      const body = { "/token": { access_token: "given", token_type: "bearer" }, "/keys": { keys: [] } }[url];
      response.setHeader("content-type", "application/json").end(JSON.stringify(body ?? metadata));
    }),
  );
  expect(await oauthClient({ issuer, clientId: "hub", clientSecret: "secret" }).token()).toBe("given");
  const { verify } = await discover({ id: "idp", issuer, clientId: "hub" });
  const token = `${Buffer.from('{"alg":"ES256"}').toString("base64url")}.e30.AA`;
  await expect(verify(token)).rejects.toMatchObject({ code: "ERR_JWKS_NO_MATCHING_KEY" });
});

test.each([
  ["refused.test", false],
  ["inside.test", true],
])("a check of a user that gets no reply from %s may have spent their token: %s", async (host, maybeSpent) => {
  const server = createServer((request, response) => {
    if (request.method === "POST") return response.destroy();
    const metadata = { issuer, jwks_uri: `${issuer}/jwks`, token_endpoint: `http://${host}:${port}/token` };
    response.writeHead(200, { "content-type": "application/json", connection: "close" }).end(JSON.stringify(metadata));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  closeAfter({ close: () => server.close() });
  const { port } = server.address();
  const issuer = `http://127.0.0.1:${port}`;
  const answer = await askProvider({ id: "corp", issuer, clientId: "hub" }, { sub: "kim", token: "t" }, async () => {});
  expect(asked).toEqual([`${host}:${port}`]);
  expect(answer).toMatchObject({ is: "missing", maybeSpent });
});

// A gRPC channel goes on asking the proxy after its call has failed, so tests that read `asked` come before this one.
test("gRPC goes through it, with mutual TLS", async () => {
  const [server, task] = [new Server(), { id: "t", status: { state: state("working") } }];
  server.addService(A2AService, { getTask: (_, answer) => answer(null, Task.fromJSON(task)) });
  const [cert_chain, private_key] = [Buffer.from(tls.cert), Buffer.from(tls.key)];
  const secured = ServerCredentials.createSsl(cert_chain, [{ cert_chain, private_key }], true);
  const port = await new Promise((resolve) => server.bindAsync("127.0.0.1:0", secured, (_, bound) => resolve(bound)));
  closeAfter({ close: () => server.forceShutdown() });
  const get = (host) =>
    callAgent(
      { url: `https://${host}:${port}`, protocolBinding: "GRPC", protocolVersion: "1.0" },
      "GetTask",
      { id: "t" },
      { tls },
    );
  expect(await get("inside.test")).toEqual(task);
  await expect(get("other.test")).rejects.toMatchObject({ maybeSent: false });
  vi.stubEnv("HTTPS_PROXY", PROXY.replace("http", "https"));
  await expect(get("inside.test")).rejects.toThrow("gRPC needs an http:// proxy");
});

test("legate connect signs in and opens its WebSocket through it", async () => {
  const [hub, mock] = [await hubFor({ dials: {} }), await mockAgent()];
  const env = { ...signedIn({ ...hub.as("dials"), hub: inside(hub.url) }), http_proxy: PROXY, HTTP_PROXY: "" };
  const running = startLegate(["connect", mock.url], { env });
  await vi.waitUntil(
    async () => (await hub.listing("dials")).presence.connected || running.child.exitCode !== null,
    60_000,
  );
  expect(running.child.exitCode, running.output.stderr).toBeNull();
  const { result } = await hub.to("dials").send(mock.job(completes).message());
  expect(result.task.status.state).toBe(state("completed"));
});
