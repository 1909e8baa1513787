import { hash } from "node:crypto";
import { statSync } from "node:fs";
import { hostname } from "node:os";
import { basename, resolve } from "node:path";
import type { Command } from "commander";
import { ID_PATTERN } from "../../authority/ids.ts";
import { isFile } from "../../net/follow-files.ts";
import { readSecretFile } from "../../net/secret-file.ts";
import type { CurrentTls, TlsSources } from "../../net/tls-files.ts";
import { REPLICA_PATTERN } from "../../net/tunnel/frames.ts";
import type { AcpOptions } from "../../sdk/connector/acp/index.ts";
import type { Backend, ConnectorEvent } from "../../sdk/connector/index.ts";
import type { Credentials } from "../../sdk/credentials.ts";
import { UsageError } from "../failure.ts";
import { notEmpty, wholeNumber } from "../input.ts";
import { examples } from "../layout.ts";
import { note, print } from "../output.ts";
import { credentialsFor, type SignInOptions, withSignIn } from "../sign-in.ts";
import { interruption } from "../signals.ts";
import { followDashes, serverEnvironment, withServerEnvironment } from "../stdio-server.ts";

interface Options extends SignInOptions {
  replica?: string;
  credential?: string[];
  dpop?: boolean;
  cert?: string;
  key?: string;
  ca?: string;
  agentCert?: string;
  agentKey?: string;
  agentCa?: string;
  env?: string[];
  maxProcesses?: number;
  idle?: number;
  cwd?: string;
  approvers?: string;
  json?: boolean;
}

function tlsFrom(cert?: string, key?: string, ca?: string): TlsSources | undefined {
  if ((cert === undefined) !== (key === undefined))
    throw new UsageError(
      "a certificate and its key go together; pass --cert with --key, and --agent-cert with --agent-key",
    );
  const named = (file?: string) => (file === undefined ? undefined : { file });
  return (cert ?? ca) ? { cert: named(cert), key: named(key), ca: named(ca) } : undefined;
}

async function readTls(sources: TlsSources): Promise<CurrentTls> {
  const { followTls } = await import("../../net/tls-files.ts");
  try {
    return followTls(sources, { info: note, warn: note });
  } catch (error) {
    throw new UsageError((error as Error).message);
  }
}

const STDIO_DEFAULTS = { maxProcesses: 32, idle: 600 };
const ACP_DEFAULTS = { maxProcesses: 8 };

function refuseOptions(options: Options, names: (keyof Options)[], reason: string): void {
  const given = names.find((name) => options[name] !== undefined);
  if (given) throw new UsageError(`--${given.replace(/[A-Z]/g, "-$&").toLowerCase()} ${reason}`);
}

function agentUrl([given = "", ...more]: string[]): string {
  const url = /^https?:\/\//i.test(given) ? URL.parse(given) : null;
  if (!url || url.username || url.password)
    throw new UsageError(
      "the agent's URL must start with http:// or https://, and hold no user name or password; a command goes after --",
    );
  if (more.length > 0) throw new UsageError("name only one agent");
  return url.href;
}

async function agentAt(url: string, options: Options): Promise<Backend> {
  const sources = tlsFrom(options.agentCert, options.agentKey, options.agentCa);
  const { Forwarder } = await import("../../sdk/connector/forward.ts");
  return new Forwarder({ url, tls: sources && (await readTls(sources)), credentials: options.credential });
}

type Environment = Awaited<ReturnType<typeof serverEnvironment>>;

async function stdioServer(
  words: string[],
  options: Options,
  replica: string,
  { env, secrets }: Environment,
): Promise<Backend> {
  refuseOptions(options, ["cwd", "approvers"], "is only for a coding agent, and this id is not an agent's");
  const [command, ...args] = words as [string, ...string[]];
  const { maxProcesses, idle } = { ...STDIO_DEFAULTS, ...options };
  const { Masker } = await import("../../hub/maintenance/masker.ts");
  const { StdioBridge } = await import("../../sdk/connector/stdio/bridge.ts");
  const masker = new Masker(secrets);
  const log = (line: string): void => note(`server: ${masker.text(line)}`);
  const mask = <T>(value: T): T => masker.json(value);
  return new StdioBridge({ command, args, env, log, mask, maxProcesses, idleMs: idle * 1000 }, replica);
}

function folderAt(given: string): string {
  try {
    if (statSync(given).isDirectory()) return resolve(given);
  } catch {
    // The same advice serves.
  }
  throw new UsageError(`--cwd: there is no folder ${given}`);
}

async function codingAgent(
  words: string[],
  options: Options,
  { env, secrets }: Environment,
  connection: Pick<AcpOptions, "credentials" | "replica" | "signal" | "report">,
): Promise<void> {
  refuseOptions(options, ["idle"], "is only for a stdio MCP server; a coding agent's process ends with its task");
  const [program, ...args] = words as [string, ...string[]];
  const { maxProcesses, approvers, cwd = process.cwd() } = { ...ACP_DEFAULTS, ...options };
  const { Masker } = await import("../../hub/maintenance/masker.ts");
  const { serveAcpAgent } = await import("../../sdk/connector/acp/index.ts");
  const log = (line: string): void => note(`agent: ${line}`);
  // A path means what it meant where it was typed, and never a file in the folder that the agent changes.
  const command = { command: basename(program) === program ? program : resolve(program), args, env, cwd, log };
  const maskWith = (more: string[]) => new Masker([...secrets, ...more]);
  await serveAcpAgent({ ...connection, command, approvers, maxProcesses, maskWith });
}

