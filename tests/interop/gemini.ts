// Gemini CLI with a home of its own, and a scripted model on loopback that speaks the Gemini API.
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { npm } from "./programs.ts";

/** Left to its defaults, the program sends usage statistics and looks for updates. */
const SETTINGS = {
  general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  privacy: { usageStatisticsEnabled: false },
  telemetry: { enabled: false },
  security: { auth: { selectedType: "gemini-api-key" } },
};

/** With no model named, it first asks another model which one to use. */
export const COMMAND = ["gemini", "--acp", "--model", "gemini-2.5-pro"];

/** Installs the program and writes its settings into `home`. Returns the folder that holds the command `gemini`. */
export async function installGemini(home: string): Promise<string> {
  mkdirSync(join(home, ".gemini"), { recursive: true });
  writeFileSync(join(home, ".gemini/settings.json"), JSON.stringify(SETTINGS));
  return join(await npm("@google/gemini-cli@0.72.0"), "node_modules/.bin");
}

export interface Part {
  text?: string;
  functionCall?: { name: string; args: object };
  functionResponse?: { name: string; response: { output?: string; error?: string } };
}

export interface ModelRequest {
  contents: { role: string; parts: Part[] }[];
  tools: { functionDeclarations: { name: string }[] }[];
}

/** What the model says that each of its replies used. */
export const USAGE = { promptTokenCount: 1000, candidatesTokenCount: 50, totalTokenCount: 1050 };

/** A model whose every reply comes from `reply`. Any other request is answered with 404, and kept in `unexpected`. */
export async function scriptedModel(reply: (request: ModelRequest) => Part[]) {
  const unexpected: string[] = [];
  const server = createServer(async (request, response) => {
    if (!request.url?.endsWith(":streamGenerateContent?alt=sse")) {
      unexpected.push(`${request.method} ${request.url}`);
      return void response.writeHead(404).end();
    }
    const parts = reply((await json(request)) as ModelRequest);
    const event = { candidates: [{ content: { role: "model", parts }, finishReason: "STOP" }], usageMetadata: USAGE };
    response.writeHead(200, { "content-type": "text/event-stream" }).end(`data: ${JSON.stringify(event)}\n\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    unexpected,
    close: () => void server.close().closeAllConnections(),
  };
}
