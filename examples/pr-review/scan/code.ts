import { extname } from "node:path";
import { Lang, parse, type SgNode } from "@ast-grep/napi";
import { Composer } from "./composition.ts";
import { evalInCall } from "./eval.ts";
import type { Flaw } from "./flaw.ts";
import { originOf } from "./origin.ts";
import { parseFragment } from "./parse-fragment.ts";
import type { NewSide } from "./passages.ts";
import type { Finding } from "./report.ts";
import { shellInCall } from "./shell-injection.ts";
import { sqlInCall, sqlInStatement } from "./sql-injection.ts";
import { asCall, findKinds } from "./syntax.ts";
import { Variables } from "./variables.ts";

export function languageOf(file: string): Lang | undefined {
  const extension = extname(file).toLowerCase();
  if (/^\.([mc]?js|jsx)$/.test(extension)) return Lang.JavaScript;
  if (/^\.[mc]?ts$/.test(extension)) return Lang.TypeScript;
  return extension === ".tsx" ? Lang.Tsx : undefined;
}

export function findCodeFlaws(file: string, lang: Lang, { passages, added, whole }: NewSide): Finding[] {
  return passages.flatMap(({ firstLine, text }) => {
    const root = whole ? parse(lang, text).root() : parseFragment(lang, text);
    const addedLineOf = (node: SgNode): number | undefined => {
      const { start, end } = node.range();
      for (let line = firstLine + start.line; line <= firstLine + end.line; line++) {
        if (added.has(line)) return line;
      }
      return undefined;
    };
    return [...flawsIn(root)].flatMap(({ values, sites, rule, severity, message }): Finding[] => {
      // The line to mend is the one with the value; failing that, whichever part the change added.
      const line = [...values, ...sites].map(addedLineOf).find((found) => found !== undefined);
      return line === undefined ? [] : [{ file, line, rule, severity, message }];
    });
  });
}

function* flawsIn(root: SgNode): Generator<Flaw> {
  const composer = new Composer(new Variables(root));
  for (const node of findKinds(root, "call_expression", "new_expression")) {
    const call = asCall(node);
    if (!call || call.args.length === 0 || isMethodHead(node)) continue;
    const origin = originOf(call.callee, composer.variables);
    const flaw = shellInCall(call, origin, composer) ?? evalInCall(call, origin, composer) ?? sqlInCall(call, composer);
    if (flaw) yield flaw;
  }
  const storing = [
    "variable_declarator",
    "assignment_expression",
    "augmented_assignment_expression",
    "return_statement",
  ];
  for (const statement of findKinds(root, ...storing)) {
    const flaw = sqlInStatement(statement, composer);
    if (flaw) yield flaw;
  }
}

/** Cut off from its class, the method `eval(x) { ... }` parses as a call and then a block. */
function isMethodHead(call: SgNode): boolean {
  const next = call.parent()?.next();
  return Boolean(
    call.parent()?.is("expression_statement") &&
      next?.is("statement_block") &&
      next.range().start.line === call.range().end.line,
  );
}
