import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createLocalJWKSet, decodeProtectedHeader, jwtVerify } from "jose";
import { createGuard } from "legate/guard";
import { loadConfig, startHub } from "legate/hub";
import { describe, expect, inject, onTestFinished, test, vi } from "vitest";
import { onNode } from "../../src/authority/audit/on-node.ts";
import { statementReader } from "../../src/authority/audit/statement.ts";
import { decrypt } from "../../src/hub/platform/keys/encryption-key.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { hubOver, tokenOf } from "../gateway/caller.ts";
import { legate, signedIn } from "../support/cli.ts";
import { keyFor, newDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";

const SCOPE = "security-scan:pr-1";
const newKey = () => randomBytes(32).toString("base64");
const kidOf = (jws) => decodeProtectedHeader(jws).kid;
const jwksOf = async (hub) => (await fetch(`${hub.url}/.well-known/jwks.json`)).json();
const admin = async (hub, method, path) => hub.api(await hub.login("lead"), method, path);
const keysOf = async (hub) => (await admin(hub, "GET", "keys")).body.items;
const statesOf = async (hub) => (await keysOf(hub)).map(({ state }) => state);
async function check(guard, token) {
  const { access, refusal } = await guard.check({ authorization: `Bearer ${token}`, method: "GET", path: "/" }, SCOPE);
  if (refusal) throw new Error(refusal.body.error_description);
  return access;
}
const handOff = async (hub) =>
  (await hub.delegate(await hub.login("user"), "specialist", { scope: SCOPE })).body.access_token;

async function storedJwks(database) {
  const store = await openStore(database);
  const rows = await store.all(query.selectFrom("keys").selectAll());
  await store.close();
  const key = Buffer.from(keyFor(database).encryptionKey ?? readFileSync(`${database}.key`, "utf8").trim(), "base64");
  return rows.map(({ secret }) => JSON.parse(decrypt(key, secret)));
}

describe("the encryption key", () => {
  test("SQLite makes a private file, and nothing secret is in the database", async () => {
    const hub = await testHub({
      engine: "sqlite",
      agents: [{ id: "agent", auth: { bearer: "an-upstream-credential" } }],
    });
    await hub.close();
    expect(statSync(`${hub.database}.key`).mode & 0o777).toBe(0o600);
    const secrets = (await storedJwks(hub.database)).map(({ d, k }) => d ?? k);
    expect(secrets).toEqual([expect.any(String), expect.any(String)]);
    const files = readdirSync(dirname(hub.database)).map((name) => readFileSync(join(dirname(hub.database), name)));
    for (const secret of [...secrets, "PRIVATE KEY", "an-upstream-credential"])
      expect(Buffer.concat(files).includes(secret)).toBe(false);
  });

  test("a missing, wrong or malformed key is an error that destroys nothing", async () => {
    const hub = await testHub({ engine: "sqlite" });
    const [token, file] = [await hub.login("user"), `${hub.database}.key`];
    renameSync(file, `${file}.kept`);
    await expect(hub.restart()).rejects.toThrow(/key file .* is missing.*restore/);
    expect(existsSync(file)).toBe(false);
    writeFileSync(file, "hunter2");
    await expect(hub.restart()).rejects.toThrow("must hold 32 random bytes");
    await expect(hub.restart({ encryptionKey: newKey() })).rejects.toThrow("encryptionKey does not hold the key");
    await expect(hub.restart({ encryptionKey: "./legate.db.key" })).rejects.toThrow("encryptionKey: must be { file");
    await hub.restart({ encryptionKey: readFileSync(`${file}.kept`, "utf8") });
    expect((await hub.api(token, "GET", "me")).status).toBe(200);
  });

  test("a file that is named is not made", async () => {
    await expect(testHub({ encryptionKey: { file: join(tempFolder(), "unmounted") } })).rejects.toThrow("is missing");
  });

  test.skipIf(!inject("postgres"))(
    "with PostgreSQL, hubs that start together share one beside the config [postgres]",
    async () => {
      const [database, folder] = [await newDatabase("postgres"), tempFolder()];
      await expect(startHub({ url: `http://127.0.0.1:${await freePort()}`, database })).rejects.toThrow(
        "encryptionKey is required",
      );
      const start = async (name) => {
        writeFileSync(
          join(folder, name),
          `url: http://127.0.0.1:${await freePort()}\ndatabase: ${database}\nlog: silent\n`,
        );
        return closeAfter(await startHub(loadConfig(join(folder, name))));
      };
      const [one, two] = await Promise.all([start("a.yaml"), start("b.yaml")]);
      expect(await jwksOf(one)).toEqual(await jwksOf(two));
      expect(readdirSync(folder).sort()).toEqual(["a.yaml", "b.yaml", "legate.db.key"]);
    },
  );
});

test("no key is added while 16 still verify tokens", async () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const hub = await testHub({ keys: { publishAhead: "1s" } });
  for (let live = 1; live < 16; live++) {
    expect((await admin(hub, "POST", "keys/rotate")).body.items).toHaveLength(live + 1);
    vi.setSystemTime(Date.now() + 1_000);
  }
  const before = await jwksOf(hub);
  expect(await admin(hub, "POST", "keys/rotate")).toMatchObject({
    status: 409,
    body: { rule: "too_many_keys", detail: "16 keys still verify tokens; wait for one to retire" },
  });
  expect([await statesOf(hub), await jwksOf(hub)]).toEqual([["signing", ...Array(15).fill("verifying")], before]);
  await hub.close();
});

