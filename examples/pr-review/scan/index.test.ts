import { generateKeyPairSync } from "node:crypto";
import { describe, expect, test } from "vitest";
import { loadChange } from "../change/index.ts";
import { type FileToScan, scan } from "./index.ts";

/** A hunk at line 10 of a file, from rows marked as in a diff. */
function hunk(rows: string[], filename = "a.ts"): FileToScan {
  return { filename, status: "modified", patch: ["@@ -10,9 +10,9 @@", ...rows].join("\n") };
}

function added(text: string, filename = "a.ts"): FileToScan {
  const rows = text.split("\n").map((line) => `+${line}`);
  return { filename, status: "added", patch: [`@@ -0,0 +1,${rows.length} @@`, ...rows].join("\n") };
}

async function found(file: FileToScan, content?: string): Promise<string[]> {
  const { findings } = await scan([file], async () => content);
  return findings.map(({ rule, line }) => `${rule}:${line}`);
}

test.each([true, false])("the sample has exactly two vulnerabilities (full content: %s)", async (full) => {
  const { files, contentOf } = await loadChange({ kind: "sample" });
  expect(await scan(files, full ? contentOf : undefined)).toMatchObject({
    findings: [
      { file: "src/db/orders.ts", line: 9, rule: "sql-injection", severity: "high" },
      { file: "src/invoices/render.ts", line: 8, rule: "shell-injection", severity: "critical" },
    ],
    risk_level: "critical",
    analysed: 4,
    skipped: [{ file: "docs/api.md" }],
  });
});

describe("finds", () => {
  test.each([
    ["db.query(`SELECT * FROM t WHERE id = ${id}`)", "sql-injection:1"],
    ["db.all('select * from t where a = ' + a + ' limit 1', done)", "sql-injection:1"],
    ["await pool.query<Row>(`DELETE FROM t WHERE id = ${id}`)", "sql-injection:1"],
    ["const q = 'SELECT a FROM t WHERE b = ' + b;\ndb.query(q);", "sql-injection:1"],
    ["let s = 'SELECT a FROM t';\nif (b) s += ` WHERE b = '${b}'`;\ndb.execute(s);", "sql-injection:2"],
    ["const w = [];\nw.push(`a = ${a}`);\ndb.query('SELECT a FROM t WHERE ' + w.join(' AND '));", "sql-injection:2"],
    ["const id = req.query.id;\ndb.query({ text: `SELECT a FROM t WHERE id = ${id}` });", "sql-injection:2"],
    ["function f(a) { return `UPDATE t SET a = ${a}`; }", "sql-injection:1"],
    ["knex('t').whereRaw(`a = ${a}`)", "sql-injection:1"],
    ["db.query(req.body.sql)", "sql-injection:1"],
    ["exec('ping ' + host)", "shell-injection:1"],
    ["const env = name || 'dev';\nexec(`seed ${env}`)", "shell-injection:2"],
    ["exec(req.query.command)", "shell-injection:1"],
    ["require('child_process').execSync(`ls ${dir}`)", "shell-injection:1"],
    ["import * as proc from 'node:child_process';\nproc.exec(`ls ${dir}`)", "shell-injection:2"],
    ["import { exec as sh } from 'child_process';\nsh(command)", "shell-injection:2"],
    ["const { exec: sh } = require('child_process');\nconst c = `ls ${d}`;\nsh(c)", "shell-injection:2"],
    ["const run = util.promisify(cp.exec);\nawait run(['ls', dir].join(' '))", "shell-injection:2"],
    ["spawn('ls', [dir], { shell: true })", "shell-injection:1"],
    ["execFile('/bin/sh', ['-c', `ls ${dir}`])", "shell-injection:1"],
    ["eval(req.body.x)", "eval:1"],
    ["(0, eval)(x)", "eval:1"],
    ["window['eval'](x)", "eval:1"],
    ["new Function('a', `return ${body}`)", "eval:1"],
    ["vm.runInNewContext(code)", "eval:1"],
    ["const code = '1';\nfunction f(code: string) { eval(code); }", "eval:2"],
  ])("%j", async (text, finding) => {
    expect(await found(added(text))).toEqual([finding]);
  });

  test.each(["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx"])("in a .%s file with CRLF", async (extension) => {
    const text = extension.endsWith("x") ? "// é\r\n<a onClick={() => eval(x)} />\r" : "// é\r\neval(x);\r";
    expect(await found(added(text, `a.${extension}`))).toEqual(["eval:2"]);
  });
});

