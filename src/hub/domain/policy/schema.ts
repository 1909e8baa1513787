import { COUNTED_UNITS } from "../../../authority/budget.ts";
import type { Operation } from "../calls/operations.ts";
import { type Shape, shapeOf } from "../calls/shape.ts";
import { actionOf } from "./fit.ts";

/** What a policy can see. Policies are validated against it, and `legate policy schema` prints it. */
export const POLICY_SCHEMA = `entity Group;
entity User in [Group] { groups: Set<String> };
// signature is "valid", "invalid", "unverified" or "none".
entity Agent { labels: Set<String>, signature: String };
entity Resource { labels: Set<String> };

// by is the approvers' group. For a gate, agent is the delegate or resource, and action the policy's id.
// For an approval that an agent asked for, they are that agent and its name for the action.
type Approval = { by: String, agent: String, action: String };

// completed holds "agent" for each agent that completed a task, and "agent:skill" if it enforces the skill named.
type History = { completed: Set<String>, approved: Set<Approval> };

// What is left of each unit that has a limit. Any unit may be named, after a test with has.
// An amount may have a fraction. The hub compares it exactly.
type Budget = { calls?: Long, handoffs?: Long };

type Request = {
  // The principal at the top of the chain.
  root: { id: String, groups: Set<String> },
  // Everyone in the chain, the delegate included.
  chain: Set<String>,
  // The other hubs that have a member in the chain, the delegate included, by their ids under peers.
  peers: Set<String>,
  // The agents in the chain, the delegate included.
  depth: Long,
  // The scopes asked for, and each scope named in a policy that they overlap. A wildcard cannot dodge a rule.
  scope: Set<String>,
  // The scopes asked for, and no more.
  exactScope: Set<String>,
  // Every skill that the delegate might run: only the one named, if it enforces that. "*" stands for unknown ones.
  skills: Set<String>,
  // What has happened in this room under the same root principal, and in this tree of delegations alone.
  room: History,
  tree: History,
  budget: Budget,
};

action delegate appliesTo { principal: [User, Agent], resource: Agent, context: Request };
action access appliesTo { principal: [User, Agent], resource: Resource, context: Request };
`;

export const schemaWithBudget = (members: string[]): string =>
  POLICY_SCHEMA.replace(/^type Budget = .*/m, `type Budget = { ${members.join(", ")} };`);

/** Cedar cannot extend a record type, so these are the fields of `Request` again. */
const REQUEST_FIELDS = (/type Request = \{(.*?)\n\};/s.exec(POLICY_SCHEMA)?.[1] ?? "")
  .replace(/\s*\/\/.*/g, "")
  .replace(/\s+/g, " ");

/** A third party chose the name, and it is printed to a terminal. */
const quoted = (name: string): string =>
  `"${name.replace(/[^ !#-[\]-~]/gu, (character) => `\\u{${(/\p{Cs}/u.test(character) ? 0xfffd : (character.codePointAt(0) as number)).toString(16)}}`)}"`;

export const operationAction = (actions: string[], input: string): string => `
action ${actions.map(quoted).join(", ")} appliesTo { principal: [User, Agent], resource: Resource, context: {
 ${REQUEST_FIELDS}
  input: ${input},
} };
`;

const SCALARS: Record<string, string> = { string: "String", boolean: "Bool", integer: "Long", number: "Long" };
const MAX_PRINTED_DEPTH = 4;
const MAX_PRINTED_MEMBERS = 1_000;

/** Undefined for what has no one type. */
function cedarType(shape: Shape | undefined, depth: number, budget: { left: number }): string | undefined {
  const types = new Set(shape?.types?.filter((type) => type !== "null").map((type) => SCALARS[type] ?? type));
  const [type] = depth === 0 ? ["object"] : types.size === 1 ? types : [];
  if (!shape || depth > MAX_PRINTED_DEPTH || budget.left-- <= 0) return undefined;
  if (type === "array") {
    const item = cedarType(shape.item(), depth + 1, budget);
    return item && `Set<${item}>`;
  }
  if (type !== "object") return Object.values(SCALARS).find((scalar) => scalar === type);
  const members = [...shape.names].flatMap((name) => {
    const member = cedarType(shape.member(name), depth + 1, budget);
    return member ? [`${quoted(name)}${shape.required.has(name) ? "" : "?"}: ${member}`] : [];
  });
  return `{ ${members.join(", ")} }`;
}

/** The schema with an action for each operation. */
export function policySchema(operations: Operation[]): string {
  const actions = operations.map((operation) => {
    const { input } = operation;
    const type = input && cedarType(shapeOf(input), 0, { left: MAX_PRINTED_MEMBERS });
    return (
      (type ? "" : "\n// The arguments of this operation are not known.") +
      operationAction([actionOf(operation)], type ?? "{}")
    );
  });
  const note = "\n// A Long in an input may have a fraction. The hub compares it exactly.\n";
  const charged = new Set(operations.flatMap(({ charge }) => Object.keys(charge ?? {})));
  const units = [...COUNTED_UNITS, ...[...charged].map(quoted)].map((unit) => `${unit}?: Long`);
  return schemaWithBudget(units) + (actions.length > 0 ? note : "") + actions.join("");
}
