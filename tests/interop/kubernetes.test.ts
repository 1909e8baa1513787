import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { loadConfig } from "../../src/hub/platform/config/file.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { newDatabase, tempFolder } from "../support/databases.ts";
import { secretOf, testHub } from "../support/hub.ts";
import { onAgent } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { runPod, startCluster } from "./kubernetes-cluster.ts";

const CHART = join(import.meta.dirname, "../../deploy/chart");
const SUBJECT = "system:serviceaccount:agents:scanner";
const REQUIRED = { url: "https://hub.example.com", image: { repository: "legate" }, secretName: "legate" };

let cluster, values, ports, first, second, admin;

const newPorts = async () => ({ http: await freePort(), metrics: await freePort() });
const install = (namespace, given) => cluster.helm(["upgrade", "--install", "legate", CHART, "-n", namespace], given);
const deployment = (namespace) => cluster.api(`/apis/apps/v1/namespaces/${namespace}/deployments/legate`);
const inForce = async (link = admin) => (await link.api("GET", "policies")).items.map(({ id }) => id).sort();
const rule = (id, condition = "") => onAgent("scanner", `@id("${id}")`, condition);

async function prepare(namespace, secrets = {}) {
  await cluster.namespace(namespace);
  const stringData = { ENCRYPTION_KEY: randomBytes(32).toString("hex"), ADMIN_KEY: secretOf("admin"), ...secrets };
  await cluster.api(`/api/v1/namespaces/${namespace}/secrets`, { metadata: { name: "legate" }, stringData });
}

async function signIn(hub, account, audiences) {
  const tokenFile = join(tempFolder(), "token");
  writeFileSync(tokenFile, await cluster.token("agents", account, { audiences, expirationSeconds: 600 }));
  return new HubLink({ hub, id: "scanner", tokenFile }).api("GET", "me");
}

beforeAll(async () => {
  cluster = await startCluster();
  await prepare("hub", { DATABASE_URL: await newDatabase("postgres") });
  await cluster.namespace("agents");
  for (const name of ["scanner", "intruder"])
    await cluster.api("/api/v1/namespaces/agents/serviceaccounts", { metadata: { name } });
  ports = await newPorts();
  values = {
    ...REQUIRED,
    url: `http://127.0.0.1:${ports.http}`,
    serviceAccountSignIn: { enabled: true, issuer: cluster.url, jwks: `${cluster.url}/openid/v1/jwks` },
    shutdown: { delaySeconds: 2, timeoutSeconds: 100 },
    policies: { "a.cedar": rule("a"), "b.cedar": rule("b") },
    config: {
      watchPolicies: { interval: "100ms" },
      users: [{ id: "admin", apiKey: "${ADMIN_KEY}", groups: ["admin"] }],
      agents: [{ id: "scanner", workload: { issuer: "kubernetes", subject: SUBJECT } }],
    },
  };
  await install("hub", values);
  first = await runPod(cluster, await deployment("hub"), ports);
  second = await runPod(cluster, await deployment("hub"), await newPorts());
  admin = new HubLink({ hub: values.url, id: "admin", secret: secretOf("admin") });
});

test("the namespace that admitted the chart's pods refuses one with less care", async () => {
  const { spec } = (await deployment("hub")).spec.template;
  const lax = { metadata: { name: "lax" }, spec: { ...spec, securityContext: {} } };
  await expect(cluster.api("/api/v1/namespaces/hub/pods", lax)).rejects.toThrow(/violates PodSecurity.*restricted/);
  expect(first.spec.containers[0].securityContext.readOnlyRootFilesystem).toBe(true);
});

test("two replicas pass their probes, under a disruption budget that selects them", async () => {
  for (const pod of [first, second])
    expect([await pod.probe("liveness"), await pod.probe("readiness")]).toEqual([200, 200]);
  const budget = await cluster.api("/apis/policy/v1/namespaces/hub/poddisruptionbudgets/legate");
  const { replicas, template } = (await deployment("hub")).spec;
  expect([replicas, budget.spec.maxUnavailable]).toEqual([2, 1]);
  expect(template.metadata.labels).toMatchObject(budget.spec.selector.matchLabels);
});

test("metrics are on their own port, which the hub's Service leaves out", async () => {
  expect(await (await fetch(`http://127.0.0.1:${ports.metrics}/metrics`)).text()).toMatch(/live_nodes 2/);
  expect((await fetch(`${values.url}/metrics`)).status).toBe(404);
  expect((await cluster.api("/api/v1/namespaces/hub/services/legate")).spec.ports).toMatchObject([{ name: "http" }]);
});

test("an agent signs in with its service account's token, and with no other", async () => {
  expect(await signIn(values.url, "scanner", [values.url])).toMatchObject({ id: "scanner" });
  await expect(signIn(values.url, "intruder", [values.url])).rejects.toThrow("its workload is not");
  await expect(signIn(values.url, "scanner", [])).rejects.toThrow("its only audience must be");
});

test("the cluster's keys are found by discovery too, which takes a token", async () => {
  const tokenFile = join(first.root, "etc/legate/cluster/token");
  const issuer = { id: "kubernetes", issuer: cluster.url, ca: cluster.ca };
  const hub = await testHub({ workloadIssuers: [{ ...issuer, tokenFile }], agents: values.config.agents });
  expect(await signIn(hub.url, "scanner", [hub.url])).toMatchObject({ id: "scanner" });
  await hub.restart({ workloadIssuers: [issuer] });
  await expect(signIn(hub.url, "scanner", [hub.url])).rejects.toThrow("set tokenFile");
});

