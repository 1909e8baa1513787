import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { connect } from "node:tls";
import { decodeJwt } from "jose";
import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { createGuard } from "legate/guard";
import { loadConfig, startHub } from "legate/hub";
import { Agent, fetch } from "undici";
import { expect, test } from "vitest";
import { z } from "zod";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { certificateFor } from "../support/certificates.ts";
import { startLegate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { volume } from "./files.ts";

/** Every party's certificate is replaced by one from a new authority, and then the old authority is withdrawn. */

const authorities = { old: certificateFor("/CN=Old"), new: certificateFor("/CN=New") };
const both = authorities.old.cert + authorities.new.cert;
const issue = (id, age) =>
  certificateFor(`/CN=${id}-${age}`, { issuer: authorities[age], names: `IP:127.0.0.1,DNS:localhost,URI:urn:${id}` });
const IDS = ["hub", "user", "worker", "repos", "dialler"];
const volumes = Object.fromEntries(IDS.map((id) => [id, volume({ ...issue(id, "old"), ca: authorities.old.cert })]));
const ports = {};
for (const id of [...IDS, "hubGrpc", "workerGrpc", "api"]) ports[id] = await freePort();
const urlOf = (id) => `https://127.0.0.1:${ports[id]}`;
const as = (id) => ({ hub: urlOf("hub"), id, tls: volumes[id].files });

async function serveTls(id, handle) {
  const server = createServer({ ...issue(id, "old"), requestCert: true, rejectUnauthorized: false }, handle);
  await once(server.listen(ports[id], "127.0.0.1"), "listening");
  closeAfter({ close: () => server.close().closeAllConnections() });
  return server;
}
const nameOf = ({ socket }) => socket.getPeerCertificate().subject?.CN;
const api = await serveTls("api", (request, response) => response.end(JSON.stringify({ caller: nameOf(request) })));

const scope = ["work"];
const named = (id) => ({ id, scope, certificateName: `URI:urn:${id}`, binding: "mtls" });
const { cert, key, ca } = volumes.hub.paths;
const config = join(tempFolder(), "legate.yaml");
const operations = { who: { route: "GET /who", scope: "work" } };
writeFileSync(
  config,
  JSON.stringify({
    url: urlOf("hub"),
    log: "silent",
    shutdown: { timeout: "0s" },
    tls: { cert, key: `\${file:${key}}`, clientCa: ca },
    grpc: { listen: `127.0.0.1:${ports.hubGrpc}` },
    users: [{ ...named("user"), groups: ["admin"] }],
    agents: [
      { ...named("worker"), url: urlOf("worker"), auth: { tls: { cert, key, ca } } },
      { ...named("dialler"), connect: true, secret: secretOf("dialler") },
    ],
    resources: [
      { ...named("repos"), url: urlOf("repos") },
      { id: "api", scope, url: urlOf("api"), protocol: "http", operations, auth: { tls: { cert, key, ca } } },
    ],
  }),
);
let hub = await startHub(loadConfig(config));
closeAfter({ close: () => hub.close() });

const guard = closeAfter(createGuard(as("repos")));
const repos = await serveTls(
  "repos",
  guard.node("work", (request, response) => response.end(JSON.stringify({ caller: nameOf(request) }))),
);

let midway = async () => {};
async function run(_, task) {
  const look = async () => [
    (await task.resource("repos").get("who")).caller,
    (await task.resource("api").get("who")).caller,
  ];
  const before = await look();
  await midway();
  return { before, after: await look() };
}
const { ca: trusted, ...https } = volumes.worker.files;
closeAfter(
  await defineAgent({
    name: "worker",
    skills: { work: { description: "Work", input: z.object({}), scope: "work", run } },
  }).listen({
    ...as("worker"),
    https,
    grpc: { port: ports.workerGrpc },
    security: [{ type: "mutualTLS", ca: trusted }],
  }),
);

async function servedAt(id) {
  const socket = connect({ host: "127.0.0.1", port: ports[id], ca: both, ALPNProtocols: ["h2", "http/1.1"] });
  await once(socket, "secureConnect");
  const name = nameOf({ socket });
  socket.destroy();
  return name;
}
const SERVERS = ["hub", "hubGrpc", "worker", "workerGrpc"];
const allServed = () => Promise.all(SERVERS.map(servedAt));
/** Files are read again at most four times a second. */
async function swapAll(change) {
  for (const id of IDS) volumes[id].swap(change(id));
  await new Promise((resolve) => setTimeout(resolve, 300));
}

test("work goes on, with no restart, while every certificate and the authority are replaced", async () => {
  const [client, link] = [createClient(as("user")), new HubLink(as("user"))];
  const local = await mockAgent({ tls: { ...issue("local", "new"), ca: authorities.new.cert, requestCert: true } });
  const toLocal = volume({ ...issue("dialler", "old"), ca: authorities.old.cert });
  const flags = Object.entries(volumes.dialler.paths).flatMap(([name, path]) => [`--${name}`, path]);
  flags.push(...Object.entries(toLocal.paths).flatMap(([name, path]) => [`--agent-${name}`, path]));
  const env = { LEGATE_SECRET_FILE: volume({ secret: `${secretOf("dialler")}\n` }).paths.secret };
  const dialler = startLegate(["connect", local.url, "--hub", urlOf("hub"), "--id", "dialler", ...flags], { env });
  const connections = () => dialler.output.stdout.match(/is connected/g)?.length;
  await expect.poll(() => dialler.output.stderr, { timeout: 60_000 }).toContain("Waiting");
  toLocal.swap({ ...issue("dialler", "new"), ca: authorities.new.cert });
  await expect.poll(connections, { timeout: 60_000 }).toBe(1);
  const [oldToken, oldPair] = [await link.login.get(), link.identity.tlsFor("")];
  expect(await allServed()).toEqual(["hub-old", "hub-old", "worker-old", "worker-old"]);

  midway = async () => {
    await swapAll(() => ({ ca: both }));
    await swapAll((id) => issue(id, "new"));
    api.setSecureContext(issue("api", "new"));
    repos.setSecureContext(issue("repos", "new"));
  };
  const work = (via) => client.delegate("work", {}, { to: "worker", via });
  expect(await work("direct")).toEqual({ before: ["worker-old", "hub-old"], after: ["worker-new", "hub-new"] });
  expect(await allServed()).toEqual(["hub-new", "hub-new", "worker-new", "worker-new"]);
  expect(decodeJwt(await link.login.get()).cnf).not.toEqual(decodeJwt(oldToken).cnf);
  // A token that was on its way is shown with the certificate that it is bound to.
  expect(await link.apiAs(oldToken, "GET", "me")).toMatchObject({ id: "user" });

  midway = async () => {};
  await swapAll(() => ({ ca: authorities.new.cert }));
  for (const via of ["direct", "gateway"]) expect((await work(via)).after).toEqual(["worker-new", "hub-new"]);
  const dispatcher = closeAfter(new Agent({ connect: { ...oldPair, ca: both } }));
  const body = new URLSearchParams({ grant_type: "client_credentials", client_id: "user" });
  expect((await fetch(`${urlOf("hub")}/token`, { method: "POST", body, dispatcher })).status).toBe(401);

  const good = readFileSync(key, "utf8");
  await swapAll((id) => (id === "hub" ? { key: "" } : {}));
  expect((await work("gateway")).after).toEqual(["worker-new", "hub-new"]);
  expect(await servedAt("hub")).toBe("hub-new");
  volumes.hub.swap({ key: good });

  await hub.close();
  hub = await startHub(loadConfig(config));
  await expect.poll(connections, { timeout: 60_000 }).toBeGreaterThan(1);
});

test("the API cannot make the hub read a file", async () => {
  const auth = { tls: { ...issue("x", "new"), files: { cert, key } } };
  const added = new HubLink(as("user")).api("POST", "agents", { id: "x", url: urlOf("api"), auth });
  await expect(added).rejects.toThrow("auth.tls.files is only for the hub's config");
});

test("a library option that names a bad file is refused at once", () => {
  expect(() => createClient({ ...as("user"), tls: { ...volumes.user.files, key: { file: key } } })).toThrow(
    expect.objectContaining({ code: "not_configured", message: "tls: the key is not the certificate's" }),
  );
});
