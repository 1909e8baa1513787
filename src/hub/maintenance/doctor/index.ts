import { X509Certificate } from "node:crypto";
import type { Dispatcher } from "undici";
import { addressWarnings } from "../../../a2a/card/addresses.ts";
import { checkCard } from "../../../a2a/card/check.ts";
import { download, downloadCard, jsonIn } from "../../../a2a/card/download.ts";
import { oauthClient } from "../../../a2a/oauth-client.ts";
import { JWKS_PATH } from "../../../a2a/signer.ts";
import { headerOf, newDispatcher } from "../../../net/http.ts";
import { isObject } from "../../../net/json.ts";
import { unitFindings } from "../../domain/budgets/units.ts";
import { cardRow } from "../../domain/directory/card-records.ts";
import { needsSignature, trustFor } from "../../domain/directory/card-trust.ts";
import { cardCredentials } from "../../domain/directory/outbound-auth.ts";
import { presenceOf } from "../../domain/directory/presence.ts";
import { allPrincipals, credentialsOf, listPrincipals } from "../../domain/directory/principals.ts";
import { pairingOf } from "../../domain/federation/peers.ts";
import { liveNodes } from "../../platform/cluster/lease.ts";
import { loadConfig } from "../../platform/config/file.ts";
import type { Peer } from "../../platform/config/peers.ts";
import type { Definition } from "../../platform/config/principals.ts";
import { type Config, ConfigError, configOf } from "../../platform/config/schema.ts";
import { sanitize } from "../../platform/journal/redact.ts";
import { checkPolicies } from "../policy-check.ts";
import { checkDatabase, type Opened } from "./database.ts";
import { compareClocks, type Finding, findingsOf, TOLERANCES } from "./finding.ts";

const RENEW_MS = 14 * 86_400_000;

async function* checkSettings(config: Config): AsyncGenerator<Finding> {
  const { ok, warn, fail } = findingsOf("config");
  // A database that cannot be read has a finding of its own.
  const loaded = await checkPolicies(config.policies, config, () => {});
  if ("faults" in loaded) for (const fault of loaded.faults) yield fail(fault, "correct it, or the hub will not start");
  else {
    if (config.policies) yield ok(`the policies are valid (${loaded.set.policies.length})`);
    for (const warning of loaded.warnings) yield warn(warning, "check that the policy says what you mean");
  }
  if (config.tls.cert === undefined) return;
  const { validTo } = new X509Certificate(config.tls.cert);
  const left = Date.parse(validTo) - Date.now();
  if (left > RENEW_MS) yield ok(`tls.cert is valid until ${validTo}`);
  else
    yield (left > 0 ? warn : fail)(
      `tls.cert is valid only until ${validTo}`,
      config.tls.files?.cert ? "renew it" : "renew it, and restart the hub",
    );
}

async function* checkUnits(config: Config, { store }: Opened): AsyncGenerator<Finding> {
  const { warn, fail } = findingsOf("config");
  const { faults, warnings } = unitFindings(store ? await allPrincipals(store) : [], config);
  for (const fault of faults) yield fail(fault, "correct it, or the hub will not start");
  for (const warning of warnings) yield warn(warning, "check the unit's name in each budget that has it");
}

/** Asks this hub, as its callers reach it, or a peer. */
async function get(url: string, whose: string, tolerance: typeof TOLERANCES.own) {
  const before = Date.now();
  const { status, headers, bytes } = await download(url, {});
  const [parsed, date] = [jsonIn(bytes), Date.parse(headerOf(headers, "date") ?? "")];
  const body = "value" in parsed && isObject(parsed.value) ? parsed.value : {};
  return {
    status,
    body,
    kids: Array.isArray(body.keys) ? body.keys.map((key) => key?.kid) : [],
    // The header is in whole seconds.
    clock: Number.isNaN(date) ? [] : [compareClocks(whose, [date, date + 1_000], [before, Date.now()], tolerance)],
  };
}

async function checkOwnHub({ url }: Config, { store, keys }: Opened): Promise<Finding[]> {
  const { ok, warn, fail } = findingsOf("hub");
  const running = store ? (await liveNodes(store)).length : 0;
  try {
    const ready = await get(`${url}/readyz`, "the hub", TOLERANCES.own);
    if (ready.body.status === "not ready")
      return [fail(`${url} is not ready: ${sanitize(String(ready.body.cause))}`, "see its log"), ...ready.clock];
    if (ready.body.status !== "ready") throw new Error(`/readyz answers ${ready.status}, and not as a hub does`);
    if (keys && !(await get(url + JWKS_PATH, "the hub", TOLERANCES.own)).kids.includes(keys.signer.kid))
      return [fail(`the hub at ${url} runs on another database`, "check url and database, and restart the hub")];
    return [ok(`${url} is ready${store ? `, with ${running} node(s)` : ""}`), ...ready.clock];
  } catch (error) {
    const cause = sanitize((error as Error).message);
    return running > 0
      ? [fail(`${running} node(s) are running, but ${cause}`, "check url, listen and any proxy in front")]
      : [warn(`it is not running: ${cause}`, "start it with `legate serve`")];
  }
}

