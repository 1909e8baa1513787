import { randomBytes } from "node:crypto";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { HubConfig } from "../../src/hub/index.ts";
import { freePort } from "../../tests/support/ports.ts";
import { type Cluster, findPostgres, startPostgres } from "../../tests/support/postgres.ts";
import { type AgentName, castOf, POLICY } from "./cast.ts";
import { Child, type Program } from "./child.ts";
import { type Ledger, startLedger } from "./ledger.ts";
import { Wire } from "./wire.ts";

const CLI = new URL("../../src/cli/main.js", import.meta.url);
const HUB = new URL("../../src/hub/index.js", import.meta.url);
const TEN_POLICIES = new URL("../../../bench/policies", import.meta.url);

export interface Node {
  port: number;
  child: Child;
}

/** The running parts, and the wires between them. */
export interface System {
  nodes: Node[];
  agents: Record<AgentName, Child>;
  postgres?: Cluster;
  wires: Record<"clients" | "agents" | "stock" | "library", Wire> & { database?: Wire };
  /** Where the SQLite file is. */
  data: string;
  secretOf(id: string): string;
  received(): string[];
  payments: string[];
  purchases: Ledger["purchases"];
}

/** All that a run sets up, so that it can be taken down again. */
export class Site {
  readonly folder: string = mkdtempSync(join(tmpdir(), "legate-chaos-"));
  readonly #closers: (() => unknown)[] = [() => rmSync(this.folder, { recursive: true, force: true })];

  keep<T>(part: T, close: (part: T) => unknown): T {
    this.#closers.push(() => close(part));
    return part;
  }

  subfolder(name: string): string {
    mkdirSync(join(this.folder, name), { recursive: true });
    return join(this.folder, name);
  }

  async clear(): Promise<void> {
    for (const close of this.#closers.splice(0).reverse()) await (async () => close())().catch(console.error);
  }
}

async function ownPostgres(site: Site): Promise<Cluster> {
  const bin = findPostgres();
  if (!bin) throw new Error("PostgreSQL was not found; install it, or set POSTGRES_BIN to the folder of initdb");
  return site.keep(await startPostgres(bin), (cluster) => cluster.stop());
}

export async function startSystem(
  site: Site,
  { database, nodes: count }: { database: "sqlite" | "postgres"; nodes: number },
  onCrash: (what: string) => void,
): Promise<System> {
  const wireTo = async (...ports: number[]): Promise<Wire> => site.keep(await Wire.to(...ports), (w) => w.close());
  const childOf = (program: Omit<Program, "log">): Child => {
    const log = join(site.subfolder("logs"), `${program.name}.log`);
    return site.keep(new Child({ ...program, log }, onCrash), (child) => child.retire());
  };
  const postgres = database === "postgres" ? await ownPostgres(site) : undefined;
  const ports = await Promise.all(Array.from({ length: count }, freePort));
  const agentPorts = { stock: await freePort(), library: await freePort() };
  const wires = {
    clients: await wireTo(...ports),
    agents: await wireTo(...ports),
    stock: await wireTo(agentPorts.stock),
    library: await wireTo(agentPorts.library),
    database: postgres && (await wireTo(postgres.port)),
  };
  const ledger = site.keep(await startLedger(), ({ close }) => close());
  const salt = randomBytes(24).toString("base64url");
  const secretOf = (id: string): string => `${id}-${salt}`;
  const [data, policies, receipts] = [
    site.subfolder("data"),
    site.subfolder("policies"),
    join(site.folder, "receipts"),
  ];
  cpSync(TEN_POLICIES, policies, { recursive: true });
  writeFileSync(join(policies, "gate.cedar"), POLICY);
  writeFileSync(receipts, "");

  const config: HubConfig = {
    url: wires.agents.url,
    database: postgres?.url.replace(`:${postgres.port}/`, `:${wires.database?.port}/`) ?? join(data, "legate.db"),
    encryptionKey: randomBytes(32).toString("base64url"),
    policies,
    // Shorter than a client waits for an answer.
    calls: { hold: "500ms" },
    outbound: { allow: ["127.0.0.1"], allowOnly: true },
    ...castOf(secretOf, { stock: wires.stock.url, library: wires.library.url, ledger: ledger.url }),
  };
  const nodes = ports.map((port, index) => {
    const file = join(site.folder, `hub-${index}.yaml`);
    writeFileSync(file, JSON.stringify({ ...config, listen: `127.0.0.1:${port}` }));
    const program = { script: CLI, args: ["serve", "--config", file], env: { CHAOS_PRELOAD: HUB.href } };
    return { port, child: childOf({ name: `hub-${index}`, ...program }) };
  });
  const agentOf = (name: AgentName): Child =>
    childOf({
      name,
      script: new URL(`../agents/${name === "stock" ? name : "library"}.js`, import.meta.url),
      args: name === "connected" ? [] : [String(agentPorts[name]), wires[name].url],
      env: { CHAOS_RECEIPTS: receipts, LEGATE_HUB: config.url, LEGATE_ID: name, LEGATE_SECRET: secretOf(name) },
    });
  const agents = { stock: agentOf("stock"), library: agentOf("library"), connected: agentOf("connected") };
  await Promise.all([...Object.values(agents), ...nodes.map(({ child }) => child)].map((child) => child.start()));
  const received = (): string[] => readFileSync(receipts, "utf8").split("\n").filter(Boolean);
  return {
    nodes,
    agents,
    postgres,
    wires,
    data,
    secretOf,
    received,
    payments: ledger.payments,
    purchases: ledger.purchases,
  };
}
