import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { loadConfig } from "legate/hub";
import { beforeAll, expect, test } from "vitest";
import { withoutPlainEndpoints } from "../../src/hub/domain/directory/card-trust.ts";
import { certificateFor } from "../support/certificates.ts";
import { onEachDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { CARD_PATH, cardWith, KEYS_PATH, newKey, oidcAt, publisher } from "./publisher.ts";

const key = newKey();
const endpointAt = (url) => ({ supportedInterfaces: [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }] });

async function registry(settings) {
  const hub = await testHub({ agents: [], ...settings });
  const admin = await hub.login("lead");
  const api = (method, path, body?) => hub.api(admin, method, path, body);
  const get = async (id) => (await api("GET", `agents/${id}`)).body;
  return {
    hub,
    api,
    get,
    admin,
    async add(id, fields) {
      expect((await api("POST", "agents", { id, ...fields })).status).toBe(201);
      return get(id);
    },
    refresh: async (id, body?) => (await api("POST", `agents/${id}/refresh`, body)).body,
    journal: async (id) =>
      (await hub.entries()).filter(({ target, type }) => target === id && type.startsWith("card.")),
  };
}

onEachDatabase("the registry", (engine) => {
  let r;
  beforeAll(async () => {
    r = await registry({ engine });
  });

  test("finds an agent that came up a moment ago, and keeps the bytes received", async () => {
    const site = await publisher();
    expect(await r.add("late", { url: site.url })).toMatchObject({ card: null, health: { status: "unavailable" } });
    const text = `\ufeff${JSON.stringify(cardWith({ skills: [{ id: "late\0" }, { id: "late" }] }), null, 3)}\r\n`;
    site.pages[CARD_PATH] = text;
    expect((await r.api("GET", "agents?skill=late")).body.items).toMatchObject([
      {
        id: "late",
        cardUrl: site.url + CARD_PATH,
        signature: "none",
        health: { status: "healthy" },
        gateway: `${r.hub.url}/agents/late/`,
      },
    ]);
    const raw = await fetch(`${r.hub.url}/api/v1/agents/late/card`, {
      headers: { authorization: `Bearer ${r.admin}` },
    });
    expect(Buffer.from(await raw.arrayBuffer()).toString()).toBe(text);
  });

  test("journals a change of endpoint, key or scheme, and adopts no card that is forged or has lost its signature", async () => {
    const site = await publisher({ [CARD_PATH]: key.sign(cardWith()), [KEYS_PATH]: { keys: [key.jwk] } });
    expect((await r.add("signed", { url: site.url })).signature).toBe("valid");
    const next = newKey("two");
    const moved = cardWith({ ...endpointAt(`${site.url}/new`), securitySchemes: oidcAt(site.url) });
    Object.assign(site.pages, { [CARD_PATH]: next.sign(moved), [KEYS_PATH]: { keys: [next.jwk] } });
    expect((await r.refresh("signed")).card).toEqual(moved);

    const evil = endpointAt(`${site.url}/evil`);
    for (const card of [
      { ...next.sign(moved), ...evil },
      newKey("x").sign(cardWith(evil)),
      cardWith(evil),
      cardWith(evil),
    ]) {
      site.pages[CARD_PATH] = card;
      expect(await r.refresh("signed")).toMatchObject({
        card: moved,
        signature: "valid",
        health: { status: "degraded" },
      });
    }
    expect((await r.journal("signed")).map(({ type, data }) => data.changed ?? type)).toEqual([
      "card.adopted",
      ["endpoints", "key", "security"],
      ...Array(3).fill("card.refused"),
    ]);
    expect(await r.refresh("signed", { allowUnsigned: true })).toMatchObject({ card: evil, signature: "none" });

    await r.api("PATCH", "agents/signed", { url: `${site.url}/elsewhere` });
    expect((await r.get("signed")).card).toBeNull();
  });

  test("an agent's pinned keys shut out its origin's, and a signature can be demanded", async () => {
    const site = await publisher({ [CARD_PATH]: key.sign(cardWith()), [KEYS_PATH]: { keys: [key.jwk] } });
    const pinned = await r.add("pinned", { url: site.url, cardKeys: [newKey("two").jwk] });
    expect(pinned).toMatchObject({
      card: null,
      health: { problems: [expect.stringMatching(/signature is required/)] },
    });
    await r.api("PATCH", "agents/pinned", { cardKeys: { keys: [key.jwk] } });
    expect((await r.get("pinned")).signature).toBe("valid");

    expect((await r.add("given", { card: cardWith() })).card).toEqual(cardWith());
    await r.api("PATCH", "agents/given", { scope: ["a"] });
    expect((await r.get("given")).card).toEqual(cardWith());
    await r.api("PATCH", "agents/given", { requireSignature: true });
    expect((await r.get("given")).card).toBeNull();
  });
});

