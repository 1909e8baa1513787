import type { SgNode } from "@ast-grep/napi";
import { type Composer, isSpliced } from "./composition.ts";
import type { Flaw } from "./flaw.ts";
import { type Call, kindOf, propertyOf, unwrap } from "./syntax.ts";

const SQL_INJECTION = {
  rule: "sql-injection",
  severity: "high",
  message: "A run-time value is spliced into SQL text. Pass it as a bound parameter.",
} as const;

/** Methods that take nothing but SQL. */
const RAW_SINK = /^(\$(query|execute)RawUnsafe|(where|orWhere|andWhere|having|orderBy|groupBy|join)Raw)$/;
/** Methods that may take SQL, so the text must also read as SQL. */
const SINK =
  /^(query|exec|execute|run)(Sync|Async|Sql|Query|Raw)?$|^(raw|unsafe|prepare|all|get|each|any|one|many|none|oneOrNone|manyOrNone|literal|where|andWhere|orWhere)$/;

const STATEMENT_SHAPE = String.raw`^[\s(]*(SELECT\s.*\sFROM\s|INSERT\s+(\w+\s+){0,2}INTO\s|REPLACE\s+INTO\s|UPDATE\s+\S+\s+SET\s|DELETE\s+FROM\s|(CREATE|ALTER|DROP|TRUNCATE)\s+(TABLE|DATABASE|SCHEMA|INDEX|VIEW|USER|ROLE)\s|WITH\s.*\sAS\s*\()`;
const STATEMENT = new RegExp(STATEMENT_SHAPE, "is");
const UPPER_CASE_STATEMENT = new RegExp(STATEMENT_SHAPE, "s");
const CLAUSE =
  /\b(WHERE|AND|OR)\s+\S+\s*([=<>]|I?LIKE\b|IN\s*\()|\b(ORDER|GROUP) BY\s|\bLIMIT\s|^\s*(SELECT|CALL|EXEC)\s/;
const COMPARISON = /^[\w."`]+\s*([=<>]|i?like\b)/i;

export function sqlInCall({ callee, name, args }: Call, composer: Composer): Flaw | undefined {
  const [first] = args;
  if (!first || !(RAW_SINK.test(name) || SINK.test(name))) return undefined;
  const query = propertyOf(composer.variables.initialOf(first), "text", "sql") ?? first;
  const composition = composer.compose(query);
  const { text, values } = composition;
  const readsAsSql =
    RAW_SINK.test(name) ||
    STATEMENT.test(text) ||
    CLAUSE.test(text) ||
    (/where$|^raw$|^literal$/i.test(name) && COMPARISON.test(text));
  const takesOnlySql =
    RAW_SINK.test(name) || /^(db|pool|conn|connection|knex|sequelize)\.(query|execute|raw)$/.test(callee.text());
  const flawed = isSpliced(composition)
    ? readsAsSql
    : takesOnlySql && values.some((value) => composer.fromRequest(value));
  return flawed ? { ...SQL_INJECTION, values, sites: [query, callee.field("property") ?? callee] } : undefined;
}

/** SQL that is stored or returned: the call that runs it may lie in another file, or below the hunk. */
export function sqlInStatement(statement: SgNode, composer: Composer): Flaw | undefined {
  const stored = statement.field("value") ?? statement.field("right") ?? statement.namedChildren()[0];
  if (!stored || !/^(template_string|binary_expression)$/.test(kindOf(unwrap(stored)))) return undefined;
  const { text, values } = composer.compose(stored);
  const target = statement.field("name") ?? statement.field("left");
  // With no call to go by, "Select a file from ..." must not count: it takes capitals or a telling name.
  const readsAsSql = /(sql|query|stmt)$|^(sql|q$)/i.test(target?.text() ?? "")
    ? STATEMENT.test(text) || CLAUSE.test(text)
    : UPPER_CASE_STATEMENT.test(text);
  return readsAsSql && values.length > 0 ? { ...SQL_INJECTION, values, sites: [stored] } : undefined;
}
