import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadConfig } from "legate/hub";
import { expect, test } from "vitest";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { legate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { secretOf, testHub } from "../support/hub.ts";
import { volume } from "./files.ts";

const SECRET = "s3cret-0123456789-abcdef";

function apiKeyFrom(content, written = `\${file:secret}`) {
  const folder = tempFolder();
  writeFileSync(join(folder, "secret"), content);
  writeFileSync(join(folder, "legate.yaml"), `url: http://127.0.0.1:9\nusers:\n  - id: a\n    apiKey: ${written}\n`);
  return loadConfig(join(folder, "legate.yaml"), { DIR: folder }).users[0].apiKey;
}

test.each([
  [SECRET, undefined, SECRET],
  [`${SECRET}\n`, undefined, SECRET],
  [`\ufeff${SECRET}\r\n  \r\n`, undefined, SECRET],
  [Buffer.from(`\ufeff${SECRET}\r\n`, "utf16le"), undefined, SECRET],
  [`${SECRET}\n`, `a-\${file:\${DIR}/secret}-\${file:./secret}`, `a-${SECRET}-${SECRET}`],
  [`\${DIR} \${file:secret} $& #: [`, undefined, `\${DIR} \${file:secret} $& #: [`],
])("a secret is read from a file, and stays text (%#)", (content, written, expected) => {
  expect(apiKeyFrom(content, written)).toBe(expected);
});

test.each([
  ["\n", undefined, "secret is empty"],
  [`${SECRET} \r\n`, undefined, "white space"],
  [Buffer.from(SECRET, "utf16le"), undefined, "not UTF-8"],
  [Buffer.from(`${SECRET}\xe9`, "latin1"), undefined, "not UTF-8"],
  [SECRET.repeat(3_000), undefined, "larger than 65536 bytes"],
  ["s3cret", undefined, "at least 16 characters"],
  [SECRET, `\${file:other}`, "there is no such file"],
  [SECRET, `\${file:.}`, "it is a folder"],
  [SECRET, `\${file:\${UNSET}/secret}`, "UNSET is not set"],
  [SECRET, `\${file:}`, `a file as \${file:PATH}`],
  [SECRET, `\${FILE:./secret-of-the-user}`, `a file as \${file:PATH}`],
  [SECRET, `\${file:./secret-of-the-user`, `a file as \${file:PATH}`],
])("an error names the line, the key and the cause, and not the secret (%#)", (content, written, cause) => {
  const load = () => apiKeyFrom(content, written);
  expect(load).toThrow(/legate.yaml:4: users\[0\].apiKey: /);
  expect(load).toThrow(cause);
  expect(load).not.toThrow("s3cret");
});

test("the library reads its secret and its private key again when they change", async () => {
  const pairs = [0, 1].map(() => generateKeyPairSync("ec", { namedCurve: "P-256" }));
  const pemOf = (nth) => pairs[nth].privateKey.export({ format: "pem", type: "pkcs8" });
  const agents = [{ id: "keyed", jwks: [pairs[1].publicKey.export({ format: "jwk" })] }];
  const [hub, { swap, files }] = [await testHub({ agents }), volume({ secret: `${SECRET}\n`, privateKey: pemOf(0) })];
  const links = [
    new HubLink({ hub: hub.url, id: "user", secret: files.secret }),
    new HubLink({ hub: hub.url, id: "keyed", privateKey: files.privateKey }),
  ];
  const outcomes = () => Promise.all(links.map((link) => link.api("GET", "me").catch(({ status }) => ({ status }))));
  expect(await outcomes()).toEqual([{ status: 401 }, { status: 401 }]);
  swap({ secret: `${secretOf("user")}\n`, privateKey: pemOf(1) });
  await expect.poll(outcomes, { interval: 300 }).toMatchObject([{ id: "user" }, { id: "keyed" }]);
});

test("a command refuses a secret that is given twice", async () => {
  const env = { LEGATE_HUB: "http://127.0.0.1:9", LEGATE_ID: "a", LEGATE_SECRET: SECRET, LEGATE_SECRET_FILE: "secret" };
  expect((await legate(["keys", "list"], { env })).stderr).toContain("not both");
});
