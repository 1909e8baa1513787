import type { DetailedError, StatefulAuthorizationCall } from "@cedar-policy/cedar-wasm/nodejs";
import { digest } from "../../../authority/claims.ts";
import { count, duration, id as groupName } from "../../fields.ts";
import { literalsIn, loopholeIn } from "./conditions.ts";
import { POLICY_SCHEMA } from "./schema.ts";

const MAX_POLICIES = 1_000;
/** Cedar's parser recurses, and its engine does not survive an overflow. */
const MAX_NESTING = 40;
const MAX_OPERATORS = 200;

/** The id of the `permit` that the hub supplies, so that policies only restrict. */
export const BASE = "base";

export interface PolicyFile {
  name: string;
  text: string;
}

/** A `forbid` that holds a request for people to approve. */
export interface Gate {
  policy: string;
  group: string;
  quorum: number;
  /** In milliseconds. */
  deadline?: number;
}

export interface Policy {
  id: string;
  file: string;
  line: number;
  text: string;
  gate?: Gate;
}

export type PolicyRequest = Omit<StatefulAuthorizationCall, "preparsedPolicySetId">;

export interface PolicySet {
  digest: string;
  policies: Policy[];
  /** Every piece of text that a policy names. */
  literals: string[];
  /** Some policy may look at the room or the tree, which costs a query. */
  readsHistory: boolean;
  warnings: string[];
  /** The policies that forbid a request, or why one could not be evaluated. */
  evaluate(question: PolicyRequest): { forbidding: Policy[] } | { policy: string; error: string };
}

type Cedar = typeof import("@cedar-policy/cedar-wasm/nodejs");

export const digestOf = (files: PolicyFile[]): string => digest(JSON.stringify(files));

/** Blanks comments and text in quotes, leaving every position as it is. */
function blank(text: string): string {
  return text.replace(/"(?:[^"\\]|\\.)*"|\/\/[^\n]*/gs, (found) => found.replace(/[^\n]/g, " "));
}

const lineAt = (text: string, index: number): number => text.slice(0, index).split("\n").length;

/** Cedar counts in bytes. */
function describe(
  file: string,
  text: string,
  firstLine: number,
  { message, help, sourceLocations }: DetailedError,
): string {
  const [where] = sourceLocations ?? [];
  const before = Buffer.from(text).toString("utf8", 0, where?.start ?? 0);
  return `${file}:${firstLine + lineAt(before, before.length) - 1}: ${[message, where?.label, help].filter(Boolean).join("; ")}`;
}