test("search filters, ranks and pages", async () => {
  const agent = (id, name, skill, fields = {}) => ({ id, card: cardWith({ name, skills: [skill] }), ...fields });
  const r = await registry({
    agents: [
      agent("a", "Writer", { id: "write", description: "Can translate too", tags: ["Text"] }),
      agent("b", "Polyglot", { id: "translate", tags: ["text"] }),
      agent("c", "Painter", { id: "paint", outputModes: ["image/png"] }),
      agent("d", "Retired", { id: "translate" }, { disabled: true }),
      { id: "e" },
    ],
  });
  const list = async (query) => (await r.api("GET", `agents?${query}`)).body;
  const ids = async (query) => (await list(query)).items.map(({ id }) => id).join("");
  const expected = {
    "": "abcde",
    "skill=translate": "b",
    "tag=TEXT": "ab",
    "mediaType=image/*": "c",
    "q=Translate": "ba",
    "q=translate+writer": "ab",
    "skill=paint&tag=text": "",
    "q=%25": "",
  };
  for (const [query, found] of Object.entries(expected)) expect(await ids(query), query).toBe(found);
  const { next } = await list("q=translate&limit=1");
  expect(await list(`q=translate&limit=1&cursor=${next}`)).toMatchObject({ items: [{ id: "a" }], next: null });
  expect((await list("q=translate&cursor=a")).status).toBe(400);
});

test("bad input is refused, and only an admin makes the hub fetch", async () => {
  const site = await publisher({ [CARD_PATH]: { name: "Old", url: "" } });
  const r = await registry({ agents: [{ id: "a" }] });
  const detail = async (fields) => (await r.api("POST", "agents", { id: "x", ...fields })).body.detail;
  expect(await detail({ card: { url: "" } })).toMatch(/card: no A2A endpoint/);
  expect(await detail({ card: cardWith({ description: "x".repeat(600_000) }) })).toMatch(/larger than/);
  expect(await detail({ cardKeys: [key.privateKey.export({ format: "jwk" })] })).toMatch(/is a private key/);
  expect(await detail({ cardKeys: [{ kty: "EC" }] })).toMatch(/not a public key/);
  const user = await r.hub.login("user");
  expect((await r.hub.api(user, "POST", "cards/preview", { url: site.url })).status).toBe(403);
  expect((await r.hub.api(user, "POST", "agents/a/refresh")).status).toBe(403);
  expect(site.requests).toEqual([]);
  expect((await r.api("POST", "cards/preview", { url: site.url })).body).toMatchObject({
    usable: false,
    name: "Old",
    errors: [expect.stringMatching(/empty URL/)],
  });
  expect((await r.api("GET", "openapi.json")).body.components.schemas.Agent.properties).toHaveProperty("health");
});

test("a card is asked for again when it goes stale, conditionally, and not before", async () => {
  let version = "1";
  const serve = (maxAge) => (request, response) => {
    const headers = { etag: `"${version}"`, "cache-control": `max-age=${maxAge}` };
    response
      .writeHead(request.headers["if-none-match"] === headers.etag ? 304 : 200, headers)
      .end(JSON.stringify(cardWith({ version })));
  };
  const [brief, lasting] = [await publisher({ [CARD_PATH]: serve(0) }), await publisher({ [CARD_PATH]: serve(600) })];
  const r = await registry({ cards: { minRefresh: "100ms" } });
  await r.add("lasting", { url: lasting.url });
  await r.add("brief", { url: brief.url });
  await expect.poll(() => brief.requests[2]?.headers["if-none-match"], { timeout: 10_000 }).toBe('"1"');
  expect((await r.get("brief")).health.status).toBe("healthy");
  version = "2";
  await expect.poll(async () => (await r.get("brief")).card.version, { timeout: 10_000 }).toBe("2");
  expect((await r.get("lasting")).card.version).toBe("1");
});

test("a silent agent holds up no listing, and is asked once for many", async () => {
  const site = await publisher({ [CARD_PATH]: () => {} });
  const r = await registry({ agents: [{ id: "silent", url: site.url }] });
  for (const agent of await Promise.all([1, 2, 3].map(() => r.get("silent"))))
    expect(agent.health.status).toBe("unknown");
  expect(site.requests).toHaveLength(1);
});

