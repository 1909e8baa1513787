import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { loadPolicies } from "../../src/hub/domain/policy/files.ts";
import { loadConfig } from "../../src/hub/platform/config/file.ts";
import { configSchema } from "../../src/hub/platform/config/schema.ts";
import { KEY } from "./parts.ts";

const inDeploy = (name) => join(import.meta.dirname, "../../deploy", name);

test("the nodes' config loads with what Compose gives them, and trusts the balancer alone", () => {
  const { services } = parse(readFileSync(inDeploy("compose.yaml"), "utf8"), { merge: true });
  const given = Object.entries(services.node1.environment).map(([name, text]) => [
    name,
    /:-(.*)}/.exec(text)?.[1] ?? KEY,
  ]);
  const config = configSchema.parse(loadConfig(inDeploy("hub.yaml"), Object.fromEntries(given)));
  expect(config.proxies.trusted).toEqual([services.balancer.networks.default.ipv4_address]);
  const [source] = services.node1.volumes.find((volume) => volume.endsWith(`:${config.policies}:ro`)).split(":");
  expect(loadPolicies(inDeploy(source))).toMatchObject({ files: [{ name: "rules.cedar" }], warnings: [] });
  expect(Number.parseInt(services.node1.stop_grace_period, 10) * 1000).toBeGreaterThan(
    config.shutdown.delay + config.shutdown.timeout + 10_000,
  );
});

const fitsChart = new Ajv({ strict: false }).compile(
  JSON.parse(readFileSync(inDeploy("chart/values.schema.json"), "utf8")),
);

test.each([
  ["Slack's URL", (slack) => ({ approvals: { notify: [{ slack }] } })],
  ["a webhook's secret", (secret) => ({ approvals: { notify: [{ secret }] } })],
  ["an SMTP password", (password) => ({ approvals: { notify: [{ email: { password } }] } })],
  ["a sink's secret", (secret) => ({ audit: { sinks: [{ secret }] } })],
  ["a sink's credential", (authorization) => ({ audit: { sinks: [{ headers: { authorization } }] } })],
  [
    "a sink's custom header",
    (key) => ({ audit: { sinks: [{ url: "https://a.test/in", headers: { "x-key": key } }] } }),
  ],
  ["a token in a sink's URL", (token) => ({ audit: { sinks: [{ url: `https://a.test/in?token=${token}` }] } })],
  ["a password in a sink's URL", (password) => ({ audit: { sinks: [{ url: `https://me:${password}@a.test` }] } })],
  ["a trace collector's header", (key) => ({ tracing: { headers: { "x-key": key } } })],
  ["a destination's webhook URL", (webhook) => ({ approvals: { notify: [{ webhook }] } })],
  ["the default webhook's URL", (webhook) => ({ approvals: { webhook } })],
  ["the key of a client certificate", (key) => ({ agents: [{ auth: { tls: { key } } }] })],
])("the chart keeps %s out of its ConfigMap", (_, configWith) => {
  const defaults = parse(readFileSync(inDeploy("chart/values.yaml"), "utf8"));
  const image = { ...defaults.image, repository: "legate" };
  const values = { ...defaults, url: "https://hub.example.com", secretName: "legate", image };
  const fits = (secret) => fitsChart({ ...values, config: configWith(secret) });
  expect([fits(`\${NAME}`), fits("-----BEGIN a secret")]).toEqual([true, false]);
});
