import { createGuard } from "legate/guard";
import { expect, test } from "vitest";
import { testHub } from "../support/hub.ts";

const hub = await testHub();

async function holder() {
  const { body } = await hub.delegate(await hub.login("user"), "specialist", { scope: "security-scan:*" });
  const held = await hub.exchange(body.access_token, { client: "specialist", audience: "repos" });
  return { room: body.room, delegation: body.delegation_id, authorization: `Bearer ${held.body.access_token}` };
}

const requests = (count, path = "/pulls") =>
  Array.from({ length: count }, (_, nth) => ({
    method: nth % 3 ? "GET" : "PUT",
    path: `${path}/${nth}`,
    scope: [nth % 5 ? `security-scan:pr-${nth}` : `payroll:${nth}`],
    count: 1 + (nth % 2),
    refused: nth % 5 === 0,
  }));

/** No timer runs between the checks, so they all wait together. */
async function make(...work) {
  const guard = createGuard(hub.as("repos"));
  for (const [{ authorization }, list] of work)
    for (const { method, path, scope, count } of list)
      for (let made = 0; made < count; made++) await guard.check({ authorization, method, path }, scope);
  await guard.close();
}

const reported = async ({ room }) => (await hub.entries(room)).filter(({ type }) => type.startsWith("resource."));
const accessesIn = (entries) =>
  entries.flatMap(({ type, data, content }) =>
    (data.accesses ?? [data]).map(({ method, scope, count }, nth) => ({
      method,
      path: content.paths?.[nth] ?? content.path,
      scope,
      count,
      refused: type === "resource.refused",
    })),
  );
const byPath = (list) => list.toSorted((a, b) => a.path.localeCompare(b.path));

test("a burst is on record in full in a few entries, and a handful beside it has an entry each", async () => {
  const [busy, calm, burst] = [await holder(), await holder(), requests(1_010)];
  await make([busy, burst], [calm, requests(7)]);
  const entries = await reported(busy);
  expect(byPath(accessesIn(entries))).toEqual(byPath(burst));
  expect(entries.length).toBeLessThan(40);
  expect(entries.reduce((sum, { data }) => sum + data.count, 0)).toBe(1_515);
  expect(JSON.stringify(entries.map(({ data }) => data))).not.toContain("/pulls");
  const singles = await reported(calm);
  expect(accessesIn(singles)).toEqual(requests(7));
  expect(Object.keys(singles[1].data)).toEqual(["report", "kind", "at", "method", "scope", "count"]);
  expect(singles[1].content).toEqual({ path: "/pulls/1" });
});

test("a burst of long paths that need escaping fits the hub's limit on a body", async () => {
  const [busy, burst] = [await holder(), requests(300, `/${"\u0001".repeat(1_000)}`)];
  await make([busy, burst]);
  const admin = await hub.login("lead");
  const entries = [];
  for (let cursor = ""; cursor !== null; ) {
    const { body } = await hub.api(admin, "GET", `entries?room=${busy.room}${cursor && `&cursor=${cursor}`}`);
    entries.push(...body.items.filter(({ type }) => type.startsWith("resource.")));
    cursor = body.next;
  }
  expect(byPath(accessesIn(entries))).toEqual(byPath(burst));
});

test("the hub refuses a group that is empty, too long, mixed or has a bad scope", async () => {
  const head = { id: "g", delegation: (await holder()).delegation, kind: "held", at: new Date().toISOString() };
  const login = await hub.login("repos");
  const one = { method: "GET", path: "/", scope: ["a"], count: 1, afterMs: 0 };
  const send = async (accesses) =>
    (await hub.api(login, "POST", "accesses", { accesses: [], groups: [{ ...head, accesses }] })).status;
  expect(await send([one])).toBe(204);
  for (const bad of [[], Array(101).fill(one), [one, { ...one, refused: "no" }], [{ ...one, scope: ["a::b"] }]])
    expect(await send(bad)).toBe(400);
});
