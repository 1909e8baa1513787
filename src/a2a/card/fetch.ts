import { z } from "zod";
import { readReply, send } from "../../net/http.ts";
import { parseJson } from "../../net/json.ts";
import { A2AError } from "../errors.ts";
import { readResponse } from "../schemas.ts";
import { type AgentCard, CARD_PATHS } from "./model.ts";

const MAX_CARD_BYTES = 512 * 1024;

const card = z.looseObject({
  name: z.string(),
  supportedInterfaces: z.array(
    z.looseObject({ url: z.url({ protocol: /^https?$/ }), protocolBinding: z.string(), protocolVersion: z.string() }),
  ),
  capabilities: z.looseObject({ extensions: z.array(z.looseObject({ uri: z.string() })).optional() }).default({}),
  skills: z.array(z.looseObject({ id: z.string() })).default([]),
});

/** Reads the card of the agent at a base URL, or at the card's own URL. */
export async function fetchCard(location: string): Promise<{ card: AgentCard; url: string }> {
  const urls = location.endsWith(".json") ? [location] : CARD_PATHS.map((path) => location.replace(/\/+$/, "") + path);
  for (const url of urls) {
    const reply = await send({ url, headers: { accept: "application/json", "a2a-version": "1.0" }, timeoutMs: 10_000 });
    const parsed = parseJson((await readReply(url, reply, MAX_CARD_BYTES)).toString());
    if (reply.statusCode !== 200) continue;
    if ("fault" in parsed) throw new A2AError("INVALID_AGENT_RESPONSE", `the card at ${url} ${parsed.fault}`);
    return { card: readResponse(card, parsed.value) as unknown as AgentCard, url };
  }
  throw new A2AError("INVALID_AGENT_RESPONSE", `there is no card at ${urls.join(" or ")}`);
}
