import { once } from "node:events";
import { createServer } from "node:https";
import tls from "node:tls";
import { decodeJwt } from "jose";
import { expect, test, vi } from "vitest";
import { signedInClient } from "../mcp/client.ts";
import { certificateFor } from "../support/certificates.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { CALLBACK, clientOf, codeRequest, people, visitor } from "./sign-in-parties.ts";

const certificate = certificateFor("/CN=publisher");
const [routes, fetched] = [new Map(), []];
const server = createServer(certificate, ({ url }, response) => fetched.push(url) && routes.get(url)(response));
await once(server.listen(0, "127.0.0.1"), "listening");
closeAfter({ close: () => server.close().closeAllConnections() });
const publisher = `127.0.0.1:${server.address().port}`;

// NODE_EXTRA_CA_CERTS would do this for a hub in a process of its own.
const { connect } = tls;
vi.spyOn(tls, "connect").mockImplementation((options) => connect({ ...options, ca: certificate.cert }));

/** The URL of a new document, which `send` serves. */
function publish(changes = {}, send = (response, body) => response.end(body)) {
  const path = `/${routes.size}.json`;
  const client_id = `https://${publisher}${path}`;
  const document = { client_id, client_name: "<Editor>", redirect_uris: [CALLBACK], ...changes };
  routes.set(path, (response) => send(response, JSON.stringify(document)));
  fetched.length = 0;
  return client_id;
}

const hub = await testHub({ outbound: { allow: ["127.0.0.1"] }, ...people() });
const user = visitor(hub);
await user.signIn();
const open = async (id, parameters?, browser = user) =>
  browser.open((await codeRequest(await clientOf(hub, id), parameters)).url);

test("the official client signs in by its document, and refreshes and signs out while that is gone", async () => {
  const clientMetadataUrl = publish({ redirect_uris: ["http://app.example/", "http://localhost/callback"] });
  const { call, kept } = await signedInClient(`${hub.url}/mcp`, user, { clientMetadataUrl });
  expect(decodeJwt(kept.tokens.access_token)).toMatchObject({ sub: "user", client_id: clientMetadataUrl });
  fetched.length = 0;
  kept.tokens.access_token = "stale";
  expect((await call("find_agents")).agents).toHaveLength(3);
  const fields = { grant_type: "refresh_token", refresh_token: kept.tokens.refresh_token };
  expect((await hub.form("/token", { ...fields, client_id: `${clientMetadataUrl}x` })).body.rule).toBe("wrong_client");
  await hub.form("/revoke", { token: fields.refresh_token, client_id: clientMetadataUrl });
  expect((await hub.form("/token", { ...fields, client_id: clientMetadataUrl })).body.rule).toBe("grant_ended");
  expect(fetched).toEqual([]);
});

test("the user is shown who published it, and a stranger makes the hub fetch nothing", async () => {
  const id = publish();
  expect([(await open(id, {}, visitor(hub))).text, fetched]).toEqual([expect.stringContaining("Password"), []]);
  expect((await open(id)).text).toMatch(new RegExp(`&#60;Editor&#62;.*comes from <b>${publisher}</b>`, "s"));
});

test.each([
  ["max-age=60", 1],
  ["no-store, max-age=60", 2],
  ["public", 2],
])("with Cache-Control: %s, two requests fetch it %i times", async (value, times) => {
  const id = publish({}, (response, body) => response.setHeader("cache-control", value).end(body));
  expect([(await open(id)).status, (await open(id)).status, fetched.length]).toEqual([200, 200, times]);
});

test.concurrent.for([
  ["not its own URL", { client_id: `https://${publisher}/another.json` }],
  ["redirect_uris", { redirect_uris: undefined }],
  ["not exactly one that is registered", { redirect_uris: [`${CALLBACK}/other`] }],
  ["must be none", { token_endpoint_auth_method: "client_secret_basic" }],
  ["larger than 16384 bytes", { padding: "x".repeat(16_384) }],
  ["not valid JSON", {}, (response) => response.end("<html>")],
  ["answered 404", {}, (response, body) => response.writeHead(404).end(body)],
  ["answered 302", {}, (response) => response.writeHead(302, { location: "/0.json" }).end()],
  ["took over 5 s", {}, (response) => response.write("{")],
])("a document is refused on a page: %s", async ([why, changes, send], { expect }) => {
  const page = await open(publish(changes, send));
  expect(page).toMatchObject({ status: 400, location: null, text: expect.stringContaining(why) });
});

test("an id that is no plain HTTPS URL with a path is not fetched", async () => {
  const id = publish();
  const ids = [
    id.replace("https", "http"),
    id.replace("//", "//a@"),
    `${id}#x`,
    `${id}/../0.json`,
    `${id}?${"x".repeat(512)}`,
  ];
  for (const other of [...ids, `https://${publisher}/`]) expect((await open(other)).text).toContain("client_id is not");
  expect(fetched).toEqual([]);
});

test("one user's fetches are limited", async () => {
  const id = publish();
  const { url } = await codeRequest(await clientOf(hub, id));
  let page;
  do page = await user.open(url);
  while (page.status === 200 && fetched.length <= 100);
  expect([page.status, page.text]).toEqual([429, expect.stringContaining("too many fetches")]);
});

test.each([
  [{}, true, "not a public address"],
  [{ outbound: { allowOnly: true } }, false, "not on the outbound allow list"],
  [{ signIn: { clientDocuments: false } }, false, "client_id is not"],
  [{ signIn: { registration: false } }, false, "client_id is not"],
])("a hub with %j advertises documents: %s, and does not fetch a private one", async (settings, advertised, why) => {
  const other = await testHub({ ...settings, ...people() });
  const [browser, client] = [visitor(other), await clientOf(other, publish())];
  await browser.signIn();
  expect(client.serverMetadata().client_id_metadata_document_supported).toBe(advertised);
  expect((await browser.open((await codeRequest(client)).url)).text).toContain(why);
  expect(fetched).toEqual([]);
});
