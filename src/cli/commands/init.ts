import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join, parse, resolve } from "node:path";
import type { Command } from "commander";
import { notEmpty, wholeNumber } from "../input.ts";
import { examples } from "../layout.ts";
import { print, printJson } from "../output.ts";
import { DEFAULT_CONFIG } from "../sign-in.ts";

const WRITE_ERRORS: Record<string, string> = {
  EEXIST: "it exists already, and init never overwrites; name another file with --config",
  ENOENT: "its folder does not exist",
  EACCES: "permission denied",
};

const STARTER_POLICY = `// Policies only restrict: whatever none of them forbids is allowed.
// \`legate policy schema\` shows what they can see, \`legate policy check\` validates them,
// and \`legate policy reload\` puts them in force.

// A forbid denies:
// @id("at-most-two-hops")
// forbid (principal, action == Action::"delegate", resource) when { context.depth > 2 };

// With @approval, it holds the request for a member of that group who is not in its chain:
// @id("assistant-needs-approval") @approval("reviewers")
// forbid (principal, action == Action::"delegate", resource == Agent::"assistant");
`;

/** Named after the config, so that two hubs in one folder share no database. */
const databaseFor = (config: string): string => `${parse(config).name.replace(/[^\w.-]/g, "-")}.db`;

const secret = (): string => `"${randomBytes(32).toString("base64url")}"`;

function starterConfig(port: number, database: string): string {
  return `# This file holds secrets: keep it out of version control, or write "\${NAME}" to read one from the environment.
url: http://127.0.0.1:${port} # the public base URL, and the issuer of tokens
listen: 127.0.0.1:${port}
database: ./${database} # or postgres://…
encryptionKey: { file: ./${database}.key } # the database is useless without it: back it up, apart from the database
policies: ./policies # a folder of .cedar files

users:
  - id: admin
    apiKey: ${secret()}
    groups: [admin] # manages the hub and reads every room
    scope: ["*"] # the most that this user can hand to an agent
  - id: reviewer # nobody approves their own request, so it takes a second person
    apiKey: ${secret()}
    groups: [reviewers]

agents:
  - id: assistant # start it with: legate run assistant -- node agent.mjs
    url: http://127.0.0.1:${port + 1}
    secret: ${secret()}
    scope: ["*"] # the most that it can be handed: narrow this to its skills, as in "security-scan:*"
    delegatesTo: [] # the agents that it may hand work on to

resources:
  - id: api # an API behind legate/guard
    url: http://127.0.0.1:${port + 2}
    secret: ${secret()}
    scope: ["api:*"]
`;
}

function writing(path: string, write: () => void): void {
  try {
    write();
  } catch (error) {
    const { code = "", message } = error as NodeJS.ErrnoException;
    throw new Error(`cannot write ${path}: ${WRITE_ERRORS[code] ?? message}`);
  }
}

function init({ config, port, json }: { config: string; port: number; json?: boolean }): void {
  const database = databaseFor(config);
  // "wx" also refuses to follow a link that stands in the file's place.
  writing(config, () => writeFileSync(config, starterConfig(port, database), { flag: "wx", mode: 0o600 }));
  const key = join(dirname(config), `${database}.key`);
  // One that is there may guard a database already.
  if (!existsSync(key))
    writing(key, () =>
      writeFileSync(key, `${randomBytes(32).toString("base64url")}\n`, { flag: "wx", mode: 0o600, flush: true }),
    );
  const policies = join(dirname(config), "policies");
  writing(policies, () => {
    mkdirSync(policies, { recursive: true });
    if (readdirSync(policies).length === 0)
      writeFileSync(join(policies, "example.cedar"), STARTER_POLICY, { flag: "wx" });
  });
  const start = config === DEFAULT_CONFIG ? "legate serve" : `legate serve --config ${config}`;
  if (json) printJson({ config: resolve(config), url: `http://127.0.0.1:${port}` });
  else
    print(
      `Wrote ${config} and ${key}. They hold secrets, so keep them out of version control.\nStart the hub with: ${start}`,
    );
}

export function registerInit(program: Command): void {
  program
    .command("init")
    .description("write a working config, with generated secrets, an encryption key, and a folder for policies")
    .option("-c, --config <file>", "the file to write", notEmpty, DEFAULT_CONFIG)
    .option(
      "--port <port>",
      "the hub's port; the sample agent and resource get the next two ports",
      wholeNumber(1, 65_533),
      7420,
    )
    .option("--json", "print {config, url}")
    .addHelpText("after", examples("legate init", "legate init --config staging.yaml --port 8420"))
    .action(init);
}
