// An Agent Client Protocol agent whose prompt is its script: a JSON list of steps, each [name, ...arguments].
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { agent, methods, ndJsonStream, RequestError } from "@agentclientprotocol/sdk/unstable";

const { version = 1, capabilities = {}, needsSignIn } = JSON.parse(process.argv[2] ?? "{}");
const seen = {};
const cancelled = resolvers();

function resolvers() {
  const made = {};
  made.promise = new Promise((resolve) => Object.assign(made, { resolve }));
  return made;
}

async function mcpClient(name) {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const { url, headers, command, args, env } = seen.session.mcpServers.find((server) => server.name === name);
  const fields = Object.fromEntries((headers ?? env).map(({ name, value }) => [name, value]));
  const client = new Client({ name: "scripted", version: "1" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: fields } })
      : new StdioClientTransport({ command, args, env: fields }),
  );
  return client;
}

async function prompt({ params: { sessionId, prompt }, client }) {
  const update = (update) => client.notify(methods.client.session.update, { sessionId, update });
  const say = (text) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
  const record = (value) => appendFileSync(seen.ledger, `${JSON.stringify(value)}\n`);
  let response = { stopReason: "end_turn" };
  const steps = {
    update,
    say,
    repeat: (text, times) => say(text.repeat(times)),
    sleep: (ms) => new Promise((resolve) => setTimeout(resolve, ms)),
    show: () => record({ ...seen, prompt: prompt.slice(1), env: process.env, cwd: process.cwd() }),
    sayServers: () => say(JSON.stringify(seen.session.mcpServers)),
    saySecret: (from, to) => say(process.env.MODEL_KEY.slice(from, to)),
    logSecret: () => console.error(`key ${process.env.MODEL_KEY}`),
    log: (text) => console.error(text),
    print: (text) => new Promise((resolve) => process.stdout.write(`${text}\n`, resolve)),
    exit: (code) => process.exit(code),
    respond: (given) => Object.assign(response, given),
    async ask(toolCall, kinds = ["allow_always", "allow_once", "reject_always", "reject_once"]) {
      const options = kinds.map((kind) => ({ kind, name: kind, optionId: `${kind}!` }));
      const { outcome } = await client.request(methods.client.session.requestPermission, {
        sessionId,
        toolCall,
        options,
      });
      record(outcome.optionId ?? outcome.outcome);
    },
    request: (method, params) => client.request(method, { sessionId, ...params }).catch(({ code }) => record(code)),
    async tool(server, name, input) {
      const mcp = await mcpClient(server);
      const { tools } = await mcp.listTools();
      record({ tools: tools.map((tool) => tool.name), result: await mcp.callTool({ name, arguments: input }) });
    },
    async toolWithoutToken() {
      record((await fetch(seen.session.mcpServers[0].url, { method: "POST", body: "{}" })).status);
    },
    ledger(file) {
      seen.ledger = file;
    },
    async untilCancelled(usage) {
      record([process.pid]);
      await cancelled.promise;
      response = { stopReason: "cancelled", usage };
    },
    async digIn() {
      const deaf = 'process.on("SIGTERM", () => {}); setInterval(() => {}, 1000)';
      const child = spawn(process.execPath, ["-e", deaf], { stdio: "ignore" });
      process.on("SIGTERM", () => {});
      record([process.pid, child.pid]);
      await new Promise(() => setInterval(() => {}, 1000));
    },
  };
  for (const [name, ...given] of JSON.parse(prompt[0].text)) await steps[name](...given);
  return response;
}

agent({ name: "scripted" })
  .onRequest(methods.agent.initialize, ({ params }) => {
    seen.initialize = params;
    return { protocolVersion: version, agentCapabilities: capabilities, authMethods: [{ id: "key", name: "API key" }] };
  })
  .onRequest(methods.agent.session.new, ({ params }) => {
    if (needsSignIn) {
      console.error("no saved login");
      throw RequestError.authRequired();
    }
    seen.session = params;
    return { sessionId: "one" };
  })
  .onRequest(methods.agent.session.prompt, prompt)
  .onNotification(methods.agent.session.cancel, () => {
    if (seen.ledger) appendFileSync(seen.ledger, '"session/cancel"\n');
    cancelled.resolve();
  })
  .connect(ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
