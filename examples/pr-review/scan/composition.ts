import type { SgNode } from "@ast-grep/napi";
import { asCall, type Call, childrenOf, kindOf, literalText, unwrap } from "./syntax.ts";
import type { Variables } from "./variables.ts";

/** What a string is made of: its fixed text, and the run-time values spliced into it. */
export type Composition = { text: string; values: SgNode[] };

/** Stands in the text for anything that is not fixed. */
export const HOLE = "\0";

const HARMLESS: Composition = { text: HOLE, values: [] };
const HARMLESS_KIND = /^(number|true|false|null|undefined|regex|unary_expression|update_expression)$/;
const HARMLESS_NAME = /^(__dirname|__filename|process\.(execPath|pid|platform|arch|version)|[A-Z][A-Z0-9_]+(\.\w+)?)$/;
const HARMLESS_CALL =
  /^(Number|BigInt|Boolean|parseInt|parseFloat|floor|ceil|round|trunc|min|max|now|toFixed|getTime|toISOString|randomUUID|cwd|tmpdir)$|^(sql|shell)?_?(escape|quote)(?!html|regex)/i;
const KEEPS_TEXT = /^(trim|trimStart|trimEnd|toString|to(Lower|Upper)Case|slice|repeat|filter)$/;
const REQUEST_INPUT = /\b(req|request|ctx|event)\??\.(query|body|params?|headers|cookies|url|queryStringParameters)\b/;

/** Bounds on work for generated code, where each variable may be built from many others. */
const MAX_TEXT = 20_000;
const MAX_VALUES = 200;

/** Follows templates, concatenation and variables within one syntax tree. */
export class Composer {
  readonly variables: Variables;
  readonly #known = new Map<number, Composition>();

  constructor(variables: Variables) {
    this.variables = variables;
  }

  compose(expression: SgNode): Composition {
    const node = unwrap(expression);
    const known = this.#known.get(node.id());
    if (known) return known;
    // Set first, so that variables defined by each other end the descent.
    this.#known.set(node.id(), HARMLESS);
    const composition = this.#byKind(node);
    this.#known.set(node.id(), composition);
    return composition;
  }

  /** Whether a value is read from an HTTP request, directly or through its declaration. */
  fromRequest(value: SgNode): boolean {
    const declarator = this.variables
      .declarationOf(value)
      ?.ancestors()
      .slice(0, 3)
      .find((node) => node.is("variable_declarator"));
    return REQUEST_INPUT.test(declarator?.field("value")?.text() ?? value.text());
  }