test("hub-wide rules of trust apply to cards that were adopted before them", async () => {
  const r = await registry({
    agents: [
      { id: "plain", card: cardWith() },
      { id: "signed", card: key.sign(cardWith()) },
    ],
  });
  const states = async () => (await r.api("GET", "agents")).body.items.map(({ card, signature }) => card && signature);
  expect(await states()).toEqual(["none", "unverified"]);
  await r.hub.restart({ cards: { requireSignature: true, keys: [key.jwk] } });
  // The first request may meet a connection to the hub that has stopped.
  await expect.poll(states).toEqual([null, "valid"]);
});

test("the config file takes paths for cards, keys and certificates", () => {
  const folder = tempFolder();
  const save = (name, content) => writeFileSync(join(folder, name), content);
  const load = (agent) => {
    save("legate.yaml", `url: http://127.0.0.1:9\ncards: { keys: keys.json }\nagents:\n  - { id: a, ${agent} }\n`);
    return loadConfig(join(folder, "legate.yaml"));
  };
  save("card.json", Buffer.from(`\ufeff${JSON.stringify(cardWith())}`, "utf16le"));
  save("keys.json", JSON.stringify({ keys: [key.jwk] }));
  save("ca.pem", "\ufeff-----BEGIN CERTIFICATE-----\r\n");
  expect(load("card: card.json, cardKeys: keys.json, auth: { tls: { ca: ca.pem } }").agents).toEqual([
    {
      id: "a",
      card: cardWith(),
      cardKeys: { keys: [key.jwk] },
      auth: { tls: { ca: "-----BEGIN CERTIFICATE-----\n", files: { ca: join(folder, "ca.pem") } } },
    },
  ]);
  expect(() => load("card: gone.json")).toThrow(/:4: agents\[0\].card: cannot read .*no such file/);
  expect(() => load("card: ca.pem")).toThrow(/not valid JSON/);
  expect(() => load("auth: { tls: { key: MIIsecret } }")).toThrow(/key: cannot read the file: there is no such file$/);
});

test("a card that came over HTTPS cannot send work over a network in the clear", async () => {
  // The endpoints are only read from the card. No task is sent, so none is dialled.
  const at = (url, protocolBinding = "JSONRPC") => ({ url, protocolBinding, protocolVersion: "1.0" });
  const plain = [at("http://agent.example/a2a"), at("HTTP://agent.example:443/rest", "HTTP+JSON")];
  const safe = [at("https://agent.example/a2a"), at("http://127.0.0.1:9/a2a"), at("agent.example:443", "GRPC")];
  const tls = certificateFor("/CN=agent");
  const server = createServer(tls, ({ url }, response) =>
    response.end(
      JSON.stringify(cardWith({ supportedInterfaces: url === "/plain.json" ? plain : [...plain, ...safe] })),
    ),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  closeAfter({ close: () => server.close().closeAllConnections() });
  const from = (name) => ({
    url: `https://127.0.0.1:${server.address().port}/${name}.json`,
    auth: { tls: { ca: tls.cert } },
  });

  const strict = await registry({});
  const mixed = await strict.add("mixed", from("mixed"));
  expect(mixed.card.supportedInterfaces).toEqual(safe);
  expect(mixed.warnings.join()).toMatch(/"http:\/\/agent.example\/a2a" is not encrypted/);
  expect(await strict.add("plain", from("plain"))).toMatchObject({
    card: null,
    health: { status: "unavailable", problems: [expect.stringContaining("allowPlainHttp")] },
  });
  const lenient = await registry({ allowPlainHttp: true });
  expect((await lenient.add("plain", from("plain"))).card.supportedInterfaces).toEqual(plain);
});

test.each([
  ["agent.example:50051", false, false],
  ["grpc://agent.example", false, false],
  ["agent.example:50051", true, true],
  ["grpcs://agent.example:50051", false, true],
  ["[::1]:50051", false, true],
])("the gRPC endpoint %s, with auth.tls %s, is kept: %s", (url, hasTls, kept) => {
  const card = cardWith({ supportedInterfaces: [{ url, protocolBinding: "GRPC", protocolVersion: "1.0" }] });
  expect(withoutPlainEndpoints({ card, warnings: [], errors: [] }, hasTls).card).toEqual(kept ? card : undefined);
});
