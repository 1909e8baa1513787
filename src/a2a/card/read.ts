import type { AgentCard } from "./model.ts";

export function normalCard(value: unknown): AgentCard {
  return value as AgentCard;
}
