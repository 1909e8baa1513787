import { expect, test } from "vitest";
import { clientOf, codeRequest, people, visitor } from "../identity/sign-in-parties.ts";
import { onEachDatabase } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { governed, policyFolder } from "../support/policies.ts";

const GATE = '@approval("security") forbid (principal, action == Action::"access", resource == Resource::"vault");';

onEachDatabase("a user's work", (engine) => {
  test("takes in a grant's runs and what waits under it, and a revoke counts only what it ended", async () => {
    const policies = policyFolder(GATE);
    const hub = governed(await testHub({ engine, policies, ...people() }), policies);
    const person = visitor(hub);
    await person.signIn();
    const request = await codeRequest(await clientOf(hub, "orchestrator"), { scope: "security-scan:*" });
    const { access_token, refresh_token } = await request.redeem(await person.answer(request.url));
    const client = "orchestrator";
    const run = async (intent) =>
      (await hub.form("/token", { grant_type: "run", refresh_token, intent }, { client })).body;
    const work = async (query = "", by = "user") => (await hub.apiAs(by, "GET", `grants/work${query}`)).body;
    const [grant] = (await hub.apiAs("user", "GET", "grants")).body.items;
    expect((await work()).items).toEqual([]);

    await hub.delegate(await hub.login("user"), "specialist", { intent: "By hand", scope: "security-scan:1" });
    await hub.delegate(await hub.login("other"), "specialist");
    await hub.apiAs("user", "POST", `delegations/${(await run("Over")).delegation_id}/close`);
    await run("Tonight");
    await hub.exchange(access_token, { client, audience: "vault" });
    const startedBy = { type: "agent", id: grant.id, name: client };
    const { items } = await work();
    expect(items).toMatchObject([
      { intent: "Tonight", state: "running", isGrant: false, startedBy },
      { intent: "By hand", state: "running", startedBy: { type: "login", isThisSession: false } },
      { id: grant.delegation, state: "waiting", isGrant: true, startedBy },
    ]);
    const first = await work("?user=user&limit=2", "lead");
    expect([...first.items, ...(await work(`?cursor=${first.next}`)).items]).toEqual(items);

    const narrow = { grant_type: "client_credentials", scope: "security-scan:1 legate:admin" };
    const narrowed = (await hub.form("/token", narrow, { client: "user" })).body.access_token;
    expect((await hub.api(narrowed, "GET", "grants/work")).body.items).toMatchObject([{ intent: "By hand" }]);

    expect((await hub.apiAs("user", "POST", `grants/${grant.id}/revoke`)).body.endedWork).toBe(2);
    expect((await work()).items).toMatchObject([{ intent: "By hand" }]);
  });
});
