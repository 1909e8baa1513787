import fc from "fast-check";
import { expect, test } from "vitest";
import { askersOf, findMentions, mentionedNames, withoutAddress } from "./mention-text.ts";

test.each([
  ["@bot, look. cc @ada@corp and (@far~acme).", ["bot", "ada@corp", "far~acme"]],
  ["请@bot帮忙 @José", ["bot", "José"]],
  ["me@bot josé@bot a.b+c@bot.example", []],
  ["https://example.com/@bot @types/node \\@bot", []],
  ["`@a` ``x ` @b`` @c `one\n@d`", ["c"]],
  ["a ` b @bot\n\n` c", ["bot"]],
  ["```js\n@a\n\n~~~\n@b\n```\n@c", ["c"]],
  ["````\n```\n@a\n````\n@b\n~~~\n@c", ["b"]],
  ["> ```\n> @a\n> ```\n- ```\n  @b\n  ```\n```@c``` @d", ["d"]],
  ["see:\r\n\r\n    @a\r\n\t@b\r\nand\r\n    @c", ["c"]],
])("%j mentions %j", (text, names) => expect(mentionedNames(text)).toEqual(names));

test("a mention's place is where it stands in the text, and a fence around any text silences it", () => {
  const pieces = fc.constantFrom("@bot", "@", "`", "```", "~~~", "\n", " ", "    ", "a", "😀", "://", "\\");
  const property = fc.property(fc.array(pieces, { maxLength: 20 }), (all) => {
    const text = all.join("");
    for (const { name, start, end } of findMentions(text)) expect(text.slice(start, end)).toBe(`@${name}`);
    const fence = "`".repeat(61);
    expect(mentionedNames(`${fence}\n${text}\n${fence}\n@last`)).toEqual(["last"]);
  });
  fc.assert(property, { seed: 23, numRuns: 500 });
});

test.each([
  [" @bot: the second", "the second"],
  ["ask @bot", "ask @bot"],
  ["@bot", "@bot"],
])("%j without its address is %j", (text, rest) => expect(withoutAddress(text)).toBe(rest));

test.each([
  ["ada", ["planner", "coder"]],
  ["planner", ["coder"]],
  ["grace", ["planner", "coder"]],
])("the askers of a question for %s are %j", (to, askers) =>
  expect(askersOf({ chain: ["ada", "planner", "coder"], to })).toEqual(askers),
);