async function connect(words: string[], options: Options): Promise<void> {
  const isCommand = followDashes(words) && !/^https?:\/\//i.test(words[0] as string);
  if (isCommand)
    refuseOptions(options, ["credential", "agentCert", "agentKey", "agentCa"], "is only for an agent at a URL");
  else
    refuseOptions(
      options,
      ["env", "maxProcesses", "idle", "cwd", "approvers"],
      "is only for a command, which goes after --",
    );
  if (options.approvers !== undefined && !ID_PATTERN.test(options.approvers))
    throw new UsageError("--approvers takes the name of one group");
  const target = isCommand ? JSON.stringify([options.cwd ?? process.cwd(), words]) : agentUrl(words);
  // The same at each start, so that a new connector beside the same agent gets that agent's tasks back.
  const { replica = hash("sha256", `${hostname()} ${target}`, "hex").slice(0, 16) } = options;
  if (!REPLICA_PATTERN.test(replica)) throw new UsageError("--replica must be 1 to 64 letters, digits or . _ -");
  const tls = tlsFrom(options.cert, options.key, options.ca);
  if (tls) await readTls(tls);
  const agent = isCommand ? undefined : await agentAt(target, options);
  const credentials: Credentials = {
    ...(await credentialsFor(options)),
    tls,
    binding: options.dpop ? "dpop" : undefined,
  };
  const { secret } = credentials;
  const environment = await serverEnvironment(options.env, isFile(secret) ? readSecretFile(secret.file) : secret);
  const signal = interruption();
  const { HubLink } = await import("../../sdk/hub-link.ts");
  const { kindAtHub, stayConnected } = await import("../../sdk/connector/index.ts");
  const link = new HubLink(credentials);

  function report(event: ConnectorEvent): void {
    if (options.json) print(JSON.stringify({ ...event, replica }));
    else if (event.event === "connected") print(`${link.id} is connected to ${link.url}, as replica ${replica}`);
    else note(`${event.event === "waiting" ? "Waiting" : "Disconnected"}: ${event.cause}`);
  }
  async function serve(): Promise<void> {
    const kind = isCommand ? await kindAtHub({ link, signal, report }) : undefined;
    if (signal.aborted) return;
    if (kind === "user")
      throw new Error("it is a user; name an agent or a resource that has connect: true, with --id or --as");
    if (kind === "agent") return codingAgent(words, options, environment, { credentials, replica, signal, report });
    const backend = agent ?? (await stdioServer(words, options, replica, environment));
    await stayConnected({ link, backend, replica, signal, report });
  }
  await serve().catch((error: Error) => {
    throw error instanceof UsageError ? error : new Error(`${link.id} cannot connect: ${error.message}`);
  });
}

export function registerConnect(program: Command): void {
  withServerEnvironment(withSignIn(program.command("connect")))
    .usage("[options] <url> | [options] -- <command...>")
    .description("connect a local agent, a coding agent or a stdio MCP server to the hub, with no inbound port")
    .argument(
      "<target...>",
      "the URL of an agent or of its card; or, after --, the command that starts a coding agent or a stdio MCP server",
    )
    .option(
      "--max-processes <count>",
      `the most processes at once (default: ${STDIO_DEFAULTS.maxProcesses} of a server, ${ACP_DEFAULTS.maxProcesses} of a coding agent)`,
      wholeNumber(1, 1_024),
    )
    .option(
      "--idle <seconds>",
      `stop a server process that is unused for this long (default: ${STDIO_DEFAULTS.idle})`,
      wholeNumber(1, 86_400),
    )
    .option("--cwd <folder>", "where a coding agent works (default: the current folder)", folderAt)
    .option(
      "--approvers <group>",
      "who decides a coding agent's permission requests (default: the user who started the work)",
      notEmpty,
    )
    .option(
      "--replica <name>",
      "a name for this copy of the agent (default: from the host's name and the URL)",
      notEmpty,
    )
    .option("--credential <name...>", "a header or query parameter for the agent's API key, if its card names none")
    .option("--dpop", "bind the login token to a key of this process")
    .option("--cert <file>", "a client certificate for the hub", notEmpty)
    .option("--key <file>", "the private key of that certificate", notEmpty)
    .option("--ca <file>", "the CA certificates with which to verify the hub", notEmpty)
    .option("--agent-cert <file>", "a client certificate for the agent", notEmpty)
    .option("--agent-key <file>", "the private key of that certificate", notEmpty)
    .option("--agent-ca <file>", "the CA certificates with which to verify the agent", notEmpty)
    .option("--json", "print {event, cause, replica}, one a line")
    .addHelpText(
      "after",
      examples(
        "legate connect http://127.0.0.1:9999 --hub https://hub.example.com --id scanner",
        "legate connect --id files -- mcp-server-filesystem /srv/files",
        "legate connect --id coder --cwd /srv/repo --env GEMINI_API_KEY -- gemini --acp",
      ),
    )
    .action(connect);
}
