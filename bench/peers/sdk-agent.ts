import { execFileSync } from "node:child_process";
import { AgentCard, StreamResponse } from "@a2a-js/sdk";
import { type AgentExecutionEvent, type AgentExecutor, DefaultRequestHandler } from "@a2a-js/sdk/server";
import { DatabaseTaskStore } from "@a2a-js/sdk/server/database";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import Database from "better-sqlite3";
import express from "express";
import { Kysely, SqliteDialect } from "kysely";
import { cardAt, eventsFor } from "./behaviour.ts";

// An agent on the official SDK with its own SQLite store, as durable as the hub's.
const [port, file] = process.argv.slice(2);

execFileSync(process.execPath, ["node_modules/.bin/a2a-db", "upgrade", "--url", `sqlite:${file}`]);
const database = new Database(file);
database.pragma("journal_mode = WAL");
database.pragma("synchronous = FULL");
const store = new DatabaseTaskStore(new Kysely({ dialect: new SqliteDialect({ database }) }));

const executor: AgentExecutor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    for (const event of eventsFor(taskId, contextId, String(userMessage.parts[0]?.content?.value))) {
      const { payload } = StreamResponse.fromJSON(event);
      bus.publish({ kind: payload?.$case, data: payload?.value } as AgentExecutionEvent);
    }
    bus.finished();
  },
  async cancelTask() {},
};

const requestHandler = new DefaultRequestHandler(AgentCard.fromJSON(cardAt(port, true)), store, executor);
express()
  .use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(Number(port), "127.0.0.1", () => console.log("listening"));
