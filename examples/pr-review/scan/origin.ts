import type { SgNode } from "@ast-grep/napi";
import { asCall, kindOf, literalText, unwrap } from "./syntax.ts";
import type { Variables } from "./variables.ts";

/** Stands for a function or a value that the file itself defines. */
export const LOCAL = "(local)";

const MAX_ALIASES = 12;

/**
 * Where a function comes from, through imports, aliases and `promisify`, as in `child_process.exec`.
 * A name that is not declared in sight stands for itself.
 */
export function originOf(expression: SgNode, variables: Variables, depth = 0): string {
  if (depth > MAX_ALIASES) return LOCAL;
  const follow = (next: SgNode | null | undefined): string => (next ? originOf(next, variables, depth + 1) : LOCAL);
  const node = unwrap(expression);
  const member = node.field("property") ?? node.field("index");
  if (member) return `${follow(node.field("object"))}.${literalText(member)}`;
  const call = asCall(node);
  if (call?.name === "promisify") return follow(call.args[0]);
  if (call?.name === "require" || call?.name === "import") return moduleName(call.args[0]);
  if (kindOf(node) !== "identifier") return LOCAL;

  const declaration = variables.declarationOf(node);
  if (!declaration) return node.text();
  const [parent, ...outer] = declaration.ancestors();
  if (!parent) return LOCAL;
  if (kindOf(parent) === "variable_declarator") {
    const [assigned] = variables.sourcesOf(node);
    return assigned === node ? LOCAL : follow(assigned);
  }
  const source = outer.find((ancestor) => ancestor.is("import_statement"))?.field("source");
  if (source) {
    const imported = parent.field("name");
    return imported ? `${moduleName(source)}.${imported.text()}` : moduleName(source);
  }
  if (!/^(object|pair)_pattern$/.test(kindOf(parent))) return LOCAL;
  const declarator = outer.slice(0, 2).find((ancestor) => ancestor.is("variable_declarator"));
  return `${follow(declarator?.field("value"))}.${(parent.field("key") ?? declaration).text()}`;
}

function moduleName(specifier: SgNode | undefined): string {
  return specifier ? literalText(specifier).replace(/^node:/, "") : LOCAL;
}
