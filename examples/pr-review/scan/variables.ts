import type { SgNode } from "@ast-grep/napi";
import { asCall, findKinds, kindOf, unwrap } from "./syntax.ts";

const FUNCTION = /^(arrow_function|method_definition|(generator_)?function(_declaration|_expression)?)$/;
const BLOCK = /^(program|statement_block|switch_body|for_statement|for_in_statement|catch_clause)$/;

/** A value stored in a variable. One that `appends` (`+=`, `push`) keeps what was there. */
type Write = { value: SgNode; appends: boolean };

/** Which declaration each name in one syntax tree refers to, and what is stored in it. */
export class Variables {
  readonly #declarations = new Map<string, SgNode>();
  readonly #writes = new Map<string, Write[]>();

  constructor(root: SgNode) {
    const declaring = ["variable_declarator", "formal_parameters", "arrow_function", "catch_clause"];
    for (const node of findKinds(root, ...declaring, "for_in_statement", "import_clause", "function_declaration")) {
      this.#declare(node);
    }
    for (const node of findKinds(root, "assignment_expression", "augmented_assignment_expression")) {
      this.#record(node.field("left"), node.field("right"), kindOf(node) !== "assignment_expression");
    }
    for (const node of findKinds(root, "call_expression")) {
      const call = asCall(node);
      if (call?.name === "push") for (const arg of call.args) this.#record(call.receiver, arg, true);
    }
  }

  /** The name where it is declared; undefined for a global, or one declared outside the hunk. */
  declarationOf(name: SgNode): SgNode | undefined {
    return this.#declarations.get(this.#keyOf(name));
  }

  /** The expression that a name is declared with, or the node itself if there is none. */
  initialOf(node: SgNode): SgNode {
    const inner = unwrap(node);
    const declarator = kindOf(inner) === "identifier" && this.declarationOf(inner)?.parent();
    const value = declarator && kindOf(declarator) === "variable_declarator" && declarator.field("value");
    return value ? unwrap(value) : inner;
  }

  /** What a variable may hold where it is used. The name itself stands for a value from elsewhere. */
  sourcesOf(name: SgNode): SgNode[] {
    let sources = this.#declaredSources(name);
    const enclosing = new Set(name.ancestors().map((node) => node.id()));
    const position = name.range().start.index;
    for (const { value, appends } of this.#writes.get(this.#keyOf(name)) ?? []) {
      if (value.range().end.index > position) continue;
      // An assignment that is a statement of a block around the use always runs before it.
      const block = value.parent()?.parent()?.parent();
      if (!appends && block && BLOCK.test(kindOf(block)) && enclosing.has(block.id())) sources = [];
      sources.push(value);
    }
    return sources.length > 0 ? sources : [name];
  }

  #declaredSources(name: SgNode): SgNode[] {
    const parent = this.declarationOf(name)?.parent();
    if (!parent) return [name];
    if (kindOf(parent) === "variable_declarator") return parent.fieldChildren("value");
    return kindOf(parent) === "for_in_statement" ? parent.fieldChildren("right") : [name];
  }

  #declare(node: SgNode): void {
    const kind = kindOf(node);
    const isList = kind === "formal_parameters" || kind === "import_clause";
    const pattern = isList ? node : (node.field("name") ?? node.field("parameter") ?? node.field("left"));
    if (!pattern) return;
    const hoisted = node.parent()?.is("variable_declaration");
    const ownsScope = /^(arrow_function|catch_clause|for_in_statement)$/.test(kind);
    const scope = ownsScope
      ? node
      : node.ancestors().find((outer) => {
          const outerKind = kindOf(outer);
          return FUNCTION.test(outerKind) || (hoisted ? !outer.parent() : BLOCK.test(outerKind));
        });
    for (const name of findKinds(pattern, "identifier", "shorthand_property_identifier_pattern")) {
      const key = `${scope?.id()} ${name.text()}`;
      const isDefault = name.prev()?.text() === "=";
      if (isDefault) continue;
      // `var` may declare a name again, which only assigns to it.
      if (this.#declarations.has(key)) this.#record(name, node.field("value"), false);
      else this.#declarations.set(key, name);
    }
  }

  #record(target: SgNode | null, value: SgNode | null, appends: boolean): void {
    if (!target || !value || kindOf(target) !== "identifier") return;
    const key = this.#keyOf(target);
    const writes = this.#writes.get(key) ?? [];
    writes.push({ value, appends });
    this.#writes.set(key, writes);
  }

  #keyOf(name: SgNode): string {
    const text = name.text();
    const scope = name.ancestors().find((outer) => this.#declarations.has(`${outer.id()} ${text}`));
    return `${scope?.id()} ${text}`;
  }
}
