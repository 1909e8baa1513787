import type { Credentials } from "../credentials.ts";
import { HubLink } from "../hub-link.ts";
import { type Delegator, delegator } from "./delegator.ts";
import { type Grants, grantsFor } from "./grants.ts";

export type { AgentCard } from "../../a2a/card/model.ts";
export type { Artifact, Message, Part, StreamEvent, Task } from "../../a2a/model.ts";
export { LegateError } from "../error.ts";
export type { Question } from "./converse.ts";
export type { DelegateOptions } from "./delegator.ts";
export type { Discovered } from "./discover.ts";
export type { Grant, GrantRequest, RunContext } from "./grants.ts";
export type { Handoff } from "./handoff.ts";
export { createPushReceiver, type PushNotification, type PushReceiver } from "./push-receiver.ts";
export type { HandoffOptions } from "./route.ts";
export type { Work } from "./work.ts";

export type Client = Delegator & Grants;
export type ClientOptions = Credentials;

/** A client for a user, or for an agent that acts for itself or under a user's grant. It gets and renews its own tokens. */
export function createClient(options: ClientOptions = {}): Client {
  const link = new HubLink(options);
  return { ...delegator(link, () => link.login.get()), ...grantsFor(link) };
}
