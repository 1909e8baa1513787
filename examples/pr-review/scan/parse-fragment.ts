import { type Lang, parse, type SgNode } from "@ast-grep/napi";

const CODE_TOKEN =
  /\/\/.*|\/\*[\s\S]*?(?:\*\/|$)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(?<=[(,=:!&|?] ?)\/(?:\\.|[^/\\\n])+\/|[()[\]{}`]/g;
const TEMPLATE_TOKEN = /\\[\s\S]|\$\{|`/g;
const CLOSERS: Record<string, string> = { "(": ")", "[": "]", "{": "}", "${": "}", "`": "`" };
const OPENERS: Record<string, string> = { ")": "_(", "]": "[", "}": "_=>{" };

/** What a hunk may begin in the middle of, with no closing bracket of its own to show it. */
const SURROUNDINGS = ["", "class _{", "class _{_(){", "_={", "if(_){", "switch(_){", "try{"];

/**
 * Parses a hunk, which may begin and end anywhere, by supplying the brackets that it lacks: left to
 * itself, the parser drops a call that is never closed. Line numbers stay as they are.
 */
export function parseFragment(lang: Lang, text: string): SgNode {
  let best: { root: SgNode; errors: number } | undefined;
  for (const source of completions(text)) {
    const root = parse(lang, source).root();
    const errors = root.findAll({ rule: { kind: "ERROR" } }).reduce((sum, node) => sum + node.text().length, 0);
    if (!best || errors < best.errors) best = { root, errors };
    if (errors === 0) break;
  }
  return best?.root ?? parse(lang, text).root();
}

function* completions(text: string): Generator<string> {
  const commentEnd = text.search(/(^|\s)\*+\/\s*$/m);
  const endsComment = commentEnd >= 0 && !text.slice(0, commentEnd).includes("/*");
  const allComment = text.split("\n").every((line) => /^\s*(\*( |$)|$)/.test(line));
  const body = endsComment || allComment ? `/* ${text}` : text;
  // An odd backtick either opens a template or closes one that began above the hunk.
  const bodies = missingBrackets(body).after.includes("`") ? [body, `\`${body}`] : [body];
  for (const surrounding of SURROUNDINGS) {
    for (const candidate of bodies) {
      const { before, after } = missingBrackets(surrounding + candidate);
      yield `${before}${surrounding}${candidate}\n${after}`;
    }
  }
}

function missingBrackets(text: string): { before: string; after: string } {
  const open: string[] = [];
  let before = "";
  for (let index = 0; ; ) {
    const pattern = open.at(-1) === "`" ? TEMPLATE_TOKEN : CODE_TOKEN;
    pattern.lastIndex = index;
    const token = pattern.exec(text)?.[0];
    if (token === undefined) return { before, after: open.reverse().join("") };
    index = pattern.lastIndex;
    const [closer, opener] = [CLOSERS[token], OPENERS[token]];
    if (token === open.at(-1)) open.pop();
    else if (closer) open.push(closer);
    else if (opener && open.length === 0) before = opener + before;
    else if (token.startsWith("/*") && !token.endsWith("*/")) open.push("*/");
  }
}