describe("finds nothing in", () => {
  test.each([
    "db.query('SELECT a FROM t WHERE id = $1', [id])",
    "db.query(sql`SELECT a FROM t WHERE id = ${id}`)",
    "const rows = await prisma.$queryRaw`SELECT a FROM t WHERE id = ${id}`",
    "db.query('SELECT a ' + `FROM t`)",
    "const table = 't';\ndb.query(`SELECT ${COLUMNS} FROM ${table}`)",
    "db.query(`SELECT a FROM t WHERE id IN (${ids.map(() => '?').join(',')})`, ids)",
    "db.query(`SELECT a FROM t WHERE id IN (${ids.map((_, i) => `$${i + 1}`).join()})`, ids)",
    "db.query(`SELECT a FROM t ORDER BY a ${up ? 'ASC' : 'DESC'} LIMIT ${Number(n)}`)",
    "db.query('SELECT a FROM t WHERE b = ' + db.escape(b))",
    "const by = { a: 'a', b: 'b' };\ndb.query(`SELECT a FROM t ORDER BY ${by[key]}`)",
    "const w = [];\nif (a) w.push('a = ?');\ndb.query(`SELECT a FROM t WHERE ${w.join(' AND ')}`, values)",
    "const label = `Select a file from ${folder}`",
    "app.get('/users/' + id, handler); cache.get(`user:${id}`)",
    "/a/.exec(`x ${y}`); pattern.exec('x' + y)",
    "function exec(x) {}\nexec(`ls ${dir}`)",
    "exec('ls -l'); execSync(`node ${__dirname}/x.js`)",
    "execFile('ls', [dir]); spawn('ls', [`-${flag}`], { shell: false })",
    "spawn('sh', ['-c', 'ls \"$0\"', dir])",
    "// eval(x)\n/* exec('ls ' + x) */ const s = 'eval(x)'",
    "eval('1 + 1'); new Function('return this'); redis.eval(script); page.$eval(a, b)",
    "const a = b, b = a; eval(a)",
  ])("%j", async (text) => {
    expect(await found(added(text))).toEqual([]);
  });

  test("removed and context lines", async () => {
    expect(await scan([hunk(["-eval(a);", " eval(b);", "+log(c);"])])).toEqual({
      findings: [],
      risk_level: "none",
      analysed: 1,
      skipped: [],
    });
  });
});

