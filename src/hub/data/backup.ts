import type { Config } from "../config.ts";
import { journalHead } from "../journal/read.ts";
import { readEncryptionKey } from "../keys/encryption-key.ts";
import { readKeys } from "../keys/index.ts";
import { beginSnapshot, connect, storeWithin } from "../store/connection.ts";
import { dump, formatOf } from "../store/dump.ts";
import { refuseIfMoved } from "../store/moved.ts";
import { type Header, writeBackup } from "./backup-file.ts";

/** Writes one moment of the database to a new file. The hub may be running. An older format is left as it is. */
export async function backUp(config: Config, file: string, signal?: AbortSignal): Promise<Header> {
  const source = await connect(config.database);
  try {
    await beginSnapshot(source);
    const [takenAt, format, store] = [new Date().toISOString(), await formatOf(source), storeWithin(source)];
    if (format === 0) throw new Error("no hub has been started on this database");
    // Or a job that was left running would go on making backups that look current.
    if (source.engine === "sqlite") await refuseIfMoved(source.execute);
    // A backup under the wrong key could never be restored, which must come out now.
    await readKeys(store, config);
    const facts = { format, takenAt, issuer: config.url, entries: await journalHead(store) };
    await writeBackup(file, await readEncryptionKey(config, false), facts, dump(source, format), signal);
    return facts;
  } finally {
    await source.close();
  }
}
