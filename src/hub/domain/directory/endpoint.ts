import type { AgentCard, AgentInterface } from "../../../a2a/card/model.ts";
import { A2AError } from "../../../a2a/errors.ts";
import { canCall } from "../../../a2a/remote.ts";
import type { Agent } from "./principal.ts";

/** The interface of its card at which the hub calls an agent. */
export function endpointOf({ id, pin, binding }: Agent, card: AgentCard): AgentInterface {
  const offered = card.supportedInterfaces.filter(
    ({ protocolBinding }) =>
      protocolBinding === (pin?.binding ?? protocolBinding) && !(binding && protocolBinding === "GRPC"),
  );
  const first = offered.find(({ protocolVersion }) => protocolVersion === (pin?.version ?? "1.0"));
  const endpoint = [...(first ? [first] : []), ...offered]
    .map((found) => ({ ...found, protocolVersion: pin?.version ?? found.protocolVersion }))
    .find(canCall);
  if (!endpoint)
    throw new A2AError(
      "UNAVAILABLE",
      `the card of ${id} has no interface that the hub can call${pin ? " as it is pinned" : ""}`,
    );
  return endpoint;
}
