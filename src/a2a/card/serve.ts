import type { IncomingMessage, ServerResponse } from "node:http";
import { sendJson } from "../bindings/http-server.ts";
import type { Signer } from "../signer.ts";
import type { AgentCard } from "./model.ts";

export async function signedCard(card: AgentCard, _signer: Signer): Promise<AgentCard> {
  return card;
}

export async function serveCard(_request: IncomingMessage, response: ServerResponse, card: AgentCard, _signer: Signer): Promise<void> {
  sendJson(response, 200, card);
}
