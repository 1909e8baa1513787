import { copyFileSync, existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { backUp, move, restore } from "../../src/hub/maintenance/backup/index.ts";
import { addKey } from "../../src/hub/maintenance/key-rotation.ts";
import { rekey } from "../../src/hub/maintenance/rekey.ts";
import { decrypt } from "../../src/hub/platform/keys/encryption-key.ts";
import { readKeys, rewrapKeys } from "../../src/hub/platform/keys/index.ts";
import { beginSnapshot, storeWithin } from "../../src/hub/platform/store/connection.ts";
import { dump, formatOf } from "../../src/hub/platform/store/dump.ts";
import { configFile, configOf, KEY, newFile, OTHER_KEY, run, withConnection } from "../data/parts.ts";
import { legate } from "../support/cli.ts";
import { newDatabase, onEachDatabase, tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";

function keyFile(key = OTHER_KEY) {
  const file = join(tempFolder(), "new.key");
  writeFileSync(file, `${key}\n`);
  return file;
}
const secretsIn = async (database) =>
  (await run(database, "select secret from keys order by id")).map((row) => row.secret);
const opens = (database, key) =>
  withConnection(database, (connection) => readKeys(storeWithin(connection), configOf(database, key))).then(
    () => true,
    () => false,
  );

/** The tables in which some value, or a part of one, decrypts under the key. */
const openedBy = (database, key) =>
  withConnection(database, async (connection) => {
    await beginSnapshot(connection);
    const [tables, bytes] = [new Set(), Buffer.from(key, key.length === 64 ? "hex" : "base64")];
    let table = "";
    for await (const piece of dump(connection, await formatOf(connection))) {
      if (!Array.isArray(piece)) table = piece.table;
      for (const [word] of JSON.stringify(piece).matchAll(/[\w-]{38,}/g)) {
        try {
          decrypt(bytes, word);
          tables.add(table);
        } catch {}
      }
    }
    return [...tables];
  });

async function stoppedHub(engine) {
  const hub = await testHub({ engine, encryptionKey: KEY });
  await hub.close();
  return hub;
}

onEachDatabase("changing the encryption key", (engine) => {
  // The fixture of the current format has a row in every table, so a column that is added under this key fails here.
  test.each(["format-1", "format-2"])("the old key opens no column of %s", async (name) => {
    const inFixture = (file) => join(import.meta.dirname, "../fixtures", name, file);
    const [old, file] = [readFileSync(inFixture("throwaway.key"), "utf8").trim(), await newDatabase()];
    copyFileSync(inFixture("hub.sqlite"), file);
    const database = engine === "sqlite" ? file : await newDatabase(engine);
    if (database !== file) await move(configOf(database, old), file);
    expect(await openedBy(database, old)).toEqual(["keys"]);
    expect(await rekey(configOf(database, old), keyFile())).toEqual({ changed: true, made: false });
    expect([await openedBy(database, old), await openedBy(database, OTHER_KEY)]).toEqual([[], ["keys"]]);
  });

  test("it is refused while the hub runs; then tokens go on, and each backup restores under its own key", async () => {
    const hub = await testHub({ engine, encryptionKey: KEY });
    const [login, backup, file] = [await hub.login("user"), newFile(), join(tempFolder(), "new.key")];
    await backUp(configOf(hub.database), backup);
    await expect(rekey(configOf(hub.database), file, true)).rejects.toThrow(/in use.*stop/);
    await hub.close();
    await expect(rekey(configOf(hub.database), file)).rejects.toThrow("is missing");
    await expect(rekey(configOf(hub.database, OTHER_KEY), file, true)).rejects.toThrow("does not hold the key");
    expect(existsSync(file)).toBe(false);

    const done = await legate(["rekey", "--create", file, "--json", "-c", configFile(hub.database)]);
    expect(JSON.parse(done.stdout)).toEqual({ file, changed: true, made: true });
    expect(statSync(file).mode & 0o777).toBe(0o600);
    expect(await rekey(configOf(hub.database), file, true)).toEqual({ changed: false, made: false });
    await expect(hub.restart()).rejects.toThrow("does not hold the key");
    await hub.restart({ encryptionKey: { file } });
    expect((await hub.api(login, "GET", "me")).status).toBe(200);
    expect((await hub.entries()).filter(({ type }) => type === "hub.rekeyed")).toMatchObject([{ data: { keys: 2 } }]);

    const target = await newDatabase(engine);
    await expect(restore(configOf(target, { file }), backup)).rejects.toThrow("was made under");
    expect(await restore(configOf(target), backup)).toMatchObject({ journalFault: null });
    await hub.close();
  });

  test("a failure after the keys are rewritten leaves them all under the old key", async () => {
    const { database } = await stoppedHub(engine);
    const before = await secretsIn(database);
    // The entry's position is then taken.
    await run(database, "update journal_head set seq = 0");
    await expect(rekey(configOf(database), keyFile())).rejects.toThrow(/unique/i);
    expect(await secretsIn(database)).toEqual(before);
  });

  test("a node that missed the change stops trusting its keys, and stores none under the old key", async () => {
    const { database } = await stoppedHub(engine);
    await withConnection(database, async (connection) => {
      const store = storeWithin(connection);
      const keys = await readKeys(store, configOf(database));
      const added = await keys.newSigningKey(Date.now(), Date.now());
      await rekey(configOf(database), keyFile());
      await connection.execute("begin", []);
      await expect(store.write((batch) => addKey(batch, keys, added))).rejects.toThrow("another encryption key");
      await expect(keys.reload()).rejects.toThrow("another encryption key");
      expect(() => keys.checkToken).toThrow("another encryption key");
    });
  });

  if (engine === "postgres")
    test("such a node is not ready, and takes no token", async () => {
      const hub = await testHub({ engine, encryptionKey: KEY });
      const login = await hub.login("user");
      const [from, to] = [KEY, OTHER_KEY].map((key) => ({ bytes: Buffer.from(key, "hex"), source: "" }));
      await withConnection(hub.database, async (connection) => {
        await connection.execute("begin", []);
        await rewrapKeys(connection, from, to);
        await connection.execute("commit", []);
      });
      expect((await (await fetch(`${hub.url}/readyz`)).json()).cause).toContain("restart this node with that key");
      await expect.poll(async () => (await hub.api(login, "GET", "me")).status).toBeGreaterThanOrEqual(400);
      await hub.close();
    });
});

test("SQLite's free pages and log keep nothing under the old key, if need be after a second run", async () => {
  const { database } = await stoppedHub("sqlite");
  const [old, file] = [await secretsIn(database), keyFile()];
  const left = () =>
    [database, `${database}-wal`].filter(
      (name) => existsSync(name) && old.some((text) => readFileSync(name).includes(text)),
    );
  await withConnection(database, async (reader) => {
    await reader.execute("create table earlier as select secret from keys, principals", []);
    await reader.execute("drop table earlier", []);
    await beginSnapshot(reader);
    await expect(rekey(configOf(database), file)).rejects.toThrow(/now under the new key.*run this command again/);
    expect([await opens(database, KEY), await opens(database, OTHER_KEY)]).toEqual([false, true]);
    await reader.execute("rollback", []);
    // The connection stays open, so that closing the last one is not what empties the log.
    expect(await rekey(configOf(database), file)).toMatchObject({ changed: false });
    expect(left()).toEqual([]);
  });
});
