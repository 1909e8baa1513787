import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { sendJson, serveHttp } from "../../../a2a/bindings/http-server.ts";
import { restError } from "../../../a2a/bindings/rest.ts";
import { CARD_PATHS } from "../../../a2a/card/model.ts";
import { serveCard } from "../../../a2a/card/serve.ts";
import { A2AError } from "../../../a2a/errors.ts";
import { asA2AError } from "../../../a2a/operations.ts";
import { cardOf } from "../../domain/directory/cards.ts";
import type { Services } from "../../domain/services.ts";
import type { Relays } from "../../domain/tasks/relays.ts";
import { gatewayCard, withheld } from "./card.ts";
import { agentNamed, gatewayService, isSignedIn } from "./service.ts";

type Request = FastifyRequest<{ Params: { id: string } }>;

/** The A2A endpoint, at /agents/<id>/. The bindings read the body and write the reply themselves. */
export async function gatewayRoutes(app: FastifyInstance, context: Services, relays: Relays): Promise<void> {
  async function card({ params: { id }, raw }: Request, reply: FastifyReply): Promise<void> {
    reply.hijack();
    try {
      const shed = context.limits.overload.refusal("GET");
      if (shed) throw shed;
      const agent = await agentNamed(context, id);
      if (agent.disabled) throw new A2AError("NO_SUCH_AGENT", `${id} is disabled`);
      const found = await cardOf(context, agent);
      // Anyone may ask for a card, and the cause names the agent's own address.
      if ("fault" in found)
        throw new A2AError("UNAVAILABLE", `${id} has no usable card yet; the registry has the cause`);
      const { restricted } = found;
      const shown = restricted && !(await isSignedIn(context, id, raw)) ? withheld(id, found.card) : found.card;
      await serveCard(
        raw,
        reply.raw,
        gatewayCard(context.config, id, shown, raw.headers),
        context.keys.signer,
        restricted,
      );
    } catch (error) {
      const refusal = asA2AError(gatewayService(context, relays, id), error);
      const { status, body } = restError(refusal);
      sendJson(reply.raw, status, body, refusal.particulars.headers);
    }
  }
  for (const path of CARD_PATHS) app.get(`/agents/:id${path}`, card);

  // Answered from the first hook, before Fastify would look at the body.
  function onRequest({ params, raw }: Request, reply: FastifyReply): void {
    reply.hijack();
    void serveHttp(
      gatewayService(context, relays, params.id),
      raw,
      reply.raw,
      (raw.url as string).replace(/^\/agents\/[^/?]+/, ""),
    );
  }
  for (const url of ["/agents/:id", "/agents/:id/*"])
    app.route({ method: ["GET", "POST", "DELETE"], url, onRequest, handler() {} });
}
