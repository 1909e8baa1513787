import { once } from "node:events";
import { request as rawRequest } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { onEachDatabase } from "../support/databases.ts";
import { governed, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { mockApi, toolHub } from "./support.ts";

const SECRET = "sk/live+9f8e7d6c5b4a3210==";
const GATE = `@id("refunds") @approval("finance")
forbid (principal, action == Action::"access", resource) when { context.scope.contains("shop:refund:gated") };`;

onEachDatabase("a proxied HTTP API", (engine) => {
  let [api, hub] = [undefined, undefined];
  const operations = {
    order: { route: "GET /orders/{id}", scope: "shop:order:{id}", encodedSlashes: true },
    history: { route: "GET /orders/{id}/history", scope: "shop:history" },
    keys: { route: "GET /files/docs/keys", scope: "shop:keys" },
    size: { route: "HEAD /files/{path*}", scope: "shop:files:{path*}" },
    packed: { route: "GET /exports/{name}.gz", scope: "shop:files:docs:{name}" },
    archive: { route: "GET /exports/{name}.tar.gz", scope: "shop:archive" },
    search: { route: "GET /orders/search", scope: "shop:search" },
    file: { route: "GET /files/{path*}", scope: "shop:files:{path*}" },
    refund: {
      route: "POST /refunds",
      scope: "shop:refund:{order}",
      query: ["dry"],
      input: { properties: { amount: { type: "number" } } },
    },
    rename: { route: "PUT /orders/{id}", scope: "shop:order:{id}" },
    upload: { route: "POST /uploads", rawBody: true },
  };

  beforeAll(async () => {
    api = await mockApi();
    const policies = policyFolder(GATE);
    const shop = { protocol: "http", scope: ["shop:*"], auth: { bearer: SECRET }, operations };
    const resources = [
      { ...shop, id: "shop", url: `${api.url}/v1`, headers: ["X-Api-Version"] },
      { ...shop, id: "down", url: `http://127.0.0.1:${await freePort()}` },
      { ...shop, id: "narrow", url: api.url, scope: ["shop:search"] },
      { ...shop, id: "versioned", url: `${api.url}/v1/?api-version=2#top` },
      { id: "guarded", scope: ["shop:*"] },
    ];
    const calls = { hold: "300ms", maxRequestBytes: 1_000_000 };
    hub = governed(await toolHub(resources, { engine, policies, calls }), policies);
  });
  beforeEach(() => void api.reset());

  /** Sends the path byte for byte, which `fetch` would not. */
  function open({ token }, line, body?, headers = {}) {
    const [method, path] = line.split(" ");
    const json = body !== undefined && typeof body !== "string" && { "content-type": "application/json" };
    const all = { ...(token && { authorization: `Bearer ${token}` }), ...json, ...headers };
    const target = `/resources${/^\/(down|narrow|versioned|edited|guarded|nobody)\//.test(path) ? "" : "/shop"}${path}`;
    return rawRequest(hub.url, { method, path: target, headers: all }).end(json ? JSON.stringify(body) : body);
  }
  async function call(...request) {
    const [response] = await once(open(...request), "response");
    const body = await text(response);
    const problem = response.headers["content-type"]?.includes("problem") ? JSON.parse(body) : {};
    return { status: response.statusCode, headers: response.headers, body, ...problem };
  }
  const outcomes = async ({ room }) =>
    (await hub.calls(room)).map(({ type, data }) =>
      [type.slice(5), data.outcome ?? data.rule].filter(Boolean).join(" "),
    );
  const pendingOf = async ({ room }) =>
    (await hub.apiAs("lead", "GET", `approvals?status=pending&room=${room}`)).body.items;

  test("a call reaches the API with the hub's credential alone, and is on record when it is answered", async () => {
    const task = await hub.task("shop:refund:*");
    const headers = { cookie: "a=b", "x-http-method-override": "DELETE", "x-api-version": "2", accept: "text/csv" };
    const reply = await call(task, "POST /refunds?dry=a%20b", { order: "7", lines: [{ sku: "é" }] }, headers);
    expect(reply.status).toBe(200);
    expect(api.requests).toMatchObject([
      { method: "POST", url: "/v1/refunds?dry=a%20b", body: '{"order":"7","lines":[{"sku":"é"}]}' },
    ]);
    const { host: _, connection: __, ...sent } = api.requests[0].headers;
    expect(sent).toEqual({
      authorization: `Bearer ${SECRET}`,
      accept: "text/csv",
      "accept-encoding": "identity",
      "content-length": "36",
      "content-type": "application/json",
      "x-api-version": "2",
    });
    expect(await hub.calls(task.room)).toMatchObject([
      {
        type: "call.started",
        actor: "specialist",
        target: "shop",
        chain: ["user", "specialist"],
        data: { operation: "refund", scope: ["shop:refund:7"] },
        content: { input: { dry: "a b", order: "7", lines: [{ sku: "é" }] }, headers: { "x-api-version": "2" } },
      },
      { type: "call.ended", data: { outcome: "succeeded", status: 200 } },
    ]);
  });

  const JSON_BODY = { "content-type": "application/json" };
  const FORM = { "content-type": "application/x-www-form-urlencoded" };
  test.each([
    ["insufficient_scope", 403, "GET /orders/8"],
    ["insufficient_scope", 403, "GET /orders/*"],
    ["insufficient_scope", 403, "GET /orders/search"],
    ["insufficient_scope", 403, "GET /files/docs2/a"],
    ["insufficient_scope", 403, "GET /narrow/orders/7"],
    ["unknown_operation", 404, "DELETE /orders/7"],
    ["unknown_operation", 404, "GET /orders/7/notes"],
    ["unknown_operation", 404, "GET /orders/7/"],
    ["invalid_input", 400, "GET /files/docs/../secret"],
    ["invalid_input", 400, "GET /files/docs/%2e%2E/secret"],
    ["invalid_input", 400, "GET /files/docs/..%2fsecret"],
    ["invalid_input", 400, "GET /files/docs/%252e%252e/secret"],
    ["invalid_input", 400, "GET /files/docs/..%5csecret"],
    ["invalid_input", 400, "GET /files/docs/..;/secret"],
    ["invalid_input", 400, "GET /files/docs/%EF%BC%8E%EF%BC%8E/secret"],
    ["invalid_input", 400, "GET /files/docs/a%00"],
    ["insufficient_scope", 403, "GET /exports/a.tar.gz"],
    ["invalid_input", 400, "GET /files/docs%2Fkeys"],
    ["invalid_input", 400, "GET /files/docs//keys"],
    ["invalid_input", 400, "GET /files/docs/keys/"],
    ["invalid_input", 400, "GET /files/docs/KEYS"],
    ["invalid_input", 400, "GET /orders/7%2Fhistory"],
    ["invalid_input", 400, "PUT /orders/7%2Frefund", {}],
    ["invalid_input", 400, "PUT /orders/7%5Crefund", {}],
    ["invalid_input", 400, "GET /orders/7?name=caf%E9"],
    ["invalid_input", 400, "POST /refunds", "order=7&name=caf%E9", FORM],
    ["invalid_input", 400, "GET /orders/7", { filter: 1 }, { "content-length": "12" }],
    ["invalid_input", 400, "POST /uploads", "x", { "content-encoding": "gzip" }],
    ["invalid_input", 400, "POST /uploads", "x", { "content-range": "bytes 0-0/2" }],
    ["invalid_input", 400, "GET /versioned/orders/7?api-version=1"],
    ["invalid_input", 400, "POST /refunds", "order=7&order[]=8", FORM],
    ["invalid_input", 400, "POST /refunds", "order=7&[order]=8", FORM],
    ["invalid_input", 400, "POST /refunds", "order=7&+order=8", FORM],
    ["invalid_input", 400, "POST /refunds", "order=7&order%00x=8", FORM],
    ["invalid_input", 400, "POST /refunds", "order=7&l[][sku]=a&l[][n]=1&l[][sku]=b&l[][n]=2", FORM],
    ["invalid_input", 400, "POST /refunds", '{"order":"7","eth":1e9999}', JSON_BODY],
    ["invalid_input", 400, "POST /refunds", "order=7&amount=1e9999", FORM],
    ["invalid_input", 400, "GET /orders/7?id=8"],
    ["invalid_input", 400, "PUT /orders/7", { id: 8 }],
    ["invalid_input", 400, "POST /refunds?order=7", {}],
    ["invalid_input", 400, "POST /refunds", { order: "7", dry: true }],
    ["invalid_input", 400, "POST /refunds", {}],
    ["invalid_input", 400, "POST /refunds", "order=7&_method=DELETE", FORM],
    ["invalid_input", 400, "POST /refunds", "{order", { "content-type": "application/json" }],
    ["invalid_input", 400, "POST /refunds", "<order/>", { "content-type": "text/xml" }],
  ])("%s (%i): %s %j", async (rule, status, ...request) => {
    const task = await hub.task("shop:order:7 shop:files:docs:* shop:refund:7");
    expect(await call(task, ...request)).toMatchObject({ status, rule });
    expect(api.requests).toEqual([]);
    expect(await outcomes(task)).toEqual([`refused ${rule}`]);
  });

  test("a caller with no token, no task, an ended task, too large a body or another resource is refused", async () => {
    const task = await hub.task("shop:*");
    expect(await call({}, "GET /orders/7")).toMatchObject({ status: 401, rule: "no_token" });
    expect(await call({ token: await hub.login("user") }, "GET /orders/7")).toMatchObject({
      status: 403,
      rule: "no_delegation",
    });
    for (const id of ["guarded", "nobody"])
      expect(await call(task, `GET /${id}/orders/7`)).toMatchObject({ status: 404, rule: "unknown_resource" });
    expect((await call(task, "POST /uploads", "", { "content-length": "1000001" })).detail).toContain(
      "calls.maxRequestBytes",
    );
    await hub.apiAs("user", "POST", `delegations/${task.id}/revoke`, {});
    expect(await call(task, "GET /orders/7")).toMatchObject({ status: 401, rule: "parent_ended" });
    expect(api.requests).toEqual([]);
  });

  test("paths, forms, whole bodies and uploads arrive as they were meant", async () => {
    const task = await hub.task("shop:*");
    await call(task, "GET /files/docs/a%20b/%E6%97%A5%3F.md?tag=a&tag=b+c");
    await call(task, "GET /orders/group%2Fname");
    await call(task, "PUT /orders/7", { id: 7, name: null });
    await call(task, "PUT /orders/7", [1, 2]);
    await call(task, "POST /refunds", "order=7&note=a+%26+b", FORM);
    await call(task, "POST /uploads", "--x\r\n", { "content-type": "multipart/form-data; boundary=x" });
    expect(api.requests.map(({ url, body }) => [url, body])).toEqual([
      ["/v1/files/docs/a%20b/%E6%97%A5%3F.md?tag=a&tag=b%20c", ""],
      ["/v1/orders/group%2Fname", ""],
      ["/v1/orders/7", '{"id":7,"name":null}'],
      ["/v1/orders/7", "[1,2]"],
      ["/v1/refunds", "order=7&note=a%20%26%20b"],
      ["/v1/uploads", "--x\r\n"],
    ]);
    expect((await hub.calls(task.room)).at(-2).content.body).toMatchObject({ bytes: 5 });
  });

  test("arguments too large for an entry are recorded by their digest, beside the small ones", async () => {
    const task = await hub.task("shop:*");
    expect((await call(task, "POST /refunds", { order: "7", scan: "x".repeat(600_000) })).status).toBe(200);
    expect((await hub.calls(task.room))[0].content).toEqual({
      input: { order: "7" },
      whole: { length: 600_023, digest: expect.any(String) },
    });
  });

  test("padding does not push the small arguments out of the record", async () => {
    const task = await hub.task("shop:*");
    const padding = Object.fromEntries(Array.from({ length: 200 }, (_, at) => [`p${at}`, "x".repeat(4_000)]));
    expect((await call(task, "POST /refunds", { ...padding, order: "7", amount: 900 })).status).toBe(200);
    expect((await hub.calls(task.room))[0].content.input).toMatchObject({ order: "7", amount: 900 });
  });

  test("a double in all its digits passes, and so does a long numeral in a string", async () => {
    const body = '{"order":"7","a":0.30000000000000004,"b":1.500000000000000000000,"c":"1.000000000000000001"}';
    await call(await hub.task("shop:*"), "POST /refunds", body, JSON_BODY);
    expect(JSON.parse(api.requests[0].body)).toEqual(JSON.parse(body));
  });

  test("a long decimal in a form keeps its digits", async () => {
    const body = "order=7&amount=1.000000000000000001";
    await call(await hub.task("shop:*"), "POST /refunds", body, {
      "content-type": "application/x-www-form-urlencoded",
    });
    expect(api.requests[0].body).toBe(body);
  });

  test("a reader that takes nothing holds the API back, and a revocation ends its call", async () => {
    const task = await hub.task("shop:*");
    let [written, hungUp] = [0, undefined];
    api.answer = (_, response) => {
      hungUp = once(response, "close");
      const write = () => response.write(Buffer.alloc(1 << 20), (error) => error || (++written < 256 && write()));
      write();
    };
    const [response] = await once(open(task, "GET /orders/7"), "response");
    response.on("error", () => {});
    for (let before = -1; before < written; await sleep(150)) before = written;
    expect(written).toBeLessThan(64);
    await hub.apiAs("user", "POST", `delegations/${task.id}/revoke`, {});
    await hungUp;
    await expect.poll(() => outcomes(task)).toEqual(["started", "ended succeeded", "interrupted succeeded"]);
    response.destroy();
  });

  test("an answer in a coding that the hub cannot mask is withheld, and the caller is told", async () => {
    api.answer = (_, response) => response.writeHead(200, { "content-encoding": "zstd" }).end(SECRET);
    const reply = await call(await hub.task("shop:*"), "GET /orders/7");
    expect(reply).toMatchObject({ status: 502, rule: "interrupted", detail: expect.stringContaining("Encoding") });
  });

  test("an echoed credential reaches neither the caller nor the journal", async () => {
    const task = await hub.task("shop:*");
    const echo = `${SECRET} ${encodeURIComponent(SECRET)} ${SECRET.replace("/", "\\/")}`;
    api.answer = (_, response) =>
      response
        .writeHead(500, { "x-echo": echo, "set-cookie": "session=1", "content-encoding": "gzip" })
        .end(gzipSync(echo));
    const reply = await call(task, "GET /orders/7");
    expect(reply).toMatchObject({ status: 500, body: "[credential] [credential] [credential]" });
    expect(reply.headers["x-echo"]).toBe(reply.body);
    expect(reply.headers["set-cookie"]).toBeUndefined();
    expect(await outcomes(task)).toEqual(["started", "ended failed"]);
    expect(JSON.stringify(await hub.entries())).not.toContain("9f8e7d6c");
  });

  test("links to the API lead through the hub, and a redirect is not followed", async () => {
    const link = `<${api.url}/v1/orders/search?page=2>; rel="next", <https://example.com/v1>; rel="help"`;
    api.answer = (_, response) => response.writeHead(303, { location: "/v1/orders/8", link }).end();
    const { status, headers } = await call(await hub.task("shop:*"), "GET /orders/7");
    expect([status, headers.location, api.requests.length]).toEqual([303, `${hub.url}/resources/shop/orders/8`, 1]);
    expect(headers.link).toBe(
      `<${hub.url}/resources/shop/orders/search?page=2>; rel="next", <https://example.com/v1>; rel="help"`,
    );
  });

  test.each([
    ["/api/v1/stop", "API/api/v1/stop"],
    ["../../../api/v1/stop", "API/api/v1/stop"],
    ["/v1/../../api/v1/stop", "API/api/v1/stop"],
    ["8?a=b", "HUB/resources/shop/orders/8?a=b"],
  ])("a redirect to %s leads where the API meant, and never to the hub's own routes", async (location, meant) => {
    api.answer = (_, response) => response.writeHead(307, { location, "x-accel-redirect": "/metrics" }).end();
    const { headers } = await call(await hub.task("shop:*"), "GET /orders/7");
    expect(headers.location).toBe(meant.replace("API", api.url).replace("HUB", hub.url));
    expect(headers["x-accel-redirect"]).toBeUndefined();
  });

  test("a query in the resource's URL goes with each call, after its path", async () => {
    const task = await hub.task("shop:*");
    api.answer = (_, response) => response.writeHead(200, { link: "</v1/orders/8?api-version=2>" }).end();
    const { headers } = await call(task, "GET /versioned/orders/7?a=100%");
    await call(task, "POST /versioned/refunds?api-version=2", { order: "7" });
    expect(api.requests.map(({ url }) => url)).toEqual([
      "/v1/orders/7?api-version=2&a=100%25",
      "/v1/refunds?api-version=2",
    ]);
    expect(headers.link).toBe(`<${hub.url}/resources/versioned/orders/8?api-version=2>`);
  });

  test.each([
    ["HEAD", 200, { "content-length": "1234" }, "1234"],
    ["HEAD", 200, { "content-length": "1234", "content-encoding": "gzip" }],
    ["GET", 304, { "content-encoding": "br" }],
    ["GET", 204, { "content-encoding": "zstd" }],
  ])("an answer with no body arrives whole: %s %i %j", async (method, status, headers, length?) => {
    const task = await hub.task("shop:*");
    api.answer = (_, response) => response.writeHead(status, headers).end();
    const reply = await call(task, `${method} /files/${"a".repeat(500)}`);
    expect([reply.status, reply.headers["content-length"]]).toEqual([status, length]);
    expect(await outcomes(task)).toEqual(["started", "ended succeeded"]);
  });

  test("an API's 401 is not passed off as the caller's", async () => {
    const task = await hub.task("shop:*");
    api.answer = (_, response) => response.writeHead(401).end();
    expect(await call(task, "GET /orders/7")).toMatchObject({ status: 502, rule: "resource_credentials" });
    expect(await outcomes(task)).toEqual(["started", "ended not_sent"]);
  });

  test("a call that got no answer is not repeated, and one that never left says so", async () => {
    const task = await hub.task("shop:*");
    api.answer = (_, response) => response.destroy();
    expect(await call(task, "POST /refunds", { order: "7" })).toMatchObject({ status: 502, rule: "outcome_unknown" });
    expect(await call(task, "GET /down/orders/7")).toMatchObject({ status: 502, rule: "resource_unavailable" });
    expect(api.requests).toHaveLength(1);
    expect(await outcomes(task)).toEqual(["started", "ended unknown", "started", "ended not_sent"]);
  });

  test.each([
    [500, "failed"],
    [502, "unknown"],
    [504, "unknown"],
    [524, "unknown"],
  ])("a call that is answered with %i is on record as %s", async (status, outcome) => {
    const task = await hub.task("shop:*");
    api.answer = (_, response) => response.writeHead(status).end();
    expect((await call(task, "POST /refunds", { order: "7" })).status).toBe(status);
    expect(await outcomes(task)).toEqual(["started", `ended ${outcome}`]);
  });

  test("an answer streams, and a revocation cuts it off at both ends", async () => {
    const task = await hub.task("shop:*");
    let hungUp;
    api.answer = (_, response) => {
      hungUp = once(response, "close");
      response.write("data: 1\n\n");
    };
    const [response] = await once(open(task, "GET /orders/7"), "response");
    expect(String((await once(response, "data"))[0])).toBe("data: 1\n\n");
    const broken = once(response, "error");
    await hub.apiAs("user", "POST", `delegations/${task.id}/revoke`, {});
    await Promise.all([broken, hungUp]);
    expect(await outcomes(task)).toEqual(["started", "ended succeeded", "interrupted succeeded"]);
  });

  test.each(["revoked", "hung up"])(
    "a call that waits for its answer is stopped when its caller has %s",
    async (how) => {
      const task = await hub.task("shop:*");
      let hungUp;
      api.answer = (_, response) => {
        hungUp = once(response, "close");
      };
      const request = open(task, "GET /orders/7").on("error", () => {});
      await expect.poll(() => api.requests).toHaveLength(1);
      if (how === "hung up") request.destroy();
      else await hub.apiAs("user", "POST", `delegations/${task.id}/revoke`, {});
      await hungUp;
      await expect.poll(() => outcomes(task)).toEqual(["started", "ended unknown"]);
    },
  );

  test("an approval covers one call with those arguments, once", async () => {
    const task = await hub.task("shop:*");
    const refund = (amount) => call(task, "POST /refunds", { order: "gated", amount });
    expect(await refund(900)).toMatchObject({ status: 403, rule: "approval_pending", headers: { "retry-after": "5" } });
    expect(await call(task, "POST /refunds", { amount: 900, order: "gated" })).toMatchObject({
      rule: "approval_pending",
    });
    const pending = await pendingOf(task);
    expect(pending).toMatchObject([
      { kind: "call", target: "shop", request: { operation: "refund", input: { order: "gated", amount: 900 } } },
    ]);
    await hub.decide(pending[0].id, "lead");
    expect(api.requests).toEqual([]);
    expect((await refund(901)).rule).toBe("approval_pending");
    const replies = await Promise.all([1, 2, 3, 4, 5].map(() => refund(900)));
    expect(replies.map(({ status }) => status).sort()).toEqual([200, 403, 403, 403, 403]);
    expect(api.requests.map(({ body }) => body)).toEqual(['{"order":"gated","amount":900}']);
    expect((await hub.calls(task.room))[0].data.approval).toBe(pending[0].id);
  });

  test("a call that never left keeps its approval", async () => {
    const task = await hub.task("shop:*");
    const refund = () => call(task, "POST /down/refunds", { order: "gated" });
    await refund();
    await hub.decide((await pendingOf(task))[0].id, "lead");
    for (const _ of [1, 2]) expect((await refund()).rule).toBe("resource_unavailable");
  });

  test("calls that are held together get one outcome, and ask for no second approval", async () => {
    await hub.restart({ calls: { hold: "60s" } });
    for (const [decision, rules] of [
      ["approve", ["approval_used", "approval_used", undefined]],
      ["deny", ["approval_denied", "approval_denied", "approval_denied"]],
    ]) {
      const task = await hub.task("shop:*");
      const waiting = async () =>
        Number(/decisions_total\{action="call",outcome="wait"[^}]*\} (\d+)/.exec(await metrics())?.[1] ?? 0);
      const before = await waiting();
      const replies = Promise.all([1, 2, 3].map(() => call(task, "POST /refunds", { order: "gated" })));
      await expect.poll(waiting).toBe(before + 3);
      await hub.decide((await pendingOf(task))[0].id, "lead", decision);
      expect((await replies).map(({ rule }) => rule).sort()).toEqual(rules);
      expect(await pendingOf(task)).toEqual([]);
    }
    expect(api.requests).toHaveLength(1);
  });

  test("a call that was held while its operation changed does not run as it was", async () => {
    await hub.restart({ calls: { hold: "60s" } });
    const resource = { id: "edited", protocol: "http", url: api.url, scope: ["shop:*"], operations };
    expect((await hub.apiAs("lead", "POST", "resources", resource)).status).toBe(201);
    const task = await hub.task("shop:*");
    const reply = call(task, "POST /edited/refunds", { order: "gated" });
    await expect.poll(() => pendingOf(task)).toHaveLength(1);
    const change = { operations: { order: operations.order } };
    expect((await hub.apiAs("lead", "PATCH", "resources/edited", change)).status).toBe(200);
    await hub.decide((await pendingOf(task))[0].id, "lead");
    expect(await reply).toMatchObject({ status: 409, rule: "definition_changed" });
    expect(api.requests).toEqual([]);
  });

  const metrics = async () =>
    (await fetch(`${hub.url}/metrics`, { headers: { authorization: `Bearer ${await hub.login("lead")}` } })).text();
});
