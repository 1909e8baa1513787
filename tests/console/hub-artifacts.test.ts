import { validateHeaderValue } from "node:http";
import fc from "fast-check";
import { expect, test } from "vitest";
import { abridgeArtifacts } from "../../src/a2a/abridge.ts";
import { MAX_FILLED_BYTES } from "../../src/hub/domain/tasks/contents.ts";
import { dispositionOf } from "../../src/hub/endpoints/api/attachment.ts";
import { fileNameOf } from "../../src/hub/endpoints/api/file-name.ts";
import { run } from "../data/parts.ts";
import { serve } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { CAST, testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";

const agent = await mockAgent();
const hub = await testHub({ agents: [...CAST.agents, { id: "mock", url: agent.url, scope: ["notes:*"] }] });
const [user, other, lead] = await Promise.all(["user", "other", "lead"].map(hub.login));

/** The room's `task.ended` entry, with a way to download from it. */
async function endingIn(room) {
  const find = async () => (await hub.entries(room)).find(({ type }) => type === "task.ended");
  await expect.poll(find).toBeDefined();
  const entry = await find();
  const url = `${hub.url}/api/v1/rooms/${room}/entries/${entry.id}/artifacts`;
  async function get(path, token = user) {
    const response = await fetch(`${url}/${path}`, { headers: { authorization: `Bearer ${token}` } });
    const { status, headers } = response;
    const bytes = Buffer.from(await response.arrayBuffer());
    const name = /filename="(.*)"/.exec(headers.get("content-disposition"))?.[1];
    return {
      status,
      headers,
      bytes,
      name,
      text: String(bytes),
      rule: response.ok ? undefined : JSON.parse(bytes).rule,
    };
  }
  return { ...entry, url, get };
}

async function reported(artifacts, task = "task") {
  const { delegation_id } = (await hub.delegate(user, "intern")).body;
  const intern = await hub.login("intern");
  const report = (body) => hub.api(intern, "POST", `delegations/${delegation_id}/reports`, { task, ...body });
  await report({ event: "started" });
  return endingIn((await report({ event: "ended", state: "completed", artifacts })).body.room);
}

async function relayed(chunks) {
  agent.next = agent.job((task) => {
    for (const chunk of chunks) task.chunk(chunk);
    task.status("completed");
  });
  return endingIn((await hub.api(user, "POST", "tasks", { agent: "mock", text: "Write" })).body.room);
}

const PAGE = { text: "<script>document.title = 'ran'</script>", filename: "page.html", mediaType: "text/html" };
const LARGE = ["a".repeat(400_000), "b".repeat(400_000)];

test("each kind of part is an attachment, whatever type it claims", async () => {
  const parts = [PAGE, { data: { a: [1] } }, { raw: "AP-A" }, { text: "é" }];
  const { get } = await reported(parts.map((part) => ({ name: "out", parts: [part] })));
  const page = await get("0");
  expect(page.text).toBe(PAGE.text);
  expect(Object.fromEntries(page.headers)).toMatchObject({
    "content-type": "application/octet-stream",
    "content-disposition": `attachment; filename="page.html"; filename*=UTF-8''page.html`,
    "content-security-policy": expect.stringContaining("sandbox"),
    "x-content-type-options": "nosniff",
  });
  expect(await get("1")).toMatchObject({ name: "out.json", text: '{"a":[1]}' });
  expect(await get("2")).toMatchObject({ name: "out.bin", bytes: Buffer.from([0, 255, 128]) });
  expect(await get("3")).toMatchObject({ name: "out.txt", text: "é" });
});

test("a whole artifact is its text, its one part, or else JSON", async () => {
  const mixed = { name: "mixed.md", parts: [{ text: "a" }, { data: 1 }] };
  const { get } = await reported([
    { name: "a.md", parts: [{ text: "a" }, { text: "b" }] },
    { parts: [{ data: null }] },
    mixed,
  ]);
  expect(await get("0")).toMatchObject({ name: "a.md", text: "ab" });
  expect(await get("1")).toMatchObject({ name: "artifact.json", text: "null" });
  expect(await get("2")).toMatchObject({ name: "mixed.md.json", text: JSON.stringify(mixed) });
});

test("a url part is refused, and never fetched", async () => {
  const requests = [];
  const url = await serve((request, response) => response.end(String(requests.push(request.url))));
  const { get } = await reported([{ parts: [{ url }] }]);
  expect(await get("0")).toMatchObject({ status: 422, rule: "url_part" });
  expect(requests).toEqual([]);
});

test("a reported artifact of any shape is JSON", async () => {
  const noParts = [null, { text: 1 }, { raw: "!" }, {}].map((part) => ({ parts: [part] }));
  const odd = [null, "text", [1], { name: {}, parts: "none" }, ...noParts];
  const { get } = await reported(odd);
  for (const [index, artifact] of odd.entries()) expect(JSON.parse((await get(index)).text)).toEqual(artifact);
  expect((await get(odd.length)).status).toBe(404);
  for (const path of ["-1", "length", "0.5"]) expect((await get(path)).status).toBe(400);
});

test("only those who may read the entry download from it", async () => {
  const { id, room, get } = await reported([{ parts: [{ text: "private" }] }]);
  expect([(await get("0", lead)).status, (await get("0", other)).status]).toEqual([200, 404]);
  const own = (await hub.api(other, "POST", "rooms", {})).body.id;
  const later = await reported([{ parts: [{ text: "private" }] }]);
  expect((await hub.api(other, "GET", `rooms/${own}/entries/${later.id}/artifacts/0`)).status).toBe(404);
  await hub.api(user, "POST", `rooms/${room}/participants`, { id: "other", history: false });
  expect((await get("0", other)).status).toBe(404);
  expect((await hub.api(user, "GET", `rooms/${room}/entries/${id - 1}/artifacts/0`)).status).toBe(404);
});

test("an artifact too large for its entry comes from the task, without any token in it", async () => {
  const { content, get } = await relayed([...LARGE, ` ${other}`]);
  expect(content.artifacts).toMatchObject([{ artifactId: "out", parts: [], partCount: 3 }]);
  expect((await get("0")).text).toBe(`${LARGE.join("")} [token]`);
  expect((await get("1")).status).toBe(404);
});

test("each part is a download of its own, whether the entry or only the task has it", async () => {
  const image = { raw: Buffer.alloc(2_000_000, 7).toString("base64"), mediaType: "image/png" };
  const log = { text: `${'"\u0001\\'.repeat(300_000)} ${other}`, filename: "run.log" };
  const { content, get } = await relayed([image, { data: { ok: true } }, log]);
  const [{ preview }] = content.artifacts;
  expect(preview).toMatchObject([{ mediaType: "image/png", omitted: true }, { data: { ok: true } }, { omitted: true }]);
  expect([preview[2].text.length > 1_000, log.text.startsWith(preview[2].text)]).toEqual([true, true]);
  const [first, second, third] = [await get("0?part=0"), await get("0?part=1"), await get("0?part=2")];
  expect([first.name, first.bytes.length, second.text]).toEqual(["artifact.png", 2_000_000, '{"ok":true}']);
  expect([third.name, third.text === log.text.replace(other, "[token]")]).toEqual(["run.log", true]);
  expect((await get("0?part=3")).status).toBe(404);
});

test("an artifact that is too large to download at once is still to be had a part at a time", async () => {
  const { data, get } = await relayed([LARGE[0], "b".repeat(500_000)]);
  // The first part is on record as larger than it is, which saves sending 72 MiB.
  const larger = `replace(events, '"bytes":400002', '"bytes":${MAX_FILLED_BYTES}')`;
  await run(hub.database, `update task_events set events = ${larger} where task_id = '${data.task}'`);
  const refused = await get("0");
  expect([refused.status, refused.rule]).toEqual([422, "content_too_large"]);
  expect(refused.text).toContain("this is too large to download at once; ask for one part");
  expect((await get("0?part=1")).bytes).toHaveLength(500_000);
});

test("an entry that holds no message has none to download", async () => {
  const { id, room } = await reported([{ parts: [{ text: "Only an artifact" }] }]);
  expect((await hub.api(user, "GET", `rooms/${room}/entries/${id}/message`)).body).toMatchObject({
    status: 404,
    rule: "not_found",
    detail: "there is no such message, or you may not see it",
  });
});

test("artifacts that the entry only counts come from the task", async () => {
  const artifacts = Array.from({ length: 1_002 }, (_, nth) => ({
    artifactId: `${nth}`,
    parts: [{ text: `${nth}`.padEnd(600) }],
  }));
  agent.next = agent.job(undefined, {
    any: (call) =>
      call.answer({ task: { id: "t", contextId: "c", status: { state: "TASK_STATE_COMPLETED" }, artifacts } }),
  });
  const { content, get } = await endingIn(
    (await hub.api(user, "POST", "tasks", { agent: "mock", text: "Write" })).body.room,
  );
  expect([content.artifacts.length, content.artifactCount]).toEqual([1_000, 1_002]);
  expect([(await get("1001")).text.trim(), (await get("1002")).status]).toEqual(["1001", 404]);
});

test("a request, progress and a question are whole in their entries, or else in a download", async () => {
  const [long, huge] = [30_000, 600_000].map((length) => `${"q".repeat(length)} end`);
  const job = agent.job((task) => task.status("working", long));
  const response = await fetch(`${hub.url}/agents/mock/`, {
    method: "POST",
    headers: { authorization: `Bearer ${user}`, "content-type": "application/json", "a2a-version": "1.0" },
    body: JSON.stringify({
      ...{ jsonrpc: "2.0", id: 1, method: "SendMessage" },
      params: { message: job.message({ parts: [{ text: huge }] }), configuration: { returnImmediately: true } },
    }),
  });
  const room = (await response.json()).result.task.metadata["legate/room"];
  const all = async (wanted) => (await hub.entries(room)).filter(({ type }) => type === wanted);
  await expect.poll(() => all("task.progress")).toHaveLength(1);
  job.task.snapshot.status = {
    state: "TASK_STATE_WORKING",
    message: { messageId: "m", role: "ROLE_AGENT", parts: [{ data: { done: 1 } }] },
  };
  const { id: taskId, contextId, status } = job.task.snapshot;
  job.task.emit({ statusUpdate: { taskId, contextId, status } });
  await expect.poll(() => all("task.progress")).toHaveLength(2);
  job.task.status("input-required", huge);
  await expect.poll(() => all("question.asked")).toHaveLength(1);

  expect((await all("task.progress")).map(({ content }) => content)).toEqual([
    { text: long },
    { parts: [{ data: { done: 1 } }] },
  ]);
  const [[opened], [started], [asked]] = await Promise.all(
    ["delegation.opened", "task.started", "question.asked"].map(all),
  );
  for (const cut of [opened.content.intent, asked.content.text])
    expect(cut).toMatch(/q… \[cut here: the text goes on\]$/);
  for (const { id } of [started, asked]) {
    const get = (token) =>
      fetch(`${hub.url}/api/v1/rooms/${room}/entries/${id}/message`, { headers: { authorization: `Bearer ${token}` } });
    expect([(await (await get(user)).text()) === huge, (await get(other)).status]).toEqual([true, 404]);
  }
});

test("abridged artifacts fit their limit, and whatever they lack is marked", () => {
  const text = fc
    .tuple(fc.constantFrom("a", "é", "\0", "😀"), fc.nat(3_000))
    .map(([unit, count]) => unit.repeat(count));
  const part = fc.oneof(fc.record({ text }), fc.record({ data: text }), fc.record({ url: text, filename: text }));
  const artifact = fc.record({ artifactId: fc.string(), parts: fc.array(part, { minLength: 1, maxLength: 5 }) });
  fc.assert(
    fc.property(fc.array(artifact), fc.integer({ min: 100, max: 30_000 }), (given, bytes) => {
      const { artifacts, artifactCount = artifacts.length } = abridgeArtifacts(given, bytes);
      expect([Buffer.byteLength(JSON.stringify(artifacts)) <= bytes + 1, artifactCount]).toEqual([true, given.length]);
      for (const [nth, { parts, preview, partCount }] of artifacts.entries()) {
        const whole = given[nth].parts;
        expect(preview ? partCount : parts).toEqual(preview ? whole.length : whole);
        for (const [place, { omitted, ...kept }] of (preview ?? []).entries())
          if (!omitted) expect(kept).toEqual(whole[place]);
          else if (kept.text) expect(kept.text.isWellFormed() && whole[place].text.startsWith(kept.text)).toBe(true);
      }
    }),
  );
});

test.each([
  [{ name: "chart", mediaType: "image/jpeg" }, "chart.jpg"],
  [{ name: "Report v1.2", mediaType: "text/Markdown; charset=utf-8" }, "Report v1.2.md"],
  [{ name: "Report v1.2" }, "Report v1.2.txt"],
  [{ name: "example.com", mediaType: "text/csv" }, "example.com.csv"],
  [{ name: "photo.jpeg", mediaType: "image/jpeg" }, "photo.jpeg"],
  [{ name: "main.py", mediaType: "text/plain" }, "main.py"],
  [{ name: "x", filename: "song", mediaType: "audio/mpeg" }, "song.mp3"],
  [{ name: "x", filename: "a.tar.gz", mediaType: "application/pdf" }, "a.tar.gz"],
  [{ name: "x", mediaType: "application/vnd.unknown+json" }, "x.json"],
  [{ name: "x", mediaType: "constructor" }, "x.txt"],
])("%j is named %s", (given, name) => expect(fileNameOf(given, "txt")).toBe(name));

test("a report that names another's task gets none of it", async () => {
  const { data } = await relayed(LARGE);
  const { get } = await reported([{ artifactId: "out", parts: [] }], data.task);
  expect(await get("0")).toMatchObject({ status: 404, rule: "not_reported" });
});

test("what is erased stays erased, be it the entry or only the task behind it", async () => {
  const [small, large] = [await reported([{ parts: [{ text: "private" }] }]), await relayed(LARGE)];
  const started = (await hub.entries(large.room)).find(({ type }) => type === "task.started");
  expect((await hub.api(lead, "POST", "audit/erasures", { entries: [small.id, started.id] })).status).toBe(200);
  for (const { get } of [small, large]) expect(await get("0")).toMatchObject({ status: 410, rule: "erased" });
});

test.each([
  ["../../.bashrc", "bashrc.txt", "bashrc.txt"],
  ["C:\\a\\b.md", "b.md", "b.md"],
  ['a"\r\nb;.md', "a___b_.md", "a___b%3B.md"],
  ["a\u202egpj.exe", "a_gpj.exe", "a_gpj.exe"],
  ["é's (1).md", "__s (1).md", "%C3%A9%27s%20%281%29.md"],
  ["..", "artifact.txt", "artifact.txt"],
])("the name %j is saved as %s", (name, plain, encoded) => {
  expect(dispositionOf(name, ".txt")).toBe(`attachment; filename="${plain}"; filename*=UTF-8''${encoded}`);
});

test("any name makes a short, well-formed header", () => {
  const unit = fc.oneof(
    fc.string({ unit: "binary", minLength: 1, maxLength: 1 }),
    fc.constantFrom(..."./\\\"\n'*", "\ud800"),
  );
  fc.assert(
    fc.property(fc.string({ unit, maxLength: 400, size: "max" }), (name) => {
      const header = dispositionOf(name, ".txt");
      validateHeaderValue("content-disposition", header);
      expect(header).toMatch(/^attachment; filename="[^"\\/.][^"\\/]{0,127}"; filename\*=UTF-8''[\w!.~%+-]+$/);
    }),
  );
});

inChromium("a browser that is signed in", () => {
  test("saves an agent's page and does not show it; a page on another port gets nothing", async () => {
    const { url } = await reported([{ parts: [PAGE] }]);
    const page = await (await launchChromium()).newPage();
    const link = (await hub.api(user, "POST", "sign-in-links", {})).body;
    async function follow(href) {
      await page.evaluate((to) => location.assign(to), href);
    }
    await page.goto(`${hub.url}/healthz`);
    const init = { method: "POST", headers: { "content-type": "application/json" } };
    const body = JSON.stringify({ code: link.url.split("#")[1] });
    expect(
      await page.evaluate((all) => fetch("/api/v1/session", all).then(({ status }) => status), { ...init, body }),
    ).toBe(200);
    const [download] = await Promise.all([page.waitForEvent("download"), follow(`${url}/0`)]);
    expect([download.suggestedFilename(), await download.failure(), page.url()]).toEqual([
      "page.html",
      null,
      `${hub.url}/healthz`,
    ]);

    await page.goto(await serve((_, response) => response.end("Another site")));
    const [refusal] = await Promise.all([page.waitForResponse(`${url}/0`), follow(`${url}/0`)]);
    expect(refusal.status()).toBe(403);
  });
});