test("an upgrade changes and removes policies with no restart, and a rollback brings them back", async () => {
  expect(await inForce()).toEqual(["a", "b"]);
  const { template } = (await deployment("hub")).spec;
  const sync = () => Promise.all([first.syncVolumes(), second.syncVolumes()]);
  await install("hub", {
    ...values,
    policies: { "b.cedar": rule("b", "when { context.depth > 1 }"), "c.cedar": rule("c") },
  });
  await sync();
  await expect.poll(inForce).toEqual(["b", "c"]);
  expect((await deployment("hub")).spec.template).toEqual(template);

  await cluster.helm(["rollback", "legate", "1", "-n", "hub"]);
  await sync();
  await expect.poll(inForce).toEqual(["a", "b"]);

  await install("hub", { ...values, policies: {} });
  await sync();
  await expect.poll(inForce).toEqual([]);
});

test("a command in the pod finds the config", async () => {
  expect(await first.exec("agents", "list")).toMatchObject({ code: 0, stdout: expect.stringContaining("scanner") });
});

test("a pod that is told to stop is not ready but still alive, and its grace period covers the drain", async () => {
  const file = join(second.root, "etc/legate/config/legate.yaml");
  const env = {
    DATABASE_URL: "postgres://127.0.0.1/legate",
    ENCRYPTION_KEY: "ab".repeat(32),
    ADMIN_KEY: secretOf("a"),
  };
  expect(loadConfig(file, env).shutdown).toEqual({ delay: "2s", timeout: "100s", callerTimeout: "60s" });
  expect(second.spec.terminationGracePeriodSeconds).toBeGreaterThan(2 + 100 + 10);
  second.child.kill("SIGTERM");
  await expect.poll(() => second.probe("readiness")).toBe(503);
  expect(await second.probe("liveness")).toBe(200);
  expect((await second.done).code).toBe(0);
});

test("on SQLite, a policy that was removed while no pod ran ends once the new pod has settled", async () => {
  await prepare("single");
  const at = await newPorts();
  const single = {
    ...values,
    url: `http://127.0.0.1:${at.http}`,
    database: "sqlite",
    replicas: 1,
    shutdown: { delaySeconds: 0 },
    config: { ...values.config, watchPolicies: { interval: "100ms", settle: "1s" } },
  };
  await install("single", single);
  expect((await deployment("single")).spec.strategy).toEqual({ type: "Recreate" });
  const old = await runPod(cluster, await deployment("single"), at);
  old.child.kill("SIGTERM");
  await old.done;
  await install("single", { ...single, policies: { "a.cedar": rule("a") } });
  const { output } = await runPod(cluster, await deployment("single"), at, old.root);
  expect(output.stderr).toContain("a start removes no policy");
  const link = new HubLink({ hub: single.url, id: "admin", secret: secretOf("admin") });
  await expect.poll(() => inForce(link)).toEqual(["a"]);

  await cluster.helm(["uninstall", "legate", "-n", "single"]);
  const claim = await cluster.api("/api/v1/namespaces/single/persistentvolumeclaims/legate");
  expect(claim.metadata.deletionTimestamp).toBeUndefined();
});

test("the API server takes the chart with every option set", async () => {
  await prepare("full");
  const full = {
    ...REQUIRED,
    url: "https://hub.example.com:8443/legate",
    image: { repository: "legate", tag: "1", pullSecrets: ["registry"] },
    strategy: "Recreate",
    policiesConfigMap: "ours",
    ingress: { enabled: true, className: "nginx", tlsSecretName: "tls", annotations: { a: "b" } },
    config: { tls: { cert: "/tls/tls.crt", key: "/tls/tls.key" }, grpc: { listen: "0.0.0.0:7421" } },
    podAnnotations: { a: "b" },
    env: [{ name: "TZ", value: "UTC" }],
    volumes: [{ name: "tls", secret: { secretName: "tls" } }],
    volumeMounts: [{ name: "tls", mountPath: "/tls" }],
  };
  await install("full", full);
  const { template } = (await deployment("full")).spec;
  const { spec } = await cluster.api("/api/v1/namespaces/full/pods", { ...template, metadata: { name: "hub" } });
  expect(spec.containers[0].readinessProbe.httpGet.scheme).toBe("HTTPS");
  expect(spec.volumes.find(({ name }) => name === "policies").configMap.name).toBe("ours");
  const rendered = parseAllDocuments(await cluster.helm(["get", "manifest", "legate", "-n", "full"]));
  const specOf = (kind) => rendered.find((one) => one.get("kind") === kind).toJS().spec;
  expect(specOf("Ingress").rules[0].host).toBe("hub.example.com");
  expect(specOf("Service").ports.map(({ port }) => port)).toEqual([7420, 7421]);
});

test.each([
  [{ database: "sqlite" }, "/replicas"],
  [{ config: { database: "./legate.db" } }, "/config/database"],
  [{ config: { shutdown: { timeout: "1h" } } }, "/config/shutdown"],
  [{ config: { users: [{ id: "admin", apiKey: secretOf("admin") }] } }, "/config/users/0/apiKey"],
  [{ config: { agents: [{ id: "a", auth: { bearer: "plain" } }] } }, "/config/agents/0/auth/bearer"],
  [{ url: "http://hub.example.com" }, "/url"],
  [{ secretName: "" }, "/secretName"],
  [{ shutdown: { delaySeconds: 0 } }, "/shutdown/delaySeconds"],
  [{ policies: { "rules.txt": "" } }, "rules.txt"],
  [{ policies: { "a.cedar": "" }, policiesConfigMap: "ours" }, "/policies"],
  [{ ports: { metrics: 7420 } }, "must differ"],
  [{ replicaCount: 3 }, "replicaCount"],
])("the values %j are refused", async (given, cause) => {
  await expect(cluster.helm(["template", CHART], { ...REQUIRED, ...given })).rejects.toMatchObject({
    stderr: expect.stringContaining(cause),
  });
});
