import type { IncomingMessage, ServerResponse } from "node:http";
import { readJson, sendJson } from "../../a2a/bindings/http-server.ts";
import { restError } from "../../a2a/bindings/rest.ts";
import { A2AError, invalidParams } from "../../a2a/errors.ts";
import { isTerminal } from "../../a2a/model.ts";
import { asA2AError, type Service } from "../../a2a/operations.ts";
import { isObject } from "../../net/json.ts";
import { closeSignal } from "../../net/sse.ts";
import { messageFor, outputOf } from "../client/work.ts";
import { LegateError } from "../error.ts";
import type { Caller } from "./caller.ts";
import type { Runs } from "./runs.ts";

/** `POST /invoke` with `{ task: <skill id>, ...input }` runs the skill as an ordinary task, and answers with its data. */
export async function serveInvoke(
  { service, identify, runs }: { service: Service; identify(request: IncomingMessage): Promise<Caller>; runs: Runs },
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  try {
    const caller = await identify(request);
    const body = await readJson(request);
    if (!isObject(body) || typeof body.task !== "string")
      throw invalidParams({ field: "task", description: "must be the id of a skill" });
    const { task: skill, ...input } = body;
    // The same body under the same delegation is a retry, and under another it is new work.
    const { log } = await runs.open(
      caller,
      messageFor({ skill, input, messageId: `invoke-${caller.access.delegation}` }),
      { cannotAsk: true },
    );
    response.setHeader("legate-task", log.id);
    await log.reaches(isTerminal, closeSignal(response));
    sendJson(response, 200, outputOf(caller.access.chain.at(-1) as string, { task: log.fold.view() }) ?? null);
  } catch (thrown) {
    if (response.destroyed) return;
    const error =
      thrown instanceof LegateError
        ? new A2AError("INTERNAL", thrown.message, { rule: thrown.code })
        : asA2AError(service, thrown);
    const { status, body } = restError(error);
    sendJson(response, status, body, error.particulars.headers);
  }
}
