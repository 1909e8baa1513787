import { visible } from "../content/visible.ts";

const MAX_LETTERS = 32;

/**
 * A name that its owner chose, made safe to stand before a handle. It cannot hold the brackets or the @ of a handle of
 * its own, nor push the real one out of sight.
 */
export function shownName(name: string): string {
  const plain = name
    .normalize("NFKC")
    .replaceAll(/[\p{Ps}\p{Pe}]/gu, "")
    .replaceAll("@", " at ")
    .replaceAll(/[\p{Zs}\u2800\u115f\u1160]+/gu, " ")
    .replaceAll(/(\p{M}{3})\p{M}+/gu, "$1")
    .trim();
  const letters = [...visible(plain)];
  return letters.length > MAX_LETTERS ? `${letters.slice(0, MAX_LETTERS - 1).join("")}…` : letters.join("");
}
