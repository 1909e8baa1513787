import type { A2ARequestHandler } from "@a2a-js/sdk/server";
import { jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";
import Fastify, { type FastifyRequest } from "fastify";
import { defineAgent } from "legate/agent";
import { createGuard, scope } from "legate/guard";
import { z } from "zod";

/** Compiled, never run: what a user's TypeScript must accept and refuse. */

const filesOf = (target: string): string => `pulls/${target}/files`;

defineAgent({
  name: "Security specialist",
  skills: {
    "security-scan": {
      description: "Finds vulnerabilities in a pull request",
      input: z.object({ target: z.string() }),
      async run({ target }, task) {
        // @ts-expect-error The target is inferred as text.
        target satisfies number;
        return task.resource("repos").get(filesOf(target));
      },
    },
    count: {
      description: "Counts",
      input: z.object({ upTo: z.number() }),
      scope: ({ upTo }) => `count:${upTo.toFixed()}`,
      run: ({ upTo }, task) => task.delegate<number>("add", { sum: upTo + 1 }),
    },
    chat: { description: "Has no schema", run: ({ text }) => text.toUpperCase() },
  },
});

const guard = createGuard();
declare const requestHandler: A2ARequestHandler;

const app = express();
app.use(guard.express("notes:read"));
app.use("/a2a", guard.a2a("notes:read"), jsonRpcHandler({ requestHandler, userBuilder: guard.a2aUser }));
app.get("/notes/:id", guard.express("notes:read"), (request, response) => {
  response.json([request.legate.chain.join(), request.params.id.length]);
});
app.get(
  "/pulls/:number",
  guard.express((request) => scope`security-scan:pr-${request.params.number}`),
  (request, response) => {
    // @ts-expect-error The access is typed.
    request.legate.chian;
    response.json([request.legate.chain, request.params.number.length]);
  },
);
app.get(
  "/typed/:number",
  guard.express((request: express.Request<{ number: string }>) => scope`pr:${request.params.number}`),
  (request, response) => void response.json(request.legate.chain),
);

const server = Fastify();
server.addHook("onRequest", guard.fastify("notes:read"));
server.get("/notes", { onRequest: guard.fastify("notes:read") }, async (request) => request.legate.chain);
server.get<{ Params: { number: string } }>(
  "/pulls/:number",
  { onRequest: guard.fastify((request) => scope`security-scan:pr-${request.params.number}`) },
  async (request) => [request.legate.chain, request.params.number],
);
server.get(
  "/typed/:number",
  { onRequest: guard.fastify((request: FastifyRequest<{ Params: { number: string } }>) => request.params.number) },
  async (request) => request.legate.chain,
);
