import type { Amounts, Budget } from "../../../authority/budget.ts";
import type { Authority } from "../access/caller.ts";
import type { Approval } from "../approvals/approvals.ts";
import type { CountedIn, DrawsOn } from "../budgets/holders.ts";
import type { Input, Operation } from "../calls/operations.ts";
import type { Principal, Resource } from "../directory/principal.ts";
import type { DeterminingPolicies } from "../policy/evaluate.ts";
import type { Declared } from "./declared.ts";
import type { Delegation, Endpoint } from "./delegations.ts";
import type { Bounds, Denial } from "./rules.ts";

/** What can be put to the decision, and what it answers. */

interface CommonRequest {
  by: Authority;
  scope?: string[];
  /** The token that follows will be a bearer token. */
  unbound?: boolean;
  /** The token that follows is also to be good at resources that accept handoff tokens. */
  alsoAtResources?: boolean;
}

/** Hand work to an agent. */
export interface DelegateRequest extends CommonRequest {
  action: "delegate";
  endpoint: Endpoint;
  to: string;
  intent?: string;
  skill?: string;
  /** What the skill passes on, from the gateway, which has the card and the message at hand. */
  declared?: Declared;
  /** What the agent is to be sent. It is kept only if someone must approve it. */
  content?: unknown;
  room?: string;
  /** The delegate may read as much of the room's past as the delegator can. */
  share?: boolean;
  ttl?: number;
  budget?: Budget;
  /** Of a consent, or of a run of it. */
  grant?: DrawsOn["grant"];
  /** Of a run: the delegation that the user consented to. */
  runOf?: Delegation;
  /** Nobody will be there to go on after an approval, so a gate is a refusal. */
  cannotWait?: boolean;
  /** Behind a gate, the handoff ends if its caller does not ask again for this long. */
  waitLease?: number;
  /** It comes from a consent page, so after a gate it is collected with a code, not by asking again. */
  consented?: boolean;
  /** The task that it opens, where the hub itself owns that. */
  task?: string;
  /** Of a step-up: the delegation that asked for it, whose original request it serves. */
  serves?: Delegation;
}

/** Send a task a further message, or an answer. `by.delegation` is the task's, and `by.principal` its sender. */
export interface ContinueRequest extends CommonRequest {
  action: "continue";
  content: unknown;
  /** It answers the agent's own question, so the gates that the handoff passed do not hold it again. */
  answers?: boolean;
  /** The hub does not deliver it, and so cannot hold it: a gate is a refusal. */
  cannotWait?: boolean;
}

/** Get a token for a resource. */
export interface AccessRequest extends CommonRequest {
  action: "access";
  resource: string;
}

/** Get another token for a delegation that one is a party to. */
export interface RenewRequest extends CommonRequest {
  action: "renew";
  kind: "handoff" | "held";
}

/** Have the hub call an operation of a resource that it serves. */
export interface CallRequest extends CommonRequest {
  action: "call";
  id: string;
  /** The node that will make the call. */
  node: string;
  resource: string;
  /** The resource as it was when the call was read, and as the call will be sent to it. */
  asRead: Resource;
  operation: Operation;
  /** The call needs them all. */
  scope: string[];
  /** Those of the scopes that end in a path. */
  paths: string[];
  /** The arguments, exactly as they will be sent. */
  input: Input;
  /** What the operation charges for these arguments. */
  price: Amounts;
  /** The rest of what will be sent, which policy does not read and an approval covers all the same. */
  details?: Record<string, unknown>;
  /** Shared by the attempts of a call that its API runs only once. */
  retryId?: string;
  /** The approval that this request has been held for. */
  joined?: string;
}

export type DecisionRequest = DelegateRequest | ContinueRequest | AccessRequest | RenewRequest | CallRequest;

export interface Allow {
  outcome: "allow";
  delegation: Delegation;
  scope: string[];
  /** The resources at which the token is good. */
  resources: string[];
  /** The approval that a call has used up. */
  used?: Approval;
  /** Where a call's charge was counted, should it be refunded. */
  countedIn?: CountedIn;
  /** Of a call with a `retryId`: the attempt that paid its price. */
  paidBy?: string;
}

export interface Wait {
  outcome: "wait";
  delegation: Delegation;
  approval: Approval;
}

export type Decision = Allow | Wait | (Denial & { determining?: Partial<DeterminingPolicies> });

/** The caller, by the hub's records. */
export interface Subject {
  principal: Principal;
  parent: Delegation | undefined;
  /** Stands in for a parent that is at another hub. */
  above?: Bounds;
  /** The scope that they hold. */
  effectiveScope: string[];
  /** When the grant ends under which they start work. */
  until?: number;
}