describe.concurrent("rotation", () => {
  const keys = { publishAhead: "1s" };
  const slowly = { timeout: 20_000, interval: 200 };

  test("no request fails, and the old key's private half is destroyed", async ({ expect }) => {
    const hub = await testHub({ keys: { publishAhead: "3s" } });
    const guard = closeAfter(createGuard(hub.as("repos")));
    const first = await handOff(hub);
    await expect.poll(() => check(guard, first)).toBeDefined();
    const [failures, kids] = [[], []];
    let going = true;
    const traffic = [1, 2].map(async () => {
      for (; going; await new Promise((resolve) => setTimeout(resolve, 30))) {
        const token = await handOff(hub);
        for (const shown of [token, first]) await check(guard, shown).catch((error) => failures.push(error));
        kids.push(kidOf(token));
      }
    });

    const [next, old] = (await admin(hub, "POST", "keys/rotate")).body.items;
    expect([next.state, old.state]).toEqual(["pending", "signing"]);
    const cached = createLocalJWKSet(await jwksOf(hub));
    await expect.poll(async () => (await keysOf(hub))[1].tokensUntil, slowly).not.toBeNull();
    going = false;
    await Promise.all(traffic);
    expect(failures).toEqual([]);
    expect([...new Set(kids)]).toEqual([old.id, next.id]);
    await jwtVerify(await hub.login("user"), cached);
    expect(kidOf((await admin(hub, "GET", "audit/checkpoint")).body.checkpoint)).toBe(next.id);
    await hub.close();
    expect((await storedJwks(hub.database)).filter(({ d }) => d).map(({ kid }) => kid)).toEqual([next.id]);
  });

  test("a retired key verifies no token, at the hub or at a guard, but still its checkpoints", async ({ expect }) => {
    const hub = await testHub({ keys });
    const [login, token] = [await hub.login("user"), await handOff(hub)];
    const { checkpoint } = (await admin(hub, "GET", "audit/checkpoint")).body;
    // The hub now reckons with shorter tokens, so these two outlive their key.
    await hub.restart({ tokens: { ttl: "4s" } });
    const guard = closeAfter(createGuard(hub.as("repos")));
    await expect.poll(() => check(guard, token)).toBeDefined();
    await admin(hub, "POST", "keys/rotate");
    await expect
      .poll(async () => (await hub.api(login, "GET", "me")).status, { timeout: 20_000, interval: 200 })
      .toBe(401);
    await expect.poll(() => check(guard, token).catch(({ message }) => message)).toMatch("does not publish");
    await hub.restart({ tokens: {} });
    expect(await statesOf(hub)).toEqual(["signing", "retired"]);
    expect(await statementReader(await jwksOf(hub), onNode)("checkpoint", checkpoint)).toMatchObject({ iss: hub.url });
  });

  test("the gateway's tokens last as long as their delegation, and cards follow the key", async ({ expect }) => {
    const agent = await mockAgent();
    const hub = await hubOver({ agent }, { keys });
    const job = agent.job();
    await hub.to("agent").send(job.message(), { returnImmediately: true });
    await expect.poll(() => job.calls.length).toBeGreaterThan(0);
    await admin(hub, "POST", "keys/rotate");
    await expect.poll(async () => (await keysOf(hub))[1].tokensUntil, { interval: 200 }).not.toBeNull();
    const [next, old] = await keysOf(hub);
    expect(Date.parse(old.tokensUntil) - Date.now()).toBeGreaterThan(23 * 3_600_000);
    expect((await hub.api(tokenOf(job.calls[0]), "GET", "me")).body.id).toBe("agent");
    const { signatures } = await (await fetch(`${hub.url}/agents/agent/.well-known/agent-card.json`)).json();
    expect(kidOf(signatures[0])).toBe(next.id);
  });

  test.skipIf(!inject("postgres"))("another node follows [postgres]", async ({ expect }) => {
    const first = await testHub({ engine: "postgres", keys });
    const second = await testHub({ database: first.database });
    const [next] = (await admin(first, "POST", "keys/rotate")).body.items;
    await expect.poll(async () => kidOf(await second.login("user")), { interval: 100 }).toBe(next.id);
  });

  test("a compromised key is withdrawn at once, by an admin only", async ({ expect }) => {
    const hub = await testHub();
    const guard = closeAfter(createGuard(hub.as("repos")));
    const [login, token] = [await hub.login("user"), await handOff(hub)];
    await expect.poll(() => check(guard, token)).toBeDefined();
    for (const route of ["GET keys", "POST keys/rotate", `POST keys/${kidOf(login)}/revoke`])
      expect((await hub.api(login, ...route.split(" "))).status).toBe(403);
    expect((await admin(hub, "POST", "keys/none/revoke")).status).toBe(404);

    const { stdout } = await legate(["keys", "revoke", "--json", "--", kidOf(login)], {
      env: signedIn(hub.as("lead")),
    });
    const [next, old] = JSON.parse(stdout);
    expect([next.state, old.state, old.jwk.d]).toEqual(["signing", "revoked", undefined]);
    expect((await jwksOf(hub)).keys.map(({ kid }) => kid)).toEqual([next.id]);
    expect((await hub.api(login, "GET", "me")).status).toBe(401);
    await expect.poll(() => check(guard, token).catch(({ message }) => message)).toMatch("does not publish");
    expect((await check(guard, await handOff(hub))).chain).toEqual(["user", "specialist"]);
    expect((await legate(["keys", "rotate"], { env: signedIn(hub.as("lead")) })).stdout).toMatch(
      /pending.*\n.*signing/,
    );
    expect((await admin(hub, "POST", "keys/rotate")).body.rule).toBe("rotation_under_way");
    const types = (await hub.entries()).map(({ type }) => type).filter((type) => type.startsWith("key."));
    expect(types).toEqual(["key.revoked", "key.added", "key.added"]);
  });
});
