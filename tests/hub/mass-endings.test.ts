import { createGuard } from "legate/guard";
import { beforeAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { Notices } from "../../src/hub/platform/store/notices.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { onEachDatabase } from "../support/databases.ts";
import { secretOf, testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { statusOf } from "./flow.ts";

// While the job is held back, a hub is as one that crashed just after it had acknowledged the change.
const job = { held: false };
beforeAll(() => {
  const { watch } = Notices.prototype;
  async function* unlessHeld(turns) {
    for await (const _ of turns) if (!job.held) yield;
  }
  const spy = vi.spyOn(Notices.prototype, "watch").mockImplementation(function (topic, ...rest) {
    const turns = watch.call(this, topic, ...rest);
    return topic === "revocations" ? unlessHeld(turns) : turns;
  });
  return () => spy.mockRestore();
});

const MANY = 130;

onEachDatabase("ending more delegations than one write records", (engine) => {
  let hub;
  let admin;
  let folder;
  beforeAll(async () => {
    folder = policyFolder(onAgent("intern", '@approval("security")'));
    hub = governed(await testHub({ engine, policies: folder }), folder);
    admin = await hub.login("lead");
  });
  beforeEach(() => {
    job.held = true;
  });
  async function stored() {
    const store = await openStore(hub.database);
    return store.all(query.selectFrom("revocations").select("id")).finally(() => store.close());
  }
  const add = async (id) => {
    const agent = { id, secret: secretOf(id), scope: ["security-scan:*"], delegatesTo: ["*"] };
    expect((await hub.api(admin, "POST", "agents", agent)).status).toBe(201);
  };
  const change = async (id, patch) => expect((await hub.api(admin, "PATCH", `agents/${id}`, patch)).status).toBe(200);
  const many = (token, to, fields?) =>
    Promise.all(Array.from({ length: MANY }, async () => (await hub.delegate(token, to, fields)).body));
  async function hold(token, to, fields?) {
    const { body } = await hub.delegate(token, to, fields);
    return { ...body, held: (await hub.exchange(body.access_token, { client: to })).body.access_token };
  }
  const endings = async (list) => {
    const ids = new Set(list.map(({ delegation_id }) => delegation_id));
    return (await hub.entries()).filter(({ type, delegation }) => type === "delegation.ended" && ids.has(delegation));
  };
  async function expectCutOff({ held, access_token }, client) {
    expect((await hub.delegate(held, "orchestrator")).body.rule).toBe("parent_ended");
    expect((await hub.exchange(held, { audience: "vault", client })).body.rule).toBe("parent_ended");
    expect((await hub.exchange(access_token, { client })).body.rule).toBe("parent_ended");
    expect((await hub.api(held, "GET", "me")).body.rule).toBe("parent_ended");
  }
  /** A new start records each ending, once. */
  async function expectFinished(list) {
    expect((await endings(list)).length).toBeLessThan(list.length);
    job.held = false;
    await hub.restart();
    await expect.poll(async () => (await endings(list)).length, { timeout: 10_000 }).toBe(list.length);
    await expect.poll(stored, { timeout: 10_000 }).toEqual([]);
    const recorded = await endings(list);
    expect(new Set(recorded.map(({ data }) => data.status))).toEqual(new Set(["revoked"]));
    return recorded;
  }

  test("a disabled agent's delegations stop at once, and enabling it brings none back", async () => {
    await add("busy");
    const login = await hub.login("user");
    const roots = await many(login, "busy");
    const last = await hold(login, "busy");
    const child = await hold(last.held, "specialist");
    await hub.delegate(child.held, "intern", { intent: "behind a gate" });
    const gate = await hub.pending("behind a gate");
    const wanted = { scope: ["security-scan:more"], reason: "It needs more" };
    const narrow = await hold(last.held, "specialist", { scope: "security-scan:less" });
    const stepUp = await hub.api(narrow.held, "POST", `delegations/${narrow.delegation_id}/step-up`, wanted);
    const granted = { delegation_id: (await hub.decide(stepUp.body.id, "user")).body.granted };
    expect(await statusOf(hub, granted)).toBe("active");
    await change("busy", { disabled: true });
    expect(await statusOf(hub, granted)).toBe("revoked");
    await expectCutOff(child, "specialist");
    expect((await hub.apiAs("specialist", "GET", `rooms/${last.room}/entries`)).status).toBe(404);
    await change("busy", { disabled: false });
    await expectCutOff(last, "busy");
    expect((await hub.decide(gate.id, "lead")).body.rule).toBe("already_settled");
    const fresh = await hold(login, "busy");
    expect(await endings([last, child])).toEqual([]);

    const recorded = await expectFinished([...roots, last, child, granted]);
    expect(recorded.find(({ delegation }) => delegation === child.delegation_id)).toMatchObject({
      actor: "lead",
      data: { ancestor: last.delegation_id },
    });
    expect(await statusOf(hub, fresh)).toBe("active");
    expect((await hub.approval(gate.id)).status).toBe("withdrawn");
  }, 30_000);

  test("a guard refuses all that is covered before any ending is recorded, and nothing else", async () => {
    await add("guarded");
    const login = await hub.login("user");
    const roots = await many(login, "guarded");
    const last = await hold(login, "guarded");
    const child = await hold(last.held, "specialist", { scope: "security-scan:less" });
    const wanted = { scope: ["security-scan:more"], reason: "It needs more" };
    const stepUp = await hub.api(child.held, "POST", `delegations/${child.delegation_id}/step-up`, wanted);
    const granted = { delegation_id: (await hub.decide(stepUp.body.id, "user")).body.granted };
    const other = await hold(login, "specialist");
    const [lost, kept] = await Promise.all(
      [child, other].map(
        async ({ held }) => (await hub.exchange(held, { audience: "vault", client: "specialist" })).body.access_token,
      ),
    );

    // On PostgreSQL, the guard follows a node other than the one that takes the change.
    const listen = engine === "postgres" ? `127.0.0.1:${await freePort()}` : new URL(hub.url).host;
    const node =
      engine === "postgres" ? await testHub({ database: hub.database, url: hub.url, listen, policies: folder }) : hub;
    // The guard's feed is stopped just after the first word of the revocation, before any delegation is named.
    const feed = { named: new Set(), stopped: false, resume: () => {} };
    const resumed = new Promise((resolve) => Object.assign(feed, { resume: resolve }));
    const { events } = HubLink.prototype;
    const tap = vi.spyOn(HubLink.prototype, "events").mockImplementation(async function* (...given) {
      for await (const event of events.apply(new HubLink({ ...hub.as("vault"), hub: `http://${listen}` }), given)) {
        const { ended, revoking } = JSON.parse(event.data);
        for (const { id } of ended) feed.named.add(id);
        yield event;
        feed.stopped ||= revoking;
        if (revoking) await resumed;
      }
    });
    const forms = vi.spyOn(HubLink.prototype, "form");
    const guards = [];
    const guard = () => guards[guards.push(createGuard(hub.as("vault"))) - 1];
    onTestFinished(async () => {
      for (const spy of [tap, forms]) spy.mockRestore();
      await Promise.all(guards.map((made) => made.close()));
      if (node !== hub) await node.close();
    });
    const check = async (at, token) => {
      const request = { authorization: `Bearer ${token}`, method: "GET", path: "/" };
      return (await at.check(request, "security-scan:less")).refusal?.body.error_description ?? "accepted";
    };
    const early = guard();
    const both = (at) => Promise.all([check(at, lost), check(at, kept)]);
    expect(await both(early)).toEqual(["accepted", "accepted"]);

    await change("guarded", { disabled: true });
    await expect.poll(() => feed.stopped).toBe(true);
    expect(feed.named).not.toContain(child.delegation_id);
    const answers = both(early);
    await new Promise(setImmediate);
    feed.resume();
    const expected = ["the delegation has ended: it is revoked", "accepted"];
    expect(await answers).toEqual(expected);
    expect(await both(guard())).toEqual(expected);

    // A guard of the earlier release reads only these.
    const covered = [...roots, last, child, granted];
    expect(covered.filter(({ delegation_id }) => !feed.named.has(delegation_id))).toEqual([]);
    expect(feed.named).not.toContain(other.delegation_id);
    expect(forms.mock.calls.filter(([path]) => path === "/introspect")).toEqual([]);
    expect(await endings(covered)).toEqual([]);
    await Promise.all(guards.map((made) => made.close()));
    await expectFinished(covered);
  }, 30_000);

  test("narrowing ends only what no longer fits, and other changes look at no delegation", async () => {
    await add("wide");
    const login = await hub.login("user");
    const lost = await many(login, "wide", { scope: "security-scan:b" });
    const [kept, last] = [await hold(login, "wide", { scope: "security-scan:a" }), await hold(login, "wide")];
    await change("wide", { labels: ["blue"], scope: ["security-scan:*", "notes:*"] });
    expect(await stored()).toEqual([]);
    await change("wide", { scope: ["security-scan:a"] });
    await change("wide", { scope: ["security-scan:*"] });
    await expectCutOff(last, "wide");
    expect(await statusOf(hub, kept)).toBe("active");
    await expectFinished([...lost, last]);
    expect(await statusOf(hub, kept)).toBe("active");
  }, 30_000);

  test("a large tree stops at once with its root", async () => {
    await add("top");
    const login = await hub.login("user");
    const root = await hold(login, "top");
    const children = await many(root.held, "specialist");
    const last = await hold(root.held, "specialist");
    const { body } = await hub.api(login, "POST", `delegations/${root.delegation_id}/revoke`, {});
    expect(body.ended).toHaveLength(MANY + 2);
    await expectCutOff(last, "specialist");
    await expectFinished([root, ...children, last]);
  }, 30_000);

  test("lists show a delegate nothing by a delegation that is covered, and all by one that stands", async () => {
    await Promise.all(["boss", "reader"].map(add));
    const login = await hub.login("user");
    const kept = await hold(login, "reader");
    const roots = await many(login, "boss");
    const lost = [];
    for (const intent of ["first secret", "second secret"]) {
      const child = await hold((await hold(login, "boss")).held, "reader");
      await hub.delegate(child.held, "intern", { intent });
      lost.push(child);
    }
    const listed = async (path) => (await hub.apiAs("reader", "GET", path)).body.items;
    expect(await listed("approvals")).toHaveLength(2);
    await change("boss", { disabled: true });
    expect(await listed("delegations?limit=1")).toMatchObject([{ id: kept.delegation_id }]);
    expect(await listed("rooms?limit=1")).toMatchObject([{ id: kept.room }]);
    expect(await listed("approvals")).toEqual([]);
    expect((await hub.apiAs("reader", "GET", `rooms/${lost[0].room}`)).status).toBe(404);
    await expectFinished([...roots, ...lost]);
  }, 30_000);

  test("the work of an API key stops at once with it", async () => {
    const { body: key } = await hub.api(admin, "POST", "api-keys", { principal: "other" });
    const signIn = { grant_type: "client_credentials", client_id: "other", client_secret: key.key };
    const login = (await hub.form("/token", signIn)).body.access_token;
    const roots = await many(login, "specialist");
    const last = await hold(login, "specialist");
    expect((await hub.apiAs("other", "DELETE", `api-keys/${key.id}`)).status).toBeLessThan(300);
    await expectCutOff(last, "specialist");
    await expectFinished([...roots, last]);
  }, 30_000);
});
