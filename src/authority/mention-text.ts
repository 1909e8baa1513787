/** Where a person's text mentions someone. The hub and the console read a message alike. */

export interface Mention {
  name: string;
  /** The position of its `@`, and the position after its last character. */
  start: number;
  end: number;
}

/** Scripts that are written without spaces may stand right beside a mention, so only Latin letters continue a word. */
const LETTER = String.raw`\w\p{Script=Latin}\p{M}`;
const NAME = `[${LETTER}](?:[${LETTER}.@+-]{0,126}[${LETTER}])?(?:~[a-z](?:[a-z0-9-]{0,30}[a-z0-9])?)?`;
/** A URL is matched too, so that no `@` within it is. */
const MENTION = new RegExp(String.raw`://\S+|(?<![${LETTER}.@+\\-])@(${NAME})(/\w)?`, "gu");
const FENCE = /^[\s>]*(?:(?:[-*+]|\d{1,9}[.)]) +)?(`{3,}(?![^`]*`)|~{3,})(.*)/s;

const blank = (text: string): string => text.replace(/[^\n]/g, " ");

function withoutBlocks(text: string): string {
  let fence: string | undefined;
  let inParagraph = false;
  const lines = text.split("\n").map((line) => {
    const [, mark, rest] = FENCE.exec(line) ?? [];
    const isCode = fence !== undefined || mark !== undefined || (!inParagraph && /^(?: {4}|\t)/.test(line));
    if (fence === undefined) fence = mark;
    else if (mark?.startsWith(fence) && rest?.trim() === "") fence = undefined;
    inParagraph = !isCode && line.trim() !== "";
    return isCode ? blank(line) : line;
  });
  return lines.join("\n");
}

/** As in CommonMark, a span ends at the next run of as many backticks, within its paragraph. */
const SPAN = /(?<![`\\])(`+)(?!`)(?:(?!\n[^\S\n]*\n).)*?(?<!`)\1(?!`)/gs;

/** Each `@name` that is outside code, URLs and email addresses, and is not a package such as `@types/node`. */
export function findMentions(text: string): Mention[] {
  const prose = withoutBlocks(text).replace(SPAN, blank);
  return [...prose.matchAll(MENTION)].flatMap(({ 1: name, 2: path, index: start }) =>
    name === undefined || path ? [] : { name, start, end: start + 1 + name.length },
  );
}

export const mentionedNames = (text: string): string[] => [...new Set(findMentions(text).map(({ name }) => name))];

/** The text without the mention that opens it: "@bot, the second" gives "the second". */
export function withoutAddress(text: string): string {
  const [first] = findMentions(text);
  const rest = first && text.slice(0, first.start).trim() === "" && text.slice(first.end).replace(/^[,:]?\s*/, "");
  return rest || text;
}

/** The agents whose mention may be a reply to this question: the one that asks, and those that passed it up. */
export const askersOf = ({ chain, to }: { chain: string[]; to: string }): string[] =>
  chain.slice(Math.max(1, chain.indexOf(to) + 1));

/** Says that a message could not continue a conversation. `previous` is how the task before it stood. */
export function whyNewConversation(agent: string, previous: string): string {
  const why = previous === "awaiting_approval" ? "was still awaiting approval" : "had not been answered";
  return `This started a new conversation with ${agent}, because the previous request ${why}. The agent may not know what was said before.`;
}
