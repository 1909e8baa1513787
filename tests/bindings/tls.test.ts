import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Task } from "@a2a-js/sdk";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { callAgent } from "../../src/a2a/remote.ts";
import { closeAfter } from "../support/hub.ts";

const folder = mkdtempSync(join(tmpdir(), "legate-tls-"));
const make =
  "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -days 1 -subj /CN=localhost";
execFileSync("openssl", [...make.split(" "), "-addext", "subjectAltName=DNS:localhost"], {
  cwd: folder,
  stdio: "ignore",
});
const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(folder, name), "utf8"));
rmSync(folder, { recursive: true });

const task = { id: "t", status: { state: "TASK_STATE_WORKING" } };

const https = createServer({ key, cert, ca: cert, requestCert: true }, (_, response) =>
  response.end(JSON.stringify(task)),
);
await once(https.listen(0, "127.0.0.1"), "listening");
closeAfter({ close: () => https.close().closeAllConnections() });

const grpc = new Server();
const peers = new Set();
grpc.addService(A2AService, {
  getTask(call, answer) {
    peers.add(call.getPeer());
    answer(null, Task.fromJSON(task));
  },
});
const mutual = ServerCredentials.createSsl(
  Buffer.from(cert),
  [{ private_key: Buffer.from(key), cert_chain: Buffer.from(cert) }],
  true,
);
const grpcPort = await new Promise((resolve) => grpc.bindAsync("127.0.0.1:0", mutual, (_, port) => resolve(port)));
closeAfter({ close: () => grpc.forceShutdown() });

const get = (protocolBinding, port, tls) =>
  callAgent(
    { url: `https://localhost:${port}`, protocolBinding, protocolVersion: "1.0" },
    "GetTask",
    { id: "t" },
    { tls },
  );

test.each([
  ["HTTP+JSON", https.address().port],
  ["GRPC", grpcPort],
])("%s shows a client certificate, and checks the agent's", async (binding, port) => {
  expect(await get(binding, port, { key, cert, ca: cert })).toEqual(task);
  await expect(get(binding, port, { key, cert })).rejects.toMatchObject({ name: "NetworkError", maybeSent: false });
  await expect(get(binding, port, { ca: cert })).rejects.toMatchObject({ name: "NetworkError" });
});

test("gRPC calls share a connection", async () => {
  await Promise.all([1, 2, 3].map(() => get("GRPC", grpcPort, { key, cert, ca: cert })));
  expect(peers.size).toBe(1);
});
