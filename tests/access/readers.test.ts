import { beforeAll, expect, test } from "vitest";
import { jwksOf, verify } from "../audit/journal.ts";
import { legate, signedIn } from "../support/cli.ts";
import { scene } from "./scene.ts";

let hub, work, gated;
beforeAll(async () => {
  hub = await scene();
  const users = hub.users.map((user) => (user.id === "third" ? { ...user, groups: ["auditors"] } : user));
  await hub.restart({ users, audit: { readers: ["auditors"] } });
  const user = await hub.login("user");
  [work, gated] = [await hub.asking(user, "worker"), await hub.start(user, "deployer")];
});

async function statusOf(token, method, path, body?) {
  const headers = { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
  const response = await fetch(`${hub.url}/api/v1/${path}`, { method, headers, body: body && JSON.stringify(body) });
  await response.body?.cancel();
  return response.status;
}

test.each([
  ["a reader's login", true, () => hub.login("third")],
  ["a reader's login, narrowed", false, () => hub.loginWith("third", "s:one")],
  [
    "a reader's login with the other powers",
    false,
    () => hub.loginWith("third", "legate:delegate legate:admin legate:approve"),
  ],
  ["a reader's login, narrowed, with legate:audit", true, () => hub.loginWith("third", "s:one legate:audit")],
  ["a reader's app", false, async () => (await hub.app("third")).token],
  ["a reader's app with legate:audit", true, async () => (await hub.app("third", { scope: "legate:audit" })).token],
  ["an agent's held token for a reader", false, async () => (await hub.start(await hub.login("third"), "worker")).held],
  ["an admin's login with legate:audit alone", true, () => hub.loginWith("lead", "legate:audit")],
  ["another user's login with legate:audit", false, () => hub.loginWith("other", "legate:audit")],
])("%s reads the journal: %s", async (_, may, token) => {
  const bearer = await token();
  const paths = [
    "entries",
    "entries.csv",
    `entries?room=${work.room}`,
    "audit/export",
    `rooms/${work.room}/export`,
    "audit/sinks",
  ];
  for (const path of paths) expect(await statusOf(bearer, "GET", path), path).toBeOneOf(may ? [200] : [403, 404]);
});

test("at every route, a reader gets what any other user gets, except where the journal is read", async () => {
  const { paths } = (await hub.api(undefined, "GET", "openapi.json")).body;
  const approval = (await hub.pending(gated.delegation)).id;
  const ids = {
    rooms: work.room,
    delegations: work.delegation,
    questions: work.question,
    approvals: approval,
    tasks: work.id,
    users: "user",
    agents: "worker",
  };
  const bodies = {
    erasures: { room: work.room },
    decision: { decision: "approve" },
    answer: { answer: "That" },
    messages: { text: "Hello" },
    notes: { kind: "context", text: "Hello" },
    participants: { id: "third" },
    "api-keys": { principal: "third" },
    users: { id: "new" },
    stop: { reason: "A drill" },
  };
  const [reader, other, before] = [await hub.login("third"), await hub.login("other"), await hub.entries(work.room)];
  const differing = [];
  for (const [route, methods] of Object.entries(paths)) {
    const path = route.replace("/api/v1/", "").replace(/\{\w+}/g, ids[route.split("/")[3]] ?? "x");
    for (const method of Object.keys(methods).map((name) => name.toUpperCase())) {
      const body = /GET|DELETE/.test(method) ? undefined : (bodies[path.split("/").at(-1)] ?? {});
      const status = await statusOf(reader, method, path, body);
      if (status !== (await statusOf(other, method, path, body))) differing.push(`${method} ${route}`);
      if (body && path.split("/").at(-1) in bodies) expect(status, route).toBeOneOf([403, 404]);
    }
  }
  const opened = ["audit/export", "audit/sinks", "entries", "entries.csv", "rooms/{id}/export"];
  expect(differing.sort()).toEqual(opened.map((path) => `GET /api/v1/${path}`));
  expect(await hub.entries(work.room)).toEqual(before);
});

test("a reader exports and searches with the command, with no config, and the export verifies", async () => {
  const as = (id, ...args) => legate(["audit", ...args], { env: signedIn(hub.as(id)) });
  const [whole, room, found, refused] = await Promise.all([
    as("third", "export"),
    as("third", "export", "--room", work.room),
    as("third", "query", "--type", "question.asked"),
    as("other", "export"),
  ]);
  expect(await verify(whole.stdout, await jwksOf(hub))).toMatchObject({ room: null });
  expect(await verify(room.stdout, await jwksOf(hub))).toMatchObject({ room: work.room, since: 0 });
  expect(JSON.parse(found.stdout)).toMatchObject([{ room: work.room }]);
  expect(refused).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining("audit.readers") });
});
