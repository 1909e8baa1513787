import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeAll, beforeEach, describe, expect, inject, test, vi } from "vitest";
import { postgresClient } from "../../src/hub/platform/store/connection.ts";
import { certificateFor } from "../support/certificates.ts";
import { tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { findPostgres, startPostgres } from "../support/postgres.ts";

const HBA = `hostssl all certified 127.0.0.1/32 cert
hostssl all encrypted 127.0.0.1/32 trust
hostnossl all plain 127.0.0.1/32 trust
host all legate 127.0.0.1/32 trust
`;

async function sql(url, text) {
  const client = await postgresClient(url);
  return (await client.query(text).finally(() => client.end())).rows;
}
const isEncrypted = async (url) => (await sql(url, "select ssl from pg_stat_ssl where pid = pg_backend_pid()"))[0].ssl;

describe.skipIf(!inject("postgres"))("TLS to a server with a private certificate [postgres]", () => {
  const folder = tempFolder();
  let port;
  let authority;
  /** The certificate names `localhost`, and not the address. */
  const at = (who, settings) =>
    `postgres://${who.includes("@") ? who : `${who}@127.0.0.1`}:${port}/postgres?${settings.replaceAll("~", folder)}`;

  beforeAll(async () => {
    authority = certificateFor("/CN=Authority");
    const server = certificateFor("/CN=database", { issuer: authority, names: "DNS:localhost" });
    const client = certificateFor("/CN=certified", { issuer: authority });
    const own = { ca: authority.cert, other: certificateFor("/CN=Other").cert, empty: "", ...client };
    for (const [name, text] of Object.entries(own)) writeFileSync(join(folder, name), text);
    const files = {
      "server.crt": server.cert,
      "server.key": server.key,
      "ca.crt": authority.cert,
      "pg_hba.conf": HBA,
      "postgresql.auto.conf": "ssl = on\nssl_ca_file = 'ca.crt'\n",
    };
    const cluster = await startPostgres(findPostgres(), { files });
    closeAfter({ close: cluster.stop });
    port = cluster.port;
    await sql(cluster.url, "create user certified superuser; create user encrypted; create user plain");
  });
  beforeEach(() => void vi.stubEnv("HOME", folder));
  afterEach(() => void vi.unstubAllEnvs());

  test.each([
    ["legate", "", true],
    ["legate", "sslmode=disable", false],
    ["legate", "sslmode=allow", false],
    ["encrypted", "sslmode=allow", true],
    ["plain", "sslmode=prefer", false],
    ["legate", "sslmode=require", true],
    ["legate", "ssl=true", true],
    ["legate", "sslmode=verify-ca&sslrootcert=~/ca", true],
    ["legate@localhost", "sslmode=verify-full&sslrootcert=~/ca", true],
    ["certified", "sslcert=~/cert&sslkey=~/key", true],
  ])("%s with %j connects, encrypted: %s", async (who, settings, encrypted) => {
    expect(await isEncrypted(at(who, settings))).toBe(encrypted);
  });

  test.each([
    ["plain", "sslmode=require", /pg_hba/],
    ["certified", "", /valid client certificate; then no pg_hba/],
    ["legate", "sslmode=require&sslrootcert=~/other", /certificate/],
    ["legate", "sslmode=verify-ca&sslrootcert=~/other", /certificate/],
    ["legate", "sslmode=verify-full&sslrootcert=~/ca", /does not match/],
    ["legate@localhost", "sslrootcert=system", /certificate/],
    ["legate", "sslmode=verify-ca", /needs sslrootcert/],
    ["legate", "sslmode=require&sslrootcert=system", /needs sslmode=verify-full/],
    ["legate", "sslmode=require&sslrootcert=~/missing", /sslrootcert cannot be read/],
    ["legate", "sslmode=verify-ca&sslrootcert=~/empty", /holds no PEM/],
    ["legate", "sslcert=~/cert", /needs sslkey/],
    ["legate", "sslnegotiation=direct", /needs sslmode=require/],
    ["legate", "sslmode=no-verify", /must be one of disable/],
    ["legate", "sslmode=", /must be one of disable/],
    ["legate", "sslMode=require", /has the setting sslMode/],
  ])("%s with %j is refused", async (who, settings, cause) => {
    await expect(isEncrypted(at(who, settings))).rejects.toThrow(cause);
  });

  test("a server without TLS is taken by default, and refused under require", async () => {
    expect(await isEncrypted(inject("postgres"))).toBe(false);
    await expect(isEncrypted(`${inject("postgres")}?sslmode=require`)).rejects.toThrow("does not support SSL");
  });

  test("the variables and the home folder fill in what the URL leaves out", async () => {
    vi.stubEnv("PGSSLMODE", "verify-ca").stubEnv("HOME", tempFolder());
    await expect(isEncrypted(at("legate", ""))).rejects.toThrow("needs sslrootcert");
    expect(await isEncrypted(at("legate", "sslmode=disable"))).toBe(false);
    mkdirSync(join(process.env.HOME, ".postgresql"));
    writeFileSync(join(process.env.HOME, ".postgresql", "root.crt"), authority.cert);
    vi.stubEnv("PGSSLCERT", join(folder, "cert")).stubEnv("PGSSLKEY", join(folder, "key"));
    expect(await isEncrypted(at("certified", ""))).toBe(true);
    vi.stubEnv("PGSSLROOTCERT", join(folder, "other"));
    await expect(isEncrypted(at("certified", ""))).rejects.toThrow("certificate");
  });

  test("a hub's writer, readers and listener all use the settings", async () => {
    const settings = "sslmode=verify-full&sslrootcert=~/ca&sslcert=~/cert&sslkey=~/key&application_name=hub";
    const hub = await testHub({ database: at("certified@localhost", settings) });
    expect((await fetch(`${hub.url}/readyz`)).status).toBe(200);
    const sessions = () => sql(at("legate", ""), "select query from pg_stat_activity where application_name = 'hub'");
    await expect.poll(sessions).toContainEqual({ query: expect.stringMatching(/^listen|pg_notify/) });
    await expect(testHub({ database: at("legate", "sslmode=required") })).rejects.toThrow('sslmode is "required"');
  });
});
