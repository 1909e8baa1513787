import { existsSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { loadConfig } from "legate/hub";
import { expect, test } from "vitest";
import { program } from "../../src/cli/program.ts";
import { loadPolicies } from "../../src/hub/maintenance/policy-check.ts";
import { certificateFor } from "../support/certificates.ts";
import { tempFolder } from "../support/databases.ts";
import { blocksIn, blocksOf, PAGES, tokensOf } from "./pages.ts";

const folder = tempFolder();
const { cert, key } = certificateFor("/CN=hub");
writeFileSync(join(folder, "tls.crt"), cert);
writeFileSync(join(folder, "tls.key"), key);
writeFileSync(join(folder, "secret"), "ab".repeat(32));
const TOKENS = new Map(PAGES.map((page) => [page, tokensOf(page)]));
const ofType = (page, ...types) => TOKENS.get(page).filter(({ type }) => types.includes(type));

/** As GitHub makes them. */
const anchorsOf = (page) =>
  ofType(page, "heading").map(({ text }) =>
    text
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
const ANCHORS = new Map(PAGES.map((page) => [page, anchorsOf(page)]));

test.each(PAGES)("%s: each link leads somewhere, and no two headings share an anchor", (page) => {
  const broken = ofType(page, "link", "image").filter(({ href }) => {
    if (href.startsWith("https://")) return false;
    const [path, anchor] = href.split("#");
    const target = path ? join(dirname(page), path) : page;
    return anchor === undefined ? !existsSync(target) : !ANCHORS.get(target)?.includes(anchor);
  });
  expect(broken.map(({ href }) => href)).toEqual([]);
  expect(ANCHORS.get(page).filter((anchor, index, all) => all.indexOf(anchor) < index)).toEqual([]);
});

test("each path of the source that a page names is there", () => {
  const paths = PAGES.flatMap((page) => ofType(page, "codespan"))
    .map(({ text }) => text)
    .filter((text) => /^(src|scripts|deploy|tests|console|fuzz|bench|chaos|examples|docs|\.ci)\/[\w./-]*$/.test(text));
  expect(paths).toContain("src/hub/platform/journal/entry.ts");
  expect(paths.filter((path) => !existsSync(path))).toEqual([]);
});

test("the README or the index of the docs lists every page", () => {
  const listed = ["README.md", "docs/README.md"].flatMap((index) =>
    ofType(index, "link").map(({ href }) => join(dirname(index), href)),
  );
  expect(PAGES.filter((page) => !listed.includes(page))).toEqual(["README.md"]);
});

test("every code block is in a language that these tests know", () => {
  const languages = new Set(PAGES.flatMap(blocksOf).map(({ lang }) => lang));
  expect([...languages].sort()).toEqual(["cedar", "js", "json", "mermaid", "python", "sh", "text", "ts", "yaml"]);
});

test.each(blocksIn("yaml"))("the config in $page, $heading, loads", ({ text }) => {
  const file = join(folder, "legate.yaml");
  const sample = text.replace(/(?<=\$\{file:)[^}]+/g, "secret");
  writeFileSync(file, /^url:/m.test(text) ? sample : `url: http://127.0.0.1:7420\n${sample}`);
  const given = { DATABASE_URL: "postgres://127.0.0.1/legate", ENCRYPTION_KEY: "ab".repeat(32) };
  Object.assign(given, { SLACK_WEBHOOK_URL: "https://slack.example/hook", TICKETS_SECRET: "A".repeat(32) });
  given.ARCHIVE_SECRET = Buffer.alloc(32).toString("base64");
  const env = new Proxy(given, { get: (_, name: string) => given[name] ?? `the-value-of-${name}` });
  expect(() => loadConfig(file, env)).not.toThrow();
});

test.each(blocksIn("cedar"))("the policy in $page, $heading, is valid", async ({ text }) => {
  const file = join(folder, "sample.cedar");
  writeFileSync(file, text);
  expect(await loadPolicies(file)).toMatchObject({ set: { policies: [expect.anything()], warnings: [] } });
});

/** The words of a command line that name no command or option of `legate`. */
function unknownIn(line) {
  let command = program;
  const words = line
    .replace(/"[^"]*"/g, "TEXT")
    .split(/ (?:--|#|\||&&) /)[0]
    .split(/[\s[\]]+/);
  while (command.commands.length > 0 && /^[a-z]/.test(words[0] ?? "")) {
    const name = words.shift();
    command = command.commands.find((known) => known.name() === name);
    if (!command) return [name];
  }
  const options = ["--help", ...command.options.map(({ long }) => long)];
  return words.filter((word) => /^--\w/.test(word) && !options.includes(word));
}

test("each command and option that a page shows exists", () => {
  const lines = PAGES.flatMap((page) => ofType(page, "code", "codespan"))
    .filter(({ lang }) => lang === undefined || /^sh\b/.test(lang))
    .flatMap(({ text }) => [...text.matchAll(/(?:^|npx |\| )legate (.+)/gm)].map(([, line]) => line));
  expect(lines.length).toBeGreaterThan(50);
  expect(["audit prove", "send a --skil b"].map(unknownIn)).toEqual([["prove"], ["--skil"]]);
  expect(lines.filter((line) => unknownIn(line).length > 0)).toEqual([]);
});

test("the README's first commands are those of how-to pages", () => {
  const linesOf = (page) => blocksOf(page).flatMap(({ text }) => text.split("\n"));
  const followed = ["docs/how-to/existing-agents.md", "docs/how-to/tools.md"].flatMap(linesOf);
  expect(followed).toEqual(expect.arrayContaining(linesOf("README.md")));
});