  #byKind(node: SgNode): Composition {
    const kind = kindOf(node);
    if (HARMLESS_KIND.test(kind)) return HARMLESS;
    switch (kind) {
      case "string":
      case "string_fragment":
        return { text: literalText(node), values: [] };
      case "escape_sequence":
        return { text: " ", values: [] };
      case "template_string":
      case "template_substitution":
      case "spread_element":
        return this.#join(childrenOf(node));
      case "array":
        return this.#join(childrenOf(node), " ");
      case "ternary_expression":
        return this.#either([node.field("consequence"), node.field("alternative")]);
      case "binary_expression":
        return this.#binary(node);
      case "identifier":
      case "shorthand_property_identifier":
        return this.#variable(node);
      case "member_expression":
      case "subscript_expression":
        return this.#member(node);
      case "call_expression": {
        const call = asCall(node);
        if (!call)
          return node.field("function")?.text() === "String.raw" ? this.#join([node.field("arguments")]) : HARMLESS;
        return this.#call(call) ?? runTimeValue(node);
      }
      default:
        return runTimeValue(node);
    }
  }

  #binary(node: SgNode): Composition {
    const operator = node.field("operator")?.text() ?? "";
    if (operator === "&&") return this.#join([node.field("right")]);
    if (operator === "||" || operator === "??") return this.#either([node.field("left"), node.field("right")]);
    if (operator !== "+") return HARMLESS;
    // A loop, as a long concatenation is a tree as deep as it has terms.
    const terms: (SgNode | null)[] = [];
    let rest: SgNode | null = node;
    for (; rest?.field("operator")?.text() === operator && rest.is("binary_expression"); rest = rest.field("left")) {
      terms.push(rest.field("right"));
    }
    return this.#join([rest, ...terms.reverse()]);
  }

  #variable(name: SgNode): Composition {
    const own = HARMLESS_NAME.test(name.text()) ? HARMLESS : runTimeValue(name);
    const parts = this.variables.sourcesOf(name).map((source) => (source === name ? own : this.compose(source)));
    const whole = concatenate(parts, " ");
    // A variable that only passes a value on is blamed where it is spliced in, not where it is set.
    const passesOn = whole.values.length > 0 && !parts.some(isSpliced);
    return passesOn ? { text: whole.text, values: [name] } : whole;
  }

  #member(node: SgNode): Composition {
    if (node.field("property")?.text() === "length" || HARMLESS_NAME.test(node.text())) return HARMLESS;
    // Looking up a table of constants is the usual way to allow a column name.
    const table = this.variables.initialOf(node.field("object") ?? node);
    const entries = /^(object|array)$/.test(kindOf(table)) ? childrenOf(table) : [];
    const choices = this.#join(entries.map((entry) => entry.field("value") ?? entry));
    return entries.length > 0 && choices.values.length === 0 ? HARMLESS : runTimeValue(node);
  }

  #call({ name, receiver, args }: Call): Composition | undefined {
    if (HARMLESS_CALL.test(name)) return HARMLESS;
    if (KEEPS_TEXT.test(name) && receiver) return this.compose(receiver);
    if (name === "String" || name === "fill") return this.#join(args.slice(0, 1));
    if (receiver?.text() === "path" || (name === "format" && receiver?.text() === "util")) return this.#join(args);
    if ((name === "join" || name === "concat") && receiver) {
      const list = this.compose(receiver);
      return name === "join" ? list : concatenate([list, this.#join(args)], "");
    }
    if (/^replace(All)?$/.test(name) && receiver) return this.#join([receiver, args[1]]);
    // `ids.map(() => "?")` yields its callback's text, whatever the list holds.
    const body = name === "map" ? args[0]?.field("body") : undefined;
    if (!body) return undefined;
    return this.#join([body.is("statement_block") ? body.find("return $VALUE")?.getMatch("VALUE") : body]);
  }

  /** A choice between a value and a constant, as in `name || "guest"`, splices nothing. */
  #either(nodes: (SgNode | null)[]): Composition {
    const parts = nodes.flatMap((node) => (node ? [this.compose(node)] : []));
    const whole = concatenate(parts, " ");
    return whole.values.length > 0 && !parts.some(isSpliced) ? { ...whole, text: HOLE } : whole;
  }

  #join(nodes: (SgNode | null | undefined)[], separator = ""): Composition {
    const parts = nodes.flatMap((node) => (node ? [this.compose(node)] : []));
    // In `$${n}` the value numbers a placeholder.
    const numbered = parts.map((part, index) =>
      /[\s(,=]\$$|^\$$/.test(parts[index - 1]?.text ?? "") ? HARMLESS : part,
    );
    return concatenate(numbered, separator);
  }
}

/** Whether run-time values are mixed with fixed text, rather than passed on whole. */
export function isSpliced({ text, values }: Composition): boolean {
  return values.length > 0 && text.replaceAll(HOLE, "").trim() !== "";
}

function runTimeValue(node: SgNode): Composition {
  return { text: HOLE, values: [node] };
}

function concatenate(parts: Composition[], separator: string): Composition {
  return {
    text: parts
      .map((part) => part.text)
      .join(separator)
      .slice(0, MAX_TEXT),
    values: [...new Set(parts.flatMap((part) => part.values))].slice(-MAX_VALUES),
  };
}
