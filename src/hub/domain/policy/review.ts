import { ANY_ID_PATTERN, homeOf } from "../../../authority/ids.ts";
import { scopeFault } from "../../../authority/scope.ts";
import { fold, type NameKind, type Names, nearMiss, starFault } from "../../platform/config/names.ts";
import type { Operation } from "../calls/operations.ts";
import { shapeOf } from "../calls/shape.ts";
import { mentionsInput } from "./arguments.ts";
import { INPUT_ADVICE, type PolicySet } from "./compile.ts";
import { depthOf, loopholeIn, type Mention, mentionsIn } from "./conditions.ts";
import { actionOf, misfitOf, unknownAction } from "./fit.ts";
import type { Gate, Parsed } from "./policy.ts";

/** Finds the policies that are valid Cedar, yet would not stop what they were written to stop. */

type Finding = { fault?: string; warning?: string };

/** What a name may be the name of, by its entity type or the attribute that it is compared with. */
const KINDS = new Map<string, NameKind[]>([
  ["User", ["user"]],
  ["Agent", ["agent"]],
  ["Resource", ["resource"]],
  ["Group", ["group"]],
  ["groups", ["group"]],
  ["by", ["group"]],
  ["id", ["user", "agent"]],
  ["chain", ["user", "agent"]],
  ["agent", ["agent", "resource"]],
  ["labels", ["label"]],
  ["peers", ["peer"]],
]);

/**
 * Once V8 has optimized Cedar, its frames are larger, and the stack ends at about 100 levels. Before, it takes 360.
 * @limit Delegations and policies: One chain of operators in a policy is at most {MAX_DEPTH} long.
 */
const MAX_DEPTH = 64;
const TOO_DEEP = `a policy chains at most ${MAX_DEPTH} operators; list alternatives in a set, or split the policy`;

const SIGNATURES = ["valid", "invalid", "unverified", "none"];

function checkName(kinds: NameKind[], name: string, names: Names | undefined): Finding {
  if (names?.has(kinds, name)) return {};
  const [shown, what] = [JSON.stringify(name), kinds.join(" or ")];
  const typo = names?.typo(kinds, name);
  if (typo) return { fault: typo };
  if (!kinds.includes("label")) {
    if (!ANY_ID_PATTERN.test(name))
      return { fault: `no ${what} can be called ${shown}; a name has no spaces or wildcards` };
    // Another hub's users are not in this one's directory.
    const { peer } = homeOf(name);
    if (peer !== undefined && kinds.includes("user")) return checkName(["peer"], peer, names);
  }
  return names ? { warning: `no ${what} ${shown} is known, so nothing matches it` } : {};
}

function checkMention({ of, name }: Mention, gates: string[], names: Names | undefined): Finding {
  if (of === "scope" || of === "exactScope")
    return { fault: scopeFault(name) ?? starFault(name) ?? names?.typo(["scope"], name) };
  if (of === "signature" && !SIGNATURES.includes(name))
    return { fault: `a signature is never ${JSON.stringify(name)}; it is one of ${SIGNATURES.join(", ")}` };
  if (of === "skills" && name !== "*" && name.includes("*"))
    return { fault: `the * in ${JSON.stringify(name)} is no wildcard; name each skill` };
  // An agent writes its own card, and must not be able to make a reload fail.
  if (of === "skills") return { warning: names?.typo(["skill"], name) };
  if (of === "action" && !gates.includes(name)) {
    const gate = gates.find((id) => fold(id) === fold(name));
    return { fault: gate && nearMiss(name, gate) };
  }
  if (of === "completed") {
    const [agent = "", skill] = name.split(/:(.*)/s);
    const ofSkill = skill === undefined ? {} : checkMention({ of: "skills", name: skill }, gates, names);
    const ofAgent = checkName(["agent"], agent, names);
    return { fault: ofAgent.fault ?? ofSkill.fault, warning: ofAgent.warning ?? ofSkill.warning };
  }
  const kinds = KINDS.get(of);
  return kinds ? checkName(kinds, name, names) : {};
}

function checkGate({ group, quorum }: Gate, names: Names): Finding {
  const [fault, members] = [names.typo(["group"], group), names.membersOf(group)];
  if (fault || members >= quorum) return { fault };
  const lack = members === 0 ? "has nobody in it" : `has only ${members} of the ${quorum} members that are needed`;
  return { warning: `the group ${group} ${lack}, so nothing can pass this gate` };
}

function checkOperation(action: string, { slots }: Parsed, operations: Operation[]): Finding {
  const operation = operations.find((known) => actionOf(known) === action);
  if (!operation) return { fault: unknownAction(action, operations) };
  if (operation.input) {
    const misfit = misfitOf(slots, shapeOf(operation.input));
    return { fault: misfit && `this does not fit ${action}: ${misfit}` };
  }
  if (slots.size === 0 || operation.route !== undefined) return {};
  return { warning: `the schema of ${action} is not known yet, so the arguments that this reads are checked later` };
}

/**
 * Each finding names its file and line. Those in a policy that is among the `accepted` are all warnings.
 * Without `operations`, those that a policy names are not checked.
 */
export function review(
  set: PolicySet,
  names: Names | undefined,
  accepted?: PolicySet,
  operations?: Operation[],
): { faults: string[]; warnings: string[] } {
  const [faults, warnings] = [new Set<string>(), new Set(set.warnings)];
  const gates = set.policies.flatMap(({ gate }) => gate?.policy ?? []);
  const old = new Set(accepted?.parsed.map(({ meaning }) => meaning));
  for (const parsed of set.parsed) {
    const { policy, json, meaning } = parsed;
    const findings: Finding[] = [
      { fault: depthOf(json.conditions) > MAX_DEPTH ? TOO_DEEP : undefined },
      ...parsed.slips.map((fault) => ({ fault })),
      loopholeIn(json.conditions),
      { fault: parsed.operations.length === 0 && mentionsInput(json.conditions) ? INPUT_ADVICE : undefined },
      ...parsed.operations.map((action) => (operations ? checkOperation(action, parsed, operations) : {})),
      ...mentionsIn([json.principal, json.resource, json.conditions]).map((one) => checkMention(one, gates, names)),
      policy.gate && names ? checkGate(policy.gate, names) : {},
    ];
    for (const { fault, warning } of findings) {
      if (fault) (old.has(meaning) ? warnings : faults).add(`${policy.file}:${policy.line}: ${fault}`);
      else if (warning) warnings.add(`${policy.file}:${policy.line}: ${warning}`);
    }
  }
  return { faults: [...faults], warnings: [...warnings] };
}
