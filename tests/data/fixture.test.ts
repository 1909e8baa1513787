import { once } from "node:events";
import { copyFileSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { move, restore } from "../../src/hub/maintenance/backup/index.ts";
import { rekey } from "../../src/hub/maintenance/rekey.ts";
import { FORMAT } from "../../src/hub/platform/store/migrations.ts";
import { download, jwksOf, verify } from "../audit/journal.ts";
import { PEER_PORT, readBack } from "../fixtures/cast.ts";
import { caller } from "../gateway/caller.ts";
import { newDatabase, onEachDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { governed, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { configOf, run, verified } from "./parts.ts";

const FIXTURES = join(import.meta.dirname, "../fixtures");
const formats = readdirSync(FIXTURES).filter((name) => name.startsWith("format-"));
const YEAR = 365 * 86_400_000;

const setClock = (now) => vi.useFakeTimers({ toFake: ["Date"], now, shouldAdvanceTime: true });
afterEach(() => void vi.useRealTimers());

let mock;
beforeAll(async () => {
  mock = await mockAgent();
  // Stands where the peer was, so that the hub calls nobody else.
  const peer = closeAfter(createServer((_, response) => response.writeHead(503).end()));
  await vi.waitFor(() => once(peer.listen(PEER_PORT, "127.0.0.1"), "listening"), { timeout: 80_000, interval: 500 });
});

test("there is a fixture of the current format; `npm run fixture` writes it", () => {
  expect(formats).toContain(`format-${FORMAT}`);
});

describe.each(formats)("%s", (name) => {
  const inFixture = (file) => join(FIXTURES, name, file);
  const kept = JSON.parse(readFileSync(inFixture("kept.json"), "utf8"));
  const encryptionKey = readFileSync(inFixture("throwaway.key"), "utf8").trim();

  // Cedar's schema is made by the code, and a release may add to it.
  const stored = structuredClone(kept.answers);
  delete stored.policies.body.schema;

  async function start(database, key = encryptionKey) {
    const [port, policies] = [await freePort(), policyFolder(kept.policy)];
    const agents = kept.settings.agents.map((agent) => ({ ...agent, url: mock.url }));
    const place = { port, url: kept.issuer, listen: `127.0.0.1:${port}`, database, encryptionKey: key, policies };
    return governed(await testHub({ ...kept.settings, agents, ...place }), policies);
  }

  async function verifies(hub) {
    for (const checkpoint of kept.checkpoints) expect((await verified(hub, checkpoint)).erased).toBeGreaterThan(0);
    expect((await hub.entries()).slice(0, kept.entries.length)).toMatchObject(kept.entries);
    const jwks = await jwksOf(hub);
    for (const room of new Set(kept.entries.flatMap((entry) => entry.room ?? []))) {
      const { entries } = await verify((await download(hub, "lead", `rooms/${room}/export`)).text, jwks);
      expect(entries).toBeGreaterThanOrEqual(kept.entries.filter((entry) => entry.room === room).length);
    }
  }

  onEachDatabase("the database", (engine) => {
    async function open(change?, rekeyed = false) {
      const file = await newDatabase();
      copyFileSync(inFixture("hub.sqlite"), file);
      const database = engine === "sqlite" ? file : await newDatabase(engine);
      if (database !== file) await move(configOf(database, encryptionKey), file);
      if (change) await run(database, change);
      if (!rekeyed) return start(database);
      const key = { file: join(tempFolder(), "new.key") };
      await rekey(configOf(database, encryptionKey), key.file, true);
      return start(database, key);
    }

    test("a room's export fails if the room's last entry was taken out of it before the hub started", async () => {
      setClock(kept.at + 1_000);
      const { id, room } = kept.entries.findLast((entry) => entry.room !== null);
      const hub = await open(`update entries set room_id = null where seq = ${id}`);
      const { text } = await download(hub, "lead", `rooms/${room}/export`);
      await expect(verify(text, await jwksOf(hub))).rejects.toThrow(new RegExp(`entry ${id} .*missing`));
      await hub.close();
    });

    test.each(["its own", "a new"])(
      "reads back whole under %s key, and its tokens and open work go on",
      async (key) => {
        setClock(kept.at + 1_000);
        const hub = await open(undefined, key === "a new");
        expect(await readBack(hub, kept.paths, kept.tasks)).toMatchObject(stored);
        await verifies(hub);

        const { login, live, revoked, revokedLogin, apiKey, refreshToken, cookie } = kept.tokens;
        const statusOf = async (token) => (await hub.api(token, "GET", "me")).status;
        expect(await Promise.all([login, live, revoked, revokedLogin].map(statusOf))).toEqual([200, 200, 401, 401]);
        for (const grant of [
          { grant_type: "client_credentials", client_id: "user", client_secret: apiKey },
          { grant_type: "refresh_token", client_id: "legate:cli", refresh_token: refreshToken },
        ])
          expect((await hub.form("/token", grant)).status).toBe(200);
        expect((await fetch(`${hub.url}/sign-in`, { headers: { cookie }, redirect: "manual" })).status).toBe(303);

        expect((await caller(hub, "worker", login).send(kept.retry.message)).result.task.id).toBe(kept.retry.task);
        mock.next = mock.job(completes);
        await hub.decide(kept.held.approval, "lead");
        await caller(hub, "gated", login).until(kept.held.task, "completed");
        const starts = (await hub.entries()).filter(
          ({ type, data }) => type === "task.started" && data.task === kept.held.task,
        );
        expect(starts).toHaveLength(1);
        expect(mock.next.calls[0].headers.authorization).toBe("Bearer gated-bearer-0123456789");
        await hub.close();
      },
    );

    test("opens and verifies ten years on, when all that was live has expired", async () => {
      setClock(kept.at + 10 * YEAR);
      const hub = await open();
      await verifies(hub);
      const unended = async () => (await hub.apiAs("lead", "GET", "delegations?status=active")).body.items;
      await expect.poll(unended).toEqual([]);
      await hub.close();
    });

    test("its backup is restored, and verifies", async () => {
      setClock(kept.at + YEAR);
      const database = await newDatabase(engine);
      const restored = await restore(configOf(database, encryptionKey), inFixture("hub.backup"));
      expect(restored).toMatchObject({ journalFault: null, ended: { grants: 1, apiKeys: 1, messagesInDoubt: 1 } });
      const hub = await start(database);
      await verifies(hub);
      await hub.close();
    });
  });
});