/** Cedar calls each of these an invalid token, and no more. */
const SLIPS: [RegExp, string][] = [
  [/```/, "take out the Markdown fence"],
  [/#/, "a comment starts with //"],
  [/[“”„‘’]/, 'use straight double quotes (")'],
];

function tooIntricate({ name, text }: PolicyFile): string | undefined {
  let [depth, operators] = [0, 0];
  for (const { 0: token, index } of blank(text).matchAll(/[([{}\]);]|&&|\|\||\bif\b|[-+*.!]/g)) {
    if ("([{".includes(token)) depth++;
    else if (")]}".includes(token)) depth--;
    // Conditions and indexes in a row nest too, once they are parsed.
    if (!")]}(".includes(token)) operators = token === ";" ? 0 : operators + 1;
    if (depth > MAX_NESTING || operators > MAX_OPERATORS) {
      return `${name}:${lineAt(text, index)}: a policy nests at most ${MAX_NESTING} deep and has at most ${MAX_OPERATORS} operators`;
    }
  }
  return undefined;
}

function gateOf(policy: string, annotations: Record<string, string | null>): Gate | string | undefined {
  if (!("approval" in annotations))
    return "quorum" in annotations || "deadline" in annotations ? "@quorum and @deadline need @approval" : undefined;
  const group = groupName.safeParse(annotations.approval);
  const quorum = count(1, 20).safeParse("quorum" in annotations ? annotations.quorum : 1);
  const deadline = duration("1s", "30d").optional().safeParse(annotations.deadline);
  if (!group.success) return 'write @approval("group"), with the name of a group';
  if (!quorum.success) return '@quorum must be from "1" to "20"';
  if (!deadline.success) return `@deadline ${deadline.error.issues[0]?.message}`;
  return { policy, group: group.data, quorum: quorum.data, deadline: deadline.data };
}

interface Findings {
  policies: Policy[];
  literals: string[];
  faults: string[];
  warnings: string[];
}

function readFile(cedar: Cedar, file: PolicyFile, found: Findings): void {
  const { name, text } = file;
  const intricate = tooIntricate(file);
  if (intricate) return void found.faults.push(intricate);
  // Cedar refuses a template without saying where it is.
  const slot = blank(text).search(/\?(principal|resource)/);
  if (slot >= 0) return void found.faults.push(`${name}:${lineAt(text, slot)}: the hub takes no templates`);
  for (const [slip, advice] of SLIPS) {
    const index = blank(text).search(slip);
    if (index >= 0) return void found.faults.push(`${name}:${lineAt(text, index)}: ${advice}`);
  }
  const whole = cedar.checkParsePolicySet({ staticPolicies: text });
  if (whole.type === "failure")
    return void found.faults.push(...whole.errors.map((error) => describe(name, text, 1, error)));

  // The file parses, so each semicolon outside text and comments ends a policy.
  for (const { 0: span, index } of blank(text).matchAll(/[^\s;][^;]*;/g)) {
    const [source, line] = [text.slice(index, index + span.length), lineAt(text, index)];
    const at = (message: string): string => `${name}:${line}: ${message}`;
    const parsed = cedar.policyToJson(source);
    if (parsed.type === "failure") {
      found.faults.push(...parsed.errors.map((error) => describe(name, source, line, error)));
      continue;
    }
    const annotations: Record<string, string | null> = parsed.json.annotations ?? {};
    const others = found.policies.filter((other) => other.file === name && other.line === line).length;
    const id = annotations.id || `${name}:${line}${others > 0 ? `#${others + 1}` : ""}`;
    const checked = cedar.validate({ schema: POLICY_SCHEMA, policies: { staticPolicies: { [id]: source } } });
    const errors = checked.type === "failure" ? checked.errors : checked.validationErrors.map(({ error }) => error);
    found.faults.push(...errors.map((error) => describe(name, source, line, error)));
    if (checked.type === "success" && errors.length === 0)
      found.warnings.push(...checked.validationWarnings.map(({ error }) => describe(name, source, line, error)));
    for (const key of Object.keys(annotations)) {
      if (!["id", "approval", "quorum", "deadline", "description"].includes(key))
        found.warnings.push(at(`@${key} means nothing to the hub`));
    }

    const gate = gateOf(id, annotations);
    const loophole = parsed.json.effect === "forbid" ? loopholeIn(parsed.json.conditions) : undefined;
    if (typeof gate === "string") found.faults.push(at(gate));
    else if (loophole) found.faults.push(at(loophole));
    else if (id === BASE || found.policies.some((other) => other.id === id))
      found.faults.push(at(`the id ${id} is taken`));
    else if (parsed.json.effect === "forbid") found.policies.push({ id, file: name, line, text: source, gate });
    else if (gate) found.faults.push(at("@approval belongs on a forbid"));
    else found.warnings.push(at("a permit changes nothing: the hub permits whatever no policy forbids"));
    found.literals.push(...literalsIn(parsed.json.conditions));
  }
}

/** Validates policies and prepares them. Each fault names its file and line. */
export async function compile(files: PolicyFile[]): Promise<PolicySet | { faults: string[] }> {
  const id = digestOf(files);
  if (files.length === 0)
    return {
      digest: id,
      policies: [],
      literals: [],
      readsHistory: false,
      warnings: [],
      evaluate: () => ({ forbidding: [] }),
    };
  const cedar = await import("@cedar-policy/cedar-wasm/nodejs");
  const found: Findings = { policies: [], literals: [], faults: [], warnings: [] };
  for (const file of files) readFile(cedar, file, found);
  const { policies, faults, warnings } = found;
  if (policies.length > MAX_POLICIES) faults.push(`there are more than ${MAX_POLICIES} policies`);
  if (faults.length > 0) return { faults };

  const staticPolicies = Object.fromEntries([
    [BASE, "permit (principal, action, resource);"],
    ...policies.map((policy) => [policy.id, policy.text]),
  ]);
  const prepared = cedar.preparsePolicySet(id, { staticPolicies });
  if (prepared.type === "failure") return { faults: prepared.errors.map(({ message }) => message) };
  return {
    digest: id,
    policies,
    literals: [...new Set(found.literals)],
    readsHistory: policies.some(({ text }) => /room|tree|\\/.test(text)),
    warnings,
    evaluate(question) {
      const answer = cedar.statefulIsAuthorized({ ...question, preparsedPolicySetId: id });
      if (answer.type === "failure") return { policy: BASE, error: answer.errors[0]?.message ?? "unknown" };
      // Cedar skips a policy that errors, which for a forbid would fail open.
      const { reason, errors } = answer.response.diagnostics;
      if (errors[0]) return { policy: errors[0].policyId, error: errors[0].error.message };
      return { forbidding: policies.filter((policy) => reason.includes(policy.id)) };
    },
  };
}
