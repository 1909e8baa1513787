// A real kube-apiserver and etcd on loopback, and a stand-in for the kubelet, which cannot run in a test.
import { execFile, spawn } from "node:child_process";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { Agent, fetch } from "undici";
import { vi } from "vitest";
import { certificateFor } from "../support/certificates.ts";
import { startLegate } from "../support/cli.ts";
import { closeAfter } from "../support/closing.ts";
import { tempFolder } from "../support/databases.ts";
import { freePort } from "../support/ports.ts";
import { conda } from "./programs.ts";

export async function startCluster() {
  const bin = await conda("kubernetes-server=1.34", "etcd", "kubernetes-helm=4");
  const home = tempFolder();
  const save = (name, text) => {
    writeFileSync(join(home, name), text, { mode: 0o600 });
    return join(home, name);
  };
  const loopback = async (scheme) => `${scheme}://127.0.0.1:${await freePort()}`;
  const [url, etcd, peer] = [await loopback("https"), await loopback("http"), await loopback("http")];
  const [tls, token] = [certificateFor("/CN=kube-apiserver"), randomUUID()];
  const ca = save("tls.crt", tls.cert);
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "test", cluster: { server: url, "certificate-authority": ca } }],
    users: [{ name: "test", user: { token } }],
    contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
    "current-context": "test",
  };
  // Nothing is inherited, so no program can find another cluster.
  const env = { HOME: home, KUBECONFIG: save("kubeconfig", JSON.stringify(kubeconfig)) };

  let log = "";
  function start(program, flags) {
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    const child = spawn(join(bin, program), args, { cwd: home, env, stdio: ["ignore", "ignore", "pipe"] });
    child.stderr.on("data", (text) => {
      log = (log + text).slice(-4_000);
    });
    const closed = once(child, "close");
    closeAfter({ close: () => child.kill("SIGKILL") && closed });
  }
  start("etcd", {
    "data-dir": join(home, "etcd"),
    "listen-client-urls": etcd,
    "advertise-client-urls": etcd,
    "listen-peer-urls": peer,
    "initial-advertise-peer-urls": peer,
    "initial-cluster": `default=${peer}`,
  });
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const signingKey = save("accounts.key", privateKey.export({ type: "pkcs1", format: "pem" }));
  start("kube-apiserver", {
    "etcd-servers": etcd,
    "bind-address": "127.0.0.1",
    "advertise-address": "127.0.0.1",
    // The endpoints of the Service `kubernetes` may not be on loopback.
    "endpoint-reconciler-type": "none",
    "secure-port": new URL(url).port,
    "cert-dir": home,
    "tls-cert-file": ca,
    "tls-private-key-file": save("tls.key", tls.key),
    "token-auth-file": save("tokens.csv", `${token},admin,admin,system:masters\n`),
    "authorization-mode": "RBAC",
    "service-account-issuer": url,
    "service-account-key-file": signingKey,
    "service-account-signing-key-file": signingKey,
    "service-cluster-ip-range": "10.96.0.0/24",
  });

  const dispatcher = closeAfter(new Agent({ connect: { ca: tls.cert } }));
  /** A GET, or with a body a POST, as the cluster's admin. */
  async function api(path, body?) {
    const response = await fetch(url + path, {
      dispatcher,
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: body && JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${path}: HTTP ${response.status}: ${text}`);
    return text.startsWith("{") ? JSON.parse(text) : text;
  }
  await vi
    .waitFor(() => api("/readyz"), { timeout: 180_000, interval: 250 })
    .catch((error) => Promise.reject(new Error(`${error.message}\n${log}`)));

  return {
    url,
    ca,
    api,
    helm: async (args, values) => {
      const given = values ? ["--values", save(`${randomUUID()}.json`, JSON.stringify(values))] : [];
      return (await promisify(execFile)(join(bin, "helm"), [...args, ...given], { cwd: home, env })).stdout;
    },
    /** A namespace that enforces the restricted Pod Security level. */
    async namespace(name) {
      const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
      await api("/api/v1/namespaces", { metadata: { name, labels } });
      // In a whole cluster, the controller manager publishes this.
      const rootCa = { metadata: { name: "kube-root-ca.crt" }, data: { "ca.crt": tls.cert } };
      await api(`/api/v1/namespaces/${name}/configmaps`, rootCa);
    },
    async token(namespace, account, spec) {
      return (await api(`/api/v1/namespaces/${namespace}/serviceaccounts/${account}/token`, { spec })).status.token;
    },
  };
}

/** Lays a volume out as the kubelet does: each file is a link through `..data`, which is replaced in one step. */
function project(folder, files) {
  mkdirSync(folder, { recursive: true });
  const version = mkdtempSync(join(folder, "..version"));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(version, name), text);
  symlinkSync(basename(version), join(folder, "..data_tmp"));
  renameSync(join(folder, "..data_tmp"), join(folder, "..data"));
  const linked = readdirSync(folder).filter((name) => !name.startsWith(".."));
  for (const name of Object.keys(files)) if (!linked.includes(name)) symlinkSync(`..data/${name}`, join(folder, name));
  for (const name of linked) if (!(name in files)) rmSync(join(folder, name));
}

/**
 * Has the API server admit a pod of this Deployment, and runs its container's arguments as a process. The config is
 * the chart's, except that its paths lie under `root`, and it listens on loopback at `ports`, by their names.
 */
export async function runPod(cluster, { metadata: { namespace }, spec: { template } }, ports, root = tempFolder()) {
  const core = `/api/v1/namespaces/${namespace}`;
  const metadata = { ...template.metadata, generateName: "hub-" };
  const pod = await cluster.api(`${core}/pods`, { metadata, spec: template.spec });
  const [container] = pod.spec.containers;
  const rooted = (text) => text.replace(/(?<=^| )\/(etc\/legate|data)\b/g, (path) => root + path);
  const portOf = (port) => ports[container.ports.find(({ containerPort }) => containerPort === Number(port)).name];
  const local = (text) => rooted(text).replace(/0\.0\.0\.0:(\d+)/g, (_, port) => `127.0.0.1:${portOf(port)}`);

  async function filesOf({ configMap, secret, projected, serviceAccountToken }) {
    if (configMap) return (await cluster.api(`${core}/configmaps/${configMap.name}`)).data ?? {};
    if (projected) return Object.assign({}, ...(await Promise.all(projected.sources.map(filesOf))));
    if (secret) {
      const { data } = await cluster.api(`${core}/secrets/${secret.secretName}`);
      return Object.fromEntries(Object.entries(data).map(([name, value]) => [name, atob(value)]));
    }
    if (!serviceAccountToken) return undefined;
    const { path, expirationSeconds } = serviceAccountToken;
    const boundObjectRef = { kind: "Pod", name: pod.metadata.name };
    return {
      [path]: await cluster.token(namespace, pod.spec.serviceAccountName, { expirationSeconds, boundObjectRef }),
    };
  }

  async function syncVolumes() {
    for (const { name, mountPath } of container.volumeMounts) {
      const files = await filesOf(pod.spec.volumes.find((volume) => volume.name === name));
      if (files?.["legate.yaml"]) files["legate.yaml"] = local(files["legate.yaml"]);
      if (files) project(root + mountPath, files);
      else mkdirSync(root + mountPath, { recursive: true });
    }
  }

  await syncVolumes();
  const env = await filesOf({ secret: { secretName: container.envFrom[0].secretRef.name } });
  const options = { cwd: rooted(container.workingDir), env };
  const hub = startLegate(container.args.map(rooted), options);
  const probe = async (kind) => {
    const { scheme, port, path } = container[`${kind}Probe`].httpGet;
    return (await fetch(`${scheme}://127.0.0.1:${ports[port]}${path}`)).status;
  };
  await vi
    .waitFor(() => probe("startup"), { timeout: 60_000, interval: 100 })
    .catch(() => Promise.reject(new Error(`the hub did not start: ${hub.output.stderr}`)));
  return { ...hub, spec: pod.spec, root, probe, syncVolumes, exec: (...args) => startLegate(args, options).done };
}
