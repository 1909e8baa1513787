import type { SgNode } from "@ast-grep/napi";

const WRAPPERS = new Set([
  "parenthesized_expression",
  "as_expression",
  "satisfies_expression",
  "non_null_expression",
  "await_expression",
]);

/** A call or a `new`. For `db.pool.query(sql)`, the name is `query` and the receiver `db.pool`. */
export type Call = { callee: SgNode; name: string; receiver: SgNode | null; args: SgNode[] };

export function kindOf(node: SgNode): string {
  return String(node.kind());
}

export function childrenOf(node: SgNode): SgNode[] {
  return node.namedChildren().filter((child) => kindOf(child) !== "comment");
}

export function findKinds(root: SgNode, ...kinds: string[]): SgNode[] {
  return root.findAll({ rule: { any: kinds.map((kind) => ({ kind })) } });
}

/** The expression inside parentheses, casts and `await`; the last of a sequence, as in `(0, eval)`. */
export function unwrap(node: SgNode): SgNode {
  const kind = kindOf(node);
  if (kind !== "sequence_expression" && !WRAPPERS.has(kind)) return node;
  const inner = childrenOf(node).at(kind === "sequence_expression" ? -1 : 0);
  return inner ? unwrap(inner) : node;
}

/** Undefined for a tagged template, whose tag receives the values apart from the text. */
export function asCall(node: SgNode): Call | undefined {
  const target = node.field("function") ?? node.field("constructor");
  const args = node.field("arguments");
  if (!target || !args || kindOf(args) !== "arguments") return undefined;
  const callee = unwrap(target);
  const name = callee.field("property") ?? callee.field("index") ?? callee;
  return { callee, name: literalText(name), receiver: callee.field("object"), args: childrenOf(args) };
}

/** A node's text, without the quotes if it is a string. */
export function literalText(node: SgNode): string {
  return kindOf(node) === "string" ? node.text().slice(1, -1) : node.text();
}

export function propertyOf(object: SgNode, ...names: string[]): SgNode | undefined {
  if (kindOf(object) !== "object") return undefined;
  for (const child of childrenOf(object)) {
    if (names.includes(literalText(child.field("key") ?? child))) return child.field("value") ?? child;
  }
  return undefined;
}