async function checkPeer(peer: Peer, { store }: Opened): Promise<Finding[]> {
  const { ok, warn, fail } = findingsOf("peers");
  const { id, issuer } = peer;
  const { known, clash } = store ? await pairingOf(store, peer) : {};
  if (clash) return [fail(clash, "use that pair, or a new one")];
  try {
    const { status, kids, clock } = await get(issuer + JWKS_PATH, `the peer ${id}`, TOLERANCES.peer);
    if (status !== 200 || kids.length === 0) throw new Error(`it answers ${status}, with no key set`);
    const finding = known?.fault
      ? warn(
          `${id} publishes its keys, but when last asked: ${known.fault}`,
          "have its operator name this hub as a peer",
        )
      : ok(`${id} publishes its keys`);
    return [finding, ...clock];
  } catch (error) {
    return [fail(`${id}: ${sanitize((error as Error).message)}`, "check its issuer, and that its hub is up")];
  }
}

const AGENTS_AT_ONCE = 16;

type Agent = Pick<
  Definition<"agent">,
  "id" | "url" | "connect" | "card" | "cardKeys" | "requireSignature" | "auth" | "fixedHeaders" | "pin" | "disabled"
>;

/** Those in the config, and those that were added through the API. */
async function agentsOf(config: Config, { store, keys }: Opened): Promise<Agent[]> {
  const agents: Agent[] = [...config.agents];
  for (const agent of store && keys ? await listPrincipals(store, "agent") : []) {
    if (agent.origin !== "api" || !store || !keys || config.agents.some(({ id }) => id === agent.id)) continue;
    const given = (await cardRow(store, agent.id))?.given;
    agents.push({ ...agent, auth: credentialsOf(keys, agent), card: given ? JSON.parse(given) : undefined });
  }
  return agents.filter(({ disabled, url, connect, card }) => !disabled && (url || connect || card));
}

/** The card is fetched and checked by the hub's own rules. No task is sent. */
async function checkAgent({ cards }: Config, { store }: Opened, agent: Agent): Promise<Finding> {
  const { ok, warn, fail } = findingsOf("agents");
  const { id, auth } = agent;
  if (agent.connect) {
    const connected = store && (await presenceOf(store, [id])).get(id)?.connected;
    return connected ? ok(`${id} is connected`) : warn(`${id} is not connected`, "start the hub, then its connector");
  }
  let dispatcher: Dispatcher | undefined;
  try {
    dispatcher = auth?.tls && newDispatcher(auth.tls);
    const credentials = cardCredentials(agent, { auth: auth ?? {}, oauth: auth?.oauth && oauthClient(auth.oauth) });
    const { bytes, url } = agent.card
      ? { bytes: Buffer.from(JSON.stringify(agent.card)), url: agent.url }
      : await downloadCard(agent.url as string, { dispatcher, credentials });
    const { card, errors, signature } = await checkCard(
      bytes,
      trustFor(cards, agent, { url, dispatcher, credentials }),
    );
    if (errors.length > 0) return fail(`${id}: ${sanitize(errors.join("; "))}`, "see `legate card check`");
    if (signature !== "valid" && needsSignature(cards, agent))
      return fail(`${id}: its card needs a valid signature`, "sign it with `legate card sign`, or trust its key");
    const [doubt] = agent.pin?.url ? [] : addressWarnings(card, agent.card ? undefined : url);
    if (doubt) return warn(`${id}: ${sanitize(doubt)}`, "see `legate card check`");
    return ok(agent.card ? `${id} was given a usable card, and was not called` : `${id} serves a usable card`);
  } catch (error) {
    return fail(`${id}: ${sanitize((error as Error).message)}`, "start the agent, or correct its url");
  } finally {
    await dispatcher?.destroy();
  }
}

async function* checkAgents(config: Config, opened: Opened): AsyncGenerator<Finding> {
  const agents = await agentsOf(config, opened);
  for (let at = 0; at < agents.length; at += AGENTS_AT_ONCE)
    yield* await Promise.all(agents.slice(at, at + AGENTS_AT_ONCE).map((agent) => checkAgent(config, opened, agent)));
}

/** Checks what a hub with this config depends on, whether or not it is running. It changes nothing. */
export async function examine(file: string): Promise<Finding[]> {
  const { ok, fail } = findingsOf("config");
  let config: Config;
  try {
    config = configOf(loadConfig(file));
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    return error.message.split("\n").map((fault) => fail(fault, "correct it; see docs/reference/configuration.md"));
  }
  const findings = [ok(`${file} is valid`)];
  for await (const finding of checkSettings(config)) findings.push(finding);
  const rest = checkDatabase(config, async function* (opened) {
    yield* checkUnits(config, opened);
    yield* await checkOwnHub(config, opened);
    yield* checkAgents(config, opened);
    yield* (await Promise.all(config.peers.map((peer) => checkPeer(peer, opened)))).flat();
  });
  for await (const finding of rest) findings.push(finding);
  return findings;
}
