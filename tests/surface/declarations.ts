import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import ts from "typescript";

/** What a program can depend on, read from the built declarations that package.json names. */

const { name: packageName, exports } = JSON.parse(readFileSync("package.json", "utf8"));
const entries = Object.entries(exports).flatMap(([path, { types }]) =>
  types ? { name: packageName + path.slice(1), file: resolve(types) } : [],
);
const program = ts.createProgram(
  entries.map(({ file }) => file),
  { module: ts.ModuleKind.NodeNext, target: ts.ScriptTarget.ES2023, strict: true, types: ["node"] },
);
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true, newLine: ts.NewLineKind.LineFeed });

const isOurs = (node) => !program.isSourceFileFromExternalLibrary(node.getSourceFile()) && !isBuiltIn(node);
const isBuiltIn = (node) => program.isSourceFileDefaultLibrary(node.getSourceFile());
const targetOf = (symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);
const statementOf = (node) => (ts.isVariableDeclaration(node) ? node.parent.parent : node);

function statementsOf(symbol) {
  const statements = (targetOf(symbol).declarations ?? []).map(statementOf);
  return statements.filter((node) => node.parent && ts.isSourceFile(node.parent) && isOurs(node));
}

/** The type that a schema stands for. The schema's own type would say it in zod's terms. */
function spelledOut(type, indent) {
  const optional = (member) => !(member.flags & ts.TypeFlags.Undefined);
  if (type.isUnion()) {
    const members = type.types.filter(optional).map((member) => spelledOut(member, indent));
    return members.sort().join(" | ").replace("false | true", "boolean");
  }
  if (checker.isArrayType(type)) return `Array<${spelledOut(checker.getTypeArguments(type)[0], indent)}>`;
  if (!(type.flags & ts.TypeFlags.Object) || type.aliasSymbol?.name === "JWK" || type.symbol?.name === "JWK")
    return checker.typeToString(type);
  const inner = `${indent}    `;
  const fields = type.getProperties().map((field) => {
    const mark = field.flags & ts.SymbolFlags.Optional ? "?" : "";
    return `${inner}${field.name}${mark}: ${spelledOut(checker.getTypeOfSymbol(field), inner)};\n`;
  });
  const rest = type.getStringIndexType();
  if (rest) fields.push(`${inner}[key: string]: ${spelledOut(rest, inner)};\n`);
  return `{\n${fields.sort().join("")}${indent}}`;
}

/** Adds a statement's text to `found`, and that of every declaration of this package that it leads to. */
function collect(statement, found) {
  if (found.has(statement)) return;
  if (ts.isTypeAliasDeclaration(statement) && statement.type.getText().startsWith("z.")) {
    found.set(statement, `type ${statement.name.text} = ${spelledOut(checker.getTypeAtLocation(statement.name), "")};`);
    return;
  }
  const text = printer.printNode(ts.EmitHint.Unspecified, statement, statement.getSourceFile());
  found.set(statement, text.replace(/^(export )?(declare )?/, ""));
  (function visit(node) {
    const symbol = ts.isIdentifier(node) && checker.getSymbolAtLocation(node);
    for (const next of symbol ? statementsOf(symbol) : []) collect(next, found);
    ts.forEachChild(node, visit);
  })(statement);
}

/** An entry point's types that are exported with `type` have no value at run time. */
function kindOf(symbol) {
  const typeOnly = symbol.declarations.some((node) => ts.isTypeOnlyImportOrExportDeclaration(node));
  return !typeOnly && targetOf(symbol).flags & ts.SymbolFlags.Value ? "value" : "type";
}

/** Each entry point's names, then the declarations behind them all, whether or not those are exported by name. */
export function describeExports() {
  const found = new Map();
  const lists = entries.map(({ name, file }) => {
    const source = program.getSourceFile(file);
    const symbols = checker.getExportsOfModule(checker.getSymbolAtLocation(source));
    for (const statement of [...symbols.flatMap(statementsOf), ...source.statements.filter(ts.isModuleDeclaration)])
      collect(statement, found);
    const names = symbols.map((symbol) => `    ${kindOf(symbol)} ${symbol.name}\n`);
    return `${name}\n${names.sort().join("")}`;
  });
  return [...lists, ...[...found.values()].sort().map((text) => `${text}\n`)].join("\n");
}
