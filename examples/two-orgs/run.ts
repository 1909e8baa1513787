import { createClient } from "legate/client";
import type { Report } from "../pr-review/scan/index.ts";
import { showReport } from "../pr-review/show-report.ts";
import { apiAs } from "../stage/api.ts";
import { endingOf } from "../stage/ending.ts";
import { eventually } from "../stage/eventually.ts";
import { isScripted } from "../stage/people.ts";
import { perform } from "../stage/perform.ts";
import { type Entry, longestChain, readRecord, showRecord } from "../stage/record.ts";
import type { Login } from "../stage/stage.ts";
import { audit } from "./audit.ts";
import { attend } from "./officer.ts";

const REQUEST = "Review PR #123 before Friday's release";

const POLICY = `@id("partners-need-security") @approval("security")
forbid (principal, action == Action::"delegate", resource == Agent::"specialist")
when { context.peers.contains("acme") };`;

/** Waits until a hub has the card of an agent that scans. */
function listed(login: Login): Promise<unknown> {
  const api = apiAs(login);
  return eventually(`the specialist is not listed at ${login.hub}`, async () =>
    (await api<{ items: object[] }>("agents?skill=security-scan")).items.at(0),
  );
}

/** A room's record, once its hub has given and taken the last receipt. */
function settledRecord(login: Login, room: string): Promise<Entry[]> {
  return eventually(`the last receipts did not reach the record at ${login.hub}`, async () => {
    const entries = await readRecord(login, room);
    return entries.filter(({ data }) => data.receipt?.stage === "result").length === 2 && entries;
  });
}

await perform(async (acme, terminal, options) => {
  const scripted = isScripted(options);
  const globex = await acme.another();
  const [user, orchestrator] = [acme.login("user"), await acme.server("orchestrator")];
  const [officer, specialist] = [globex.login("officer"), globex.login("specialist")];

  async function openBoth(): Promise<void> {
    const inbound = { agents: [specialist.id], scopes: { "review:*": "security-scan:*" } };
    await globex.open(
      {
        users: [{ id: officer.id, apiKey: officer.secret, groups: ["admin", "security"] }],
        agents: [{ id: specialist.id, secret: specialist.secret, scope: ["security-scan:*"], connect: true }],
        peers: [{ id: "acme", issuer: acme.hub, inbound }],
      },
      POLICY,
    );
    // Acme reads Globex's offers as it starts, and then only now and again.
    await listed(officer);
    const [{ id, url, secret }, scope] = [orchestrator, ["review:*"]];
    await acme.open({
      users: [{ id: user.id, apiKey: user.secret, scope, groups: ["admin"] }],
      agents: [{ id, url, secret, scope, delegatesTo: ["specialist~globex"] }],
      peers: [{ id: "globex", issuer: globex.hub, outbound: { scope, pseudonyms: true } }],
    });
    await listed(user);
  }
  await Promise.all([
    acme.load(new URL("orchestrator.js", import.meta.url), orchestrator),
    globex.load(new URL("specialist.js", import.meta.url), specialist),
    openBoth(),
  ]);

  terminal.line(["bold", "Acme has a change reviewed by a specialist at Globex"]);
  const places = {
    "Acme: hub": acme.hub,
    "Acme: orchestrator": orchestrator.url,
    "Globex: hub": globex.hub,
    "Globex: specialist": "no port: it dials its hub",
  };
  for (const [who, where] of Object.entries(places)) terminal.line(["dim", `  ${who.padEnd(20)}${where}`]);
  terminal.heading("Globex's policy");
  for (const line of POLICY.split("\n")) terminal.line(`  ${line}`);
  terminal.line();

  let step = 0;
  const tell = (who: string, text: string): void => terminal.step(++step, who, text);
  acme.onHappening = ({ text }, from) => tell(`${from === specialist.id ? "Globex" : "Acme"}: ${from}`, text);
  tell(`Acme: ${user.id}`, `asks the orchestrator: "${REQUEST}"`);
  const handoff = await createClient(user).handoff(orchestrator.id, { via: "gateway" });
  const over = new AbortController();
  const [outcome, theirRoom] = await Promise.all([
    handoff.send(REQUEST).finally(() => over.abort()),
    attend(terminal, { officer, scripted, tell }, over.signal),
  ]);
  const { state, ending } = endingOf(outcome);
  // A person may deny the work, and that is an ending like any other.
  if (!theirRoom || state === "failed" || (scripted && state !== "completed")) throw new Error(ending);

  const room = handoff.room as string;
  const [ours, theirs] = await Promise.all([settledRecord(user, room), settledRecord(officer, theirRoom)]);
  showRecord(terminal, ours, "Acme");
  showRecord(terminal, theirs, "Globex");
  const chains = { acme: longestChain(ours), globex: longestChain(theirs) };
  terminal.heading("The chain, as each side knows it");
  terminal.line(`  Acme    ${chains.acme.join(" -> ")}`);
  terminal.line(`  Globex  ${chains.globex.join(" -> ")}`);
  await audit(terminal, options.cli, acme.folder, { acme: user, globex: officer });

  const report = outcome.task?.artifacts?.[0]?.parts[0]?.data as Report | undefined;
  if (report) showReport(terminal, report);
  terminal.heading(ending);
  terminal.result({
    state,
    chain: chains.acme,
    peer_chain: chains.globex,
    risk_level: report?.risk_level,
    answered_by: "script",
  });
  return [
    { user, room, commands: ["legate peers", "legate agents list"], at: { name: "Acme", stage: acme } },
    { user: officer, room: theirRoom, commands: ["legate delegations list"], at: { name: "Globex", stage: globex } },
  ];
});