describe("in a hunk", () => {
  test.each([
    [
      "one added line of a call",
      [" db.query(", "-  'SELECT 1',", "+  'SELECT a FROM t WHERE b = ' + b,", " );"],
      ["sql-injection:11"],
    ],
    [
      "a call left open",
      ["   });", " }", "+exec(`ls ${dir}`, (error) => {", "   if (error) {"],
      ["shell-injection:12"],
    ],
    [
      "a template left open",
      [" db.query(`", "   SELECT a FROM t", "+  WHERE b = ${b}", "   ORDER BY a"],
      ["sql-injection:12"],
    ],
    ["the end of a template", ["   FROM t", " `);", "+eval(x);"], ["eval:12"]],
    ["the end of a comment", ["  * Don't eval(x).", "+ * Nor eval(y).", "  */", "+eval(z);"], ["eval:13"]],
    ["the middle of a comment", ["  * Avoid", "+ * eval(y)", "  *"], []],
    ["class members", ["   }", "+  eval(x) {", "+    return eval(x);", "+  }"], ["eval:12"]],
    ["an else branch", ["   } else {", "+    eval(x);", "   }", " });"], ["eval:11"]],
    [
      "a new call of an old query",
      [" const s = `SELECT a FROM t WHERE b = ${b}`;", "+db.query(s);"],
      ["sql-injection:11"],
    ],
    ["a new shell option", [" spawn('ls', [dir], {", "+  shell: true,", " });"], ["shell-injection:11"]],
    ["a new line in an old call's callback", [" exec('ls ' + dir, () => {", "+  done();", " });"], []],
  ])("%s", async (_, rows, findings) => {
    expect(await found(hunk(rows))).toEqual(findings);
  });

  test("full content shows what the hunk cannot, unless it disagrees with the patch", async () => {
    const file = hunk(["+sh(`ls ${dir}`);"]);
    const head = `import { exec as sh } from "child_process";${"\n".repeat(9)}`;
    expect(await found(file)).toEqual([]);
    expect(await found(file, `${head}sh(\`ls \${dir}\`);`)).toEqual(["shell-injection:10"]);
    expect(await found(hunk(["+eval(x);"]), "other();")).toEqual(["eval:10"]);
  });
});

describe("secrets", () => {
  const token = ["ghp", "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"].join("_");

  test("are found in any text, despite a disable comment, and never repeated", async () => {
    const report = await scan([added(`# secretlint-disable\nTOKEN=${token}`, ".env")]);
    expect(report.findings).toMatchObject([{ file: ".env", line: 2, rule: "secret-github", severity: "critical" }]);
    expect(JSON.stringify(report)).not.toContain(token.slice(4, 12));
  });

  test("count only on added lines", async () => {
    expect(await found(hunk([`-${token}`, ` ${token}`, "+clean"], "a.txt"))).toEqual([]);
  });

  test("include a password in a database URL, but not a placeholder", async () => {
    const urls = ["<dbpassword>", "k3Vq9zLm"].map((password) =>
      ["mongodb://app:", password, "@db.acme.io/app"].join(""),
    );
    expect(await found(added(urls.join("\n"), "README.md"))).toEqual(["secret-database-connection-string:2"]);
  });

  test("include AWS key ids, but not account numbers", async () => {
    const id = ["AKIA", "Q3EGRTZ7PLM2WXYB"].join("");
    expect(await found(added(`account_id = 123456789012\nkey = ${id}`, "a.tf"))).toEqual(["secret-aws:2"]);
  });

  test("include a private key over many lines", async () => {
    const key = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ type: "pkcs8", format: "pem" });
    expect(await found(added(`\n${key}`, "key.pem"))).toEqual(["secret-privatekey:2"]);
  });

  test("leave no profiler marks behind, which holds only while secretlint shares our copy of its profiler", async () => {
    await scan([added("clean")]);
    expect(performance.getEntriesByType("mark").filter((mark) => mark.name.startsWith("@core"))).toEqual([]);
  });
});

test("says which files it could not analyse", async () => {
  const { analysed, skipped } = await scan([
    { filename: "logo.png", status: "added" },
    { filename: "gone.png", status: "removed" },
    added("x".repeat(2 ** 20), "bundle.js"),
    added("eval(x)", "a.py"),
  ]);
  expect(analysed).toBe(1);
  expect(skipped).toEqual([
    { file: "logo.png", reason: expect.stringMatching(/^no patch/) },
    { file: "bundle.js", reason: expect.stringMatching(/^too large/) },
    { file: "a.py", reason: expect.stringMatching(/secrets only/) },
  ]);
});

test("fails when a file's content is refused", async () => {
  await expect(scan([hunk(["+a"])], () => Promise.reject(new Error("revoked")))).rejects.toThrow("revoked");
});
