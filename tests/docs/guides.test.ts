import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { expect, test } from "vitest";
import { closeAfter } from "../support/closing.ts";
import { tempFolder } from "../support/databases.ts";
import { freePort } from "../support/ports.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { blocksOf } from "./pages.ts";

// Follows docs/guides.md word for word, but for the ports. A block that starts with a file's name is saved, each line
// of a shell block is run, and a text block is what the command before it must print, with … for anything.

const cwd = tempFolder();
mkdirSync(join(cwd, "node_modules/.bin"), { recursive: true });
symlinkSync(resolve("."), join(cwd, "node_modules/legate"));
symlinkSync(resolve("node_modules/zod"), join(cwd, "node_modules/zod"));
// .ci/packed has the real install and the real npx, which would take longer to start than most commands take to run.
const bin = join(cwd, "node_modules/.bin");
symlinkSync(resolve("dist/src/cli/main.js"), join(bin, "legate"));
writeFileSync(join(bin, "npx"), '#!/bin/sh\nexec "$@"\n', { mode: 0o755 });
const env = { PATH: bin + delimiter + process.env.PATH, LEGATE_HOME: cwd };

const existing = closeAfter(await stockAgent());
const ports = { 9000: new URL(existing.url).port };
for (const port of [7420, 7421, 7422]) ports[port] = await freePort();
const onFreePorts = (text) => text.replace(/\b(9000|742[012])\b/g, (port) => ports[port]);

function start(line) {
  const child = spawn("sh", ["-c", `exec ${line}`], { cwd, env, stdio: ["ignore", "pipe", "pipe"] });
  const command = { stdout: "", output: "", exit: once(child, "close").then(([code]) => code) };
  child.stdout.setEncoding("utf8").on("data", (text) => (command.stdout += text));
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (command.output += text));
  return closeAfter(Object.assign(command, { close: () => child.kill("SIGINT") && command.exit }));
}

const patiently = (read) => expect.poll(read, { timeout: 60_000 });
const running = new Map();
const waiting = [];
let last;
let listedId;

async function type(line) {
  await running.get(line)?.close();
  last = start(line.replace(/ ID /, ` ${listedId} `));
  if (line.endsWith("# keeps running")) {
    running.set(line, last);
    await patiently(() => last.stdout || last.output).toMatch(/listening/i);
  } else if (line.endsWith("# keeps running until it is decided")) waiting.push(last);
  else expect(await last.exit, `${line}\n${last.output}`).toBe(0);

  if (line.includes(" list")) listedId = /^[\da-f-]{36}/m.exec(last.stdout)[0];
  const config = join(cwd, "legate.yaml");
  if (line.endsWith("legate init")) writeFileSync(config, onFreePorts(readFileSync(config, "utf8")));
}

function asPattern(text) {
  const escaped = text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  return new RegExp(escaped.replaceAll("\n…\n", "\n[^]*").replaceAll("…", ".*"));
}

const blocks = blocksOf("docs/guides.md");

test.each([...new Set(blocks.map(({ heading }) => heading))])("%s", async (guide) => {
  for (const block of blocks.filter(({ heading }) => heading === guide)) {
    const text = onFreePorts(block.text);
    if (block.lang === "sh") for (const line of text.split("\n")) await type(line);
    else if (block.lang === "text") await patiently(() => last.output).toMatch(asPattern(text));
    else writeFileSync(join(cwd, /^\/\/ (\S+)\n/.exec(text)[1]), text);
  }
  for (const command of waiting.splice(0)) expect(await command.exit, command.output).toBe(0);
});

test("the README's agent is the one that the guides run", () => {
  const agentIn = (found) => found.find(({ lang }) => lang === "js").text;
  expect(agentIn(blocksOf("README.md"))).toBe(agentIn(blocks));
});
