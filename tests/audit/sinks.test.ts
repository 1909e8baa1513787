import { createHmac, randomBytes } from "node:crypto";
import { expect, test, vi } from "vitest";
import { recordOf } from "../../src/hub/domain/audit/records.ts";
import { backUp, restore } from "../../src/hub/maintenance/backup/index.ts";
import { checkConfig, configOf, describeFault } from "../../src/hub/platform/config/schema.ts";
import { KEY, newFile, run } from "../data/parts.ts";
import { cluster } from "../nodes/cluster.ts";
import { legate, signedIn } from "../support/cli.ts";
import { newDatabase, onEachDatabase } from "../support/databases.ts";
import { CAST, testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { mockApi } from "../tools/support.ts";
import { download, jwksOf, saved } from "./journal.ts";

const key = randomBytes(32);
const secret = `whsec_${key.toString("base64")}`;
const eventually = (check) => vi.waitFor(check, { timeout: 30_000, interval: 40 });

/** It takes a batch unless `refuse` gives a status for it. */
async function receiver(id = "siem", more = {}) {
  const api = await mockApi();
  const self = {
    api,
    sink: { id, type: "http", url: `${api.url}/in?token=hidden`, secret, checkpoints: "0s", ...more },
    refuse: (_body, _response) => undefined,
    bodies: [],
    entries: () => self.bodies.flatMap((body) => JSON.parse(body).entries),
    ids: () => [...new Set(self.entries().map(({ id }) => id))],
    async has(hub) {
      const all = (await hub.entries()).map(({ id }) => id);
      await eventually(() => expect(self.ids().slice(0, all.length)).toEqual(all));
    },
  };
  api.answer = ({ body }, response) => {
    const status = self.refuse(body, response);
    if (!status) self.bodies.push(body);
    response.writeHead(status ?? 204).end();
  };
  return self;
}

const hubWith = (sinks, more = {}) => testHub({ audit: { sinks }, ...more });
const statuses = async (hub) => (await hub.api(await hub.login("lead"), "GET", "audit/sinks")).body.items;
async function write(hub, ...texts) {
  const user = await hub.login("user");
  const room = (await hub.api(user, "POST", "rooms", { title: "Private title" })).body.id;
  for (const text of texts) await hub.api(user, "POST", `rooms/${room}/notes`, { kind: "context", text });
  return room;
}

onEachDatabase("a sink", (engine) => {
  test.concurrent("that was dead gets everything in order after a restart, and held up no other", async ({
    expect,
  }) => {
    const [dead, live, hung] = [
      await receiver("dead", { content: true }),
      await receiver("live"),
      await receiver("hung"),
    ];
    dead.refuse = () => 401;
    hung.api.answer = () => {};
    const hub = await hubWith([hung.sink, dead.sink, live.sink], { engine });
    await write(hub, "kept words");
    const room = await write(hub, "erased words");
    await hub.api(await hub.login("lead"), "POST", "audit/erasures", { room });
    await live.has(hub);
    await eventually(async () => {
      const { length } = await hub.entries();
      expect(await statuses(hub)).toMatchObject([
        { id: "hung", delivered: 0 },
        { failing: true, lag: { entries: length }, lastError: { message: expect.stringMatching(/401/) } },
        { failing: false, lag: { entries: 0 }, delivered: length, origin: live.api.url },
      ]);
      const metrics = await (await fetch(`${hub.url}/metrics`)).text();
      expect(metrics).toContain(`legate_sink_lag_entries{sink="dead"} ${length}\n`);
      expect(metrics).toContain('legate_sink_failing{sink="dead"} 1\n');
    });

    await hub.restart();
    dead.refuse = () => undefined;
    await write(hub, "later");
    await Promise.all([dead.has(hub), live.has(hub)]);
    expect(live.entries().map(({ id }) => id)).toEqual(live.ids());
    expect(dead.bodies.join()).toContain("kept words");
    expect(dead.bodies.join()).not.toContain("erased words");
    expect(live.bodies.join()).not.toMatch(/words|Private/);
    for (const { headers, body } of live.api.requests) {
      const signed = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`;
      expect(headers["webhook-signature"]).toBe(`v1,${createHmac("sha256", key).update(signed).digest("base64")}`);
    }
  });

  if (engine === "postgres")
    test("is served by one node at a time, and by another once that leaves", async () => {
      const siem = await receiver();
      const nodes = await cluster({ agents: CAST.agents, audit: { sinks: [siem.sink] } });
      const first = await nodes.node();
      await siem.has(first);
      const second = await nodes.node();
      await Promise.all([write(first, "a", "b"), write(second, "c", "d")]);
      await siem.has(second);
      await eventually(async () => expect(await statuses(second)).toMatchObject([{ lag: { entries: 0 } }]));
      await first.close();
      await write(second, "e");
      await siem.has(second);
      expect(siem.entries().map(({ id }) => id)).toEqual(siem.ids());
    });
});

test.concurrent("without content, a refusal's reason is left out, since it quotes the request", async ({ expect }) => {
  const siem = await receiver();
  const hub = await hubWith([siem.sink]);
  await hub.delegate(await hub.login("user"), "PRIVATE-name", { intent: "PRIVATE intent" });
  await write(hub, "PRIVATE note");
  expect(JSON.stringify((await hub.entries()).map(({ data }) => data))).toContain("PRIVATE");
  await siem.has(hub);
  expect(siem.bodies.join()).not.toMatch(/private/i);
  expect(siem.entries().find(({ type }) => type === "delegation.refused").data.rule).toBe("unknown_delegate");
});

test("no free text reaches a sink without content", async () => {
  const [siem, folder, api] = [await receiver(), policyFolder(), await mockApi()];
  // A number, so that a policy's error can quote it too: adding to it overflows.
  const MARK = "9223372036854775807";
  const say = (what) => `${MARK} ${what}`;
  api.answer = (_, response) => response.writeHead(500).end(say("tool error"));
  const operations = { write: { route: "POST /notes" } };
  const resources = [{ id: "notes", protocol: "http", url: api.url, scope: ["notes:*"], operations }];
  const hub = governed(await hubWith([siem.sink], { policies: folder, resources }), folder);
  const [user, lead] = [await hub.login("user"), await hub.login("lead")];
  const ok = async (token, path, body) => {
    const reply = await hub.api(token, "POST", path, body);
    expect(reply.status, JSON.stringify(reply.body)).toBeLessThan(300);
    return reply.body;
  };

  const { id: room } = await ok(user, "rooms", { title: say("title") });
  await ok(user, `rooms/${room}/messages`, { text: say("message") });
  await ok(user, `rooms/${room}/notes`, { kind: "context", text: say("note") });
  await hub.delegate(user, `${MARK}-agent`, { intent: say("refused intent") });
  await hub.reload(onAgent("intern", "", `when { context.a${MARK} }`));

  // The policy fails only once the request waits, and its error quotes a value.
  const gate = onAgent("intern", '@id("gate") @approval("security")');
  await hub.use(gate);
  await hub.delegate(user, "intern", { intent: say("gated intent") });
  const approval = await hub.pending("gated intent");
  await hub.use(gate + onAgent("intern", '@id("fails")', `when { context.depth + ${MARK} > 0 }`));
  await hub.decide(approval.id, "lead", "approve", say("comment"));
  await hub.delegate(user, "intern", { intent: say("failing intent") });

  const { held, delegation_id: id } = await hub.walk(["user", "orchestrator"], { intent: say("intent") });
  await ok(held, `delegations/${id}/reports`, { event: "started", task: "t" });
  await ok(held, `delegations/${id}/reports`, { event: "progress", task: "t", text: say("progress") });
  for (const path of ["notes", MARK]) {
    const headers = { authorization: `Bearer ${held}`, "content-type": "application/json" };
    const body = JSON.stringify({ [MARK]: say("argument") });
    await (await fetch(`${hub.url}/resources/notes/${path}`, { method: "POST", headers, body })).text();
  }
  await ok(held, `delegations/${id}/reports`, { event: "ended", task: "t", state: "failed", text: say("error") });
  const { delegation_id: revoked } = await hub.walk(["user", "orchestrator"]);
  await ok(user, `delegations/${revoked}/revoke`, { reason: say("revocation") });
  await ok(lead, "stop", { reason: say("stop") });

  await siem.has(hub);
  const entries = await hub.entries();
  const marked = (part) =>
    entries.filter((entry) => JSON.stringify(entry[part]).includes(MARK)).map(({ type }) => type);
  expect(entries.find(({ type }) => type === "delegation.ended").data.cause).toContain(MARK);
  expect(marked("content")).toEqual(
    expect.arrayContaining([
      ...["message.posted", "note.posted", "delegation.refused", "hub.stopped"],
      ...["approval.decided", "call.started", "task.progress", "task.ended"],
    ]),
  );
  expect(marked("data")).toEqual(expect.arrayContaining(["policies.refused", "approval.settled"]));
  expect(siem.bodies.join()).not.toContain(MARK);
});

test.each([
  ["delegation.ended", { status: "denied" }, { cause: "the policy a failed: PRIVATE" }],
  ["approval.settled", { status: "denied" }, { reason: "the policy a failed: PRIVATE" }],
  ["push.failed", { abandoned: true }, { cause: "PRIVATE.example is unknown" }],
  ["notification.failed", { destination: "mail" }, { cause: "550 PRIVATE@example.com" }],
  ["account.disconnected", { user: "kim" }, { cause: "the provider said PRIVATE" }],
  ["user.unconfirmed", { provider: "corp" }, { problem: "the provider said PRIVATE" }],
  ["principal.added", { settings: { scope: [] } }, { settings: { scope: [], card: { name: "PRIVATE" } } }],
  ["policies.refused", {}, { faults: ["PRIVATE"] }],
  ["resource.refused", { accesses: [{ count: 1 }] }, { accesses: [{ count: 1, reason: "no PRIVATE" }] }],
])("a %s with a quote in its data reaches a sink without it", (type, facts, quoting) => {
  const row = { seq: 1, at: 0, type, chain: null, content: null, data: JSON.stringify({ ...facts, ...quoting }) };
  expect(JSON.parse(recordOf(row, "leaf", "data", false).json).data).toEqual(facts);
});

test.concurrent("after 413 batches shrink, and only an entry that cannot fit is shortened", async ({ expect }) => {
  const siem = await receiver("siem", { content: true });
  siem.refuse = (body) => (body.length > 3_000 ? 413 : undefined);
  const hub = await hubWith([siem.sink]);
  await write(hub, "one ".repeat(375), "long ".repeat(1_000), "two ".repeat(375));
  await siem.has(hub);
  const notes = siem.entries().filter(({ type }) => type === "note.posted");
  expect(notes.map(({ content, shortened }) => content?.text.length ?? shortened)).toEqual([1_500, true, 1_500]);
  await eventually(async () => expect(await statuses(hub)).toMatchObject([{ shortened: 1, failing: false }]));
});

test.concurrent("a sink that answers 400 to everything gets whole entries once it is mended", async ({ expect }) => {
  const siem = await receiver("siem", { content: true });
  siem.refuse = (body) => (body.includes('"legate.entries"') ? 400 : undefined);
  const hub = await hubWith([siem.sink]);
  await write(hub, "whole");
  await eventually(async () => expect(await statuses(hub)).toMatchObject([{ failing: true, delivered: 0 }]));
  await hub.close();
  siem.refuse = () => undefined;
  await hub.restart();
  await siem.has(hub);
  expect(siem.bodies.join()).toContain("whole");
  expect(siem.bodies.join()).not.toContain("shortened");
});

test.concurrent("Retry-After is followed, and the command says that the sink is failing", async ({ expect }) => {
  const [busy, other] = [await receiver("busy"), await receiver("other")];
  busy.refuse = (_, response) => response.setHeader("retry-after", "600") && 429;
  const hub = await hubWith([busy.sink, other.sink]);
  for (const text of ["a", "b", "c"]) await write(hub, text).then(() => other.has(hub));
  const { code, stdout } = await legate(["audit", "sinks"], { env: signedIn(hub.as("lead")) });
  expect(stdout).toMatch(/busy +http +failing +0 +\d+ entries.*answered 429\nother +http +ok/);
  expect([code, busy.api.requests.length]).toEqual([1, 1]);
});

test.concurrent("OTLP: a partial success is counted and not sent again, and a web page is no success", async ({
  expect,
}) => {
  const [partial, page] = [await mockApi(), await mockApi()];
  // ExportLogsServiceResponse { partial_success: { rejected_log_records: 2 } }
  const rejecting = Buffer.from([0x0a, 0x02, 0x08, 0x02]);
  partial.answer = ({ body }, response) =>
    response.setHeader("content-type", "application/x-protobuf").end(body.includes('{"id":1,') ? rejecting : undefined);
  page.answer = (_, response) => response.setHeader("content-type", "text/html").end("<p>Sign in");
  const hub = await hubWith([
    { id: "partial", type: "otlp", url: `${partial.url}/otlp/`, headers: { "x-key": "k" } },
    { id: "page", type: "otlp", url: `${page.url}/v1/logs` },
  ]);
  await eventually(async () =>
    expect(await statuses(hub)).toMatchObject([
      {
        rejected: 2,
        lag: { entries: 0 },
        lastError: { message: expect.stringMatching("rejected 2 of the entries 1 to") },
      },
      { failing: true, delivered: 0, lastError: { message: expect.stringMatching("not in OTLP") } },
    ]),
  );
  expect(partial.requests.filter(({ body }) => body.includes('{"id":1,'))).toHaveLength(1);
  expect([partial.requests[0], page.requests[0]]).toMatchObject([
    { url: "/otlp/v1/logs", headers: { "x-key": "k" } },
    { url: "/v1/logs" },
  ]);
});

test.concurrent("a new sink starts where it is told to, once", async ({ expect }) => {
  const [now, third] = [await receiver("now", { start: "now" }), await receiver("third", { start: 3 })];
  const hub = await hubWith([]);
  const { length } = await hub.entries();
  await hub.restart({ audit: { sinks: [now.sink, third.sink] } });
  await hub.restart({ audit: { sinks: [] } });
  await write(hub);
  await hub.restart({ audit: { sinks: [now.sink, third.sink] } });
  await eventually(() => expect([now.ids()[0], third.ids()[0]]).toEqual([length + 1, 3]));
});

test.concurrent("a sink learns of a restore, and its checkpoint exposes the journal that was written anew", async ({
  expect,
}) => {
  const siem = await receiver();
  const hub = await hubWith([siem.sink], { encryptionKey: KEY });
  const configFor = (database) => configOf({ url: hub.url, database, encryptionKey: KEY });
  const [file, database] = [newFile(), await newDatabase()];
  await siem.has(hub);
  await backUp(configFor(hub.database), file);
  await write(hub, "evidence");
  const { length } = await hub.entries();
  const kept = await eventually(() => saved(siem.bodies.find((body) => JSON.parse(body).size >= length).toString()));
  const { keys } = await jwksOf(hub);
  // A restore brings a new signing key.
  const jwks = async () =>
    saved({ keys: [...new Map([...keys, ...(await jwksOf(hub)).keys].map((one) => [one.kid, one])).values()] });
  const verify = async () =>
    legate([
      "audit",
      "verify",
      saved((await download(hub, "lead", "audit/export")).text),
      "--jwks",
      await jwks(),
      "--checkpoint",
      kept,
    ]);
  expect(await verify()).toMatchObject({ code: 0, stdout: expect.stringContaining("extends the kept checkpoint") });

  await hub.close();
  await restore(configFor(database), file, true);
  await hub.restart({ database });
  await write(hub, "another", "history");
  expect(await verify()).toMatchObject({ code: 1, stderr: expect.stringContaining("forks from the kept checkpoint") });
  const lines = (await download(hub, "lead", "audit/export")).text.trim().split("\n").slice(1, -1);
  await eventually(() =>
    expect(siem.entries().map(({ hash }) => hash)).toEqual(
      expect.arrayContaining(lines.map((line) => JSON.parse(line).hash)),
    ),
  );
  expect(siem.entries().map(({ type }) => type)).toContain("hub.restored");
  expect(await run(database, "select id from audit_sinks")).toEqual([{ id: "siem" }]);
});

const http = { id: "a", type: "http", url: "https://siem.example", secret };
test.each([
  [{ sinks: [{ ...http, secret: undefined }] }, "secret: is required"],
  [{ sinks: [{ ...http, secret: "short" }] }, "secret: must be 24 to 64 bytes"],
  [{ sinks: [{ ...http, type: "otlp" }] }, "secret: is for the type http"],
  [{ sinks: [{ ...http, url: "http://siem.example" }] }, "url: is plain HTTP beyond loopback"],
  [{ sinks: [{ ...http, headers: { "Webhook-Id": "x" } }] }, "must not hold Webhook-Id"],
  [{ sinks: [{ ...http, start: "later" }] }, "start: must be beginning, now or"],
  [{ sinks: [http, http] }, "a is the id of another sink"],
  [{ readers: ["Audit"] }, 'differs from "audit" only by case'],
])("the config %# is refused", (audit, fault) => {
  const { faults } = checkConfig({ url: "https://hub.example", users: [{ id: "u", groups: ["audit"] }], audit });
  expect(faults.map(describeFault).join()).toContain(fault);
});
