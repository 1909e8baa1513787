// Fails if a table is named in a query outside the folder that owns it. Others use the functions that the owner exports.
// Only the store may take a table's name from a variable, since this script could not tell whose table that is.
import { readdirSync, readFileSync } from "node:fs";
import ts from "typescript";

const HUB = "src/hub";
const OWNERS = {
  "platform/store": ["schema_version", "notices"],
  "platform/journal": ["journal_head", "entries", "sealed", "tiles", "tile_rooms"],
  "platform/keys": ["keys"],
  "platform/cluster": ["nodes"],
  "platform/idempotency": ["idempotency_keys"],
  "platform/outbox": ["outbox"],
  "domain/directory": ["principals", "cards", "presence"],
  "domain/credentials": [
    "api_keys",
    "grants",
    "sessions",
    "sign_in_links",
    "attempts",
    "provider_visits",
    "device_requests",
    "revoked_logins",
    "used_once",
    "outside_users",
    "confirmations",
  ],
  "domain/accounts": ["accounts", "account_visits"],
  "domain/audit": ["audit_sinks"],
  "domain/policy": ["policies"],
  "domain/delegation": ["delegations", "revocations", "stops"],
  "domain/usage": ["usage_cursor", "usage_totals"],
  "domain/budgets": ["budget_counters", "budget_retries"],
  "domain/approvals": ["approvals"],
  "domain/calls": ["calls", "tool_definitions", "call_cancels", "forwarded"],
  "domain/rooms": ["rooms", "participants", "questions", "pending_mentions"],
  "domain/tasks": [
    "tasks",
    "task_counts",
    "task_events",
    "task_parts",
    "task_pieces",
    "task_requests",
    "task_attempts",
    "task_steps",
    "push_configs",
    "errands",
  ],
  "domain/federation": ["peers", "crossings", "receipts_due"],
  maintenance: ["retention_cursors", "retention_deferred"],
};

const ownerOf = new Map(Object.entries(OWNERS).flatMap(([folder, tables]) => tables.map((table) => [table, folder])));
const parse = (file) => ts.createSourceFile(file, readFileSync(file, "utf8"), ts.ScriptTarget.Latest, true);
const NAMES_A_TABLE =
  /(^|\.)(selectFrom|(insert|merge|replace)Into|updateTable|deleteFrom|\w+Join|table)$|^sql\.(id|raw)$/;
const TABLE_IN_SQL = /\b(?:from|join|into|update)\s+"?(\w+|\$\{)/gi;
const UNREADABLE = Symbol("a name that is not written out");

const files = readdirSync(HUB, { recursive: true }).filter((name) => /(?<!\.test)\.ts$/.test(name));
const sources = new Map(files.map((name) => [name.replaceAll("\\", "/"), parse(`${HUB}/${name}`)]));

/** A query that ends in `.as("name")`. Its own tables are checked where it is written. */
const isSubquery = (node) => node && ts.isCallExpression(node) && node.expression.name?.text === "as";

/** The top-level constants that are a subquery, or an arrow function that gives one. */
const views = new Set(
  [...sources.values()]
    .flatMap(({ statements }) => statements.filter(ts.isVariableStatement))
    .flatMap(({ declarationList }) => declarationList.declarations)
    .filter(({ initializer }) => isSubquery(initializer?.body ?? initializer))
    .map(({ name }) => name.text),
);

/** The tables that an argument can name: itself, a list's, or those of the list that a `for` loop takes it from. */
function namedBy(argument) {
  if (ts.isStringLiteralLike(argument)) return [argument.text.split(" ")[0]];
  if (ts.isAsExpression(argument)) return namedBy(argument.expression);
  if (ts.isArrayLiteralExpression(argument)) return argument.elements.flatMap(namedBy);
  const name = (ts.isCallExpression(argument) ? argument.expression : argument).getText();
  const declaresIt = (node) => ts.isForOfStatement(node) && node.initializer.declarations?.[0].name.text === name;
  const loop = ts.findAncestor(argument.parent, declaresIt);
  if (loop) return namedBy(loop.expression);
  return isSubquery(argument) || views.has(name) ? [] : [UNREADABLE];
}

function tablesIn(node) {
  if (ts.isCallExpression(node) && node.arguments.length > 0 && NAMES_A_TABLE.test(node.expression.getText()))
    return namedBy(node.arguments[0]);
  if (ts.isTaggedTemplateExpression(node) && node.tag.getText() === "sql")
    return [...node.template.getText().matchAll(TABLE_IN_SQL)].map(([, name]) =>
      /^\w/.test(name) ? name : UNREADABLE,
    );
  return [];
}

const faults = [];
const declared = sources.get("platform/store/tables.ts").statements.find(ts.isInterfaceDeclaration).members;
for (const { name } of declared) if (!ownerOf.has(name.text)) faults.push(`the table ${name.text} has no owner`);

for (const [name, source] of sources) {
  (function visit(node) {
    for (const table of tablesIn(node)) {
      const owner = ownerOf.get(table);
      const place = `${HUB}/${name}:${source.getLineAndCharacterOfPosition(node.end).line + 1}`;
      if (table === UNREADABLE && !name.startsWith("platform/store/"))
        faults.push(`${place}: cannot tell which table this is; write its name out, or use its owner's view`);
      if (owner && !name.startsWith(`${owner}/`)) faults.push(`${place}: only ${owner} may query ${table}`);
    }
    ts.forEachChild(node, visit);
  })(source);
}

for (const fault of faults) console.error(fault);
console.log(`${faults.length} faults in who queries which table (${files.length} files)`);
process.exitCode = faults.length > 0 ? 1 : 0;
