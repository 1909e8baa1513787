/** The start of a text, with no half of a surrogate pair at its end. */
export const startOf = (text: string, length: number): string =>
  text.slice(0, Math.max(0, length)).replace(/[\ud800-\udbff]$/, "");

const NOTICE = "… [cut here: the text goes on]";

/** The text, or as much of it as leaves room for a notice that it was cut. The result has at most `max` characters. */
export const cutText = (text: string, max: number): string =>
  text.length <= max ? text : startOf(text, max - NOTICE.length) + NOTICE;
