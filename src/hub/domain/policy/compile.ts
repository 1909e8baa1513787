import type { DetailedError, PolicyJson } from "@cedar-policy/cedar-wasm/nodejs";
import canonicalize from "canonicalize";
import { digest } from "../../../authority/claims.ts";
import { count, duration, id as groupName } from "../../platform/config/fields.ts";
import { ANNOTATIONS, isLogOnly, slipsIn } from "./annotations.ts";
import { slotType, withSlots } from "./arguments.ts";
import { budgetMembers, withBudgetTests } from "./budget.ts";
import { literalsIn, mentionsIn } from "./conditions.ts";
import { type Cedar, wellFormed, withCedar } from "./engine.ts";
import type { Gate, Parsed, Policy, PolicyRequest } from "./policy.ts";
import { operationAction, POLICY_SCHEMA, schemaWithBudget } from "./schema.ts";
import { historyReaders, type ReadsHistory, type Select, type Selection, selector } from "./select.ts";

/**
 * @limit Delegations and policies: A hub has at most {MAX_POLICIES} policies. Each nests at most {MAX_NESTING} deep,
 * and has at most {MAX_OPERATORS} operators, sets and blocks.
 */
const MAX_POLICIES = 1_000;
/** Cedar's parser recurses, and its engine does not survive an overflow. */
const MAX_NESTING = 40;
const MAX_OPERATORS = 200;
/** @limit Delegations and policies: At most {MAX_LOG_ONLY} policies are log-only, since each is evaluated by itself. */
const MAX_LOG_ONLY = 32;

/**
 * Cedar never frees a set that it has parsed, and parsing costs more than passing over a head. So only so many
 * selections, and only small ones, are parsed apart. For the others, Cedar passes over the heads that do not match.
 */
const PARSED_APART = { selections: 256, policies: 32 };

/** The id of the `permit` that the hub supplies, so that policies only restrict. */
export const BASE = "base";

export const INPUT_ADVICE =
  'only an operation has context.input; name it in the head, as in action == Action::"billing/refund"';

export interface PolicyFile {
  name: string;
  text: string;
  /** A start put it beside the files in force. It may repeat their policies, and give their ids to changed ones. */
  added?: true;
}

/** Some policies, ready to be asked. */
export interface Evaluator {
  /** Of the whole set. */
  digest: string;
  isEmpty: boolean;
  /** The policies that name each operation. */
  byOperation: Map<string, Parsed[]>;
  /** Every piece of text that a policy names. */
  literals: string[];
  select: Select;
  /**
   * The policies that forbid a request, or why one could not be evaluated. With `skipErrors`, such a one is passed over.
   * `only` is the request's own selection.
   * @throws EngineError
   */
  evaluate(
    request: PolicyRequest,
    skipErrors?: boolean,
    only?: Selection,
  ): { forbidding: Policy[] } | { policy: string; error: string };
}

/** As an evaluator, it knows nothing of the log-only policies, so they can change neither an answer nor its key. */
export interface PolicySet extends Evaluator {
  /** These two include the log-only policies. */
  policies: Policy[];
  parsed: Parsed[];
  warnings: string[];
  readsHistory: ReadsHistory;
  /** Each log-only policy by itself, so that one that fails hides no other. */
  trials: (Evaluator & { policy: Policy })[];
}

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
const SYNTAX_HINTS: [RegExp, string][] = [
  [/```/, "take out the Markdown fence"],
  [/\p{Cc}(?<!\s)\[/u, "take out the terminal's colour codes"],
  [/#/, "a comment starts with //"],
  [/[“”„‘’]/, 'use straight double quotes (")'],
];

function whyTooComplex({ name, text }: PolicyFile): string | undefined {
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

function meaningOf({ annotations, effect, principal, action, resource, conditions }: PolicyJson): string {
  const { id, approval, quorum, deadline } = annotations ?? {};
  const [logOnly, slips] = [isLogOnly(annotations ?? {}), slipsIn(annotations ?? {})];
  return digest(
    canonicalize([
      { id, approval, quorum, deadline, logOnly, slips },
      effect,
      principal,
      action,
      resource,
      conditions,
    ]) ?? "",
  );
}

interface Findings {
  parsed: Parsed[];
  literals: string[];
  faults: string[];
  warnings: string[];
}

const actionsIn = (node: unknown): string[] => [
  ...new Set(mentionsIn(node).flatMap(({ of, name }) => (of === "Action" ? [name] : []))),
];
const isOperation = (action: string): boolean => action.includes("/");
const isRewritten = ({ operations, budget }: Pick<Parsed, "operations" | "budget">): boolean =>
  operations.length > 0 || budget !== undefined;

/**
 * A policy is validated against the operations that it names, taken to have the arguments that it reads. So a stored
 * set compiles whatever becomes of the resources; `review` and each call compare it with the real operations.
 */
function readPolicy(
  written: PolicyJson,
): Pick<Parsed, "json" | "operations" | "slots" | "budget"> & { schema: string; faults: string[] } {
  const { json, budget, faults } = withBudgetTests(written);
  const general = budget ? schemaWithBudget(budgetMembers(budget)) : POLICY_SCHEMA;
  const operations = actionsIn(json.action).filter(isOperation);
  const stray = actionsIn(json.conditions).find((action) => isOperation(action) && !operations.includes(action));
  if (stray) faults.push(`name the operation in the policy's head, as in action == Action::${JSON.stringify(stray)}`);
  if (operations.length === 0) return { json, operations, slots: new Map(), budget, schema: general, faults };
  const slotted = withSlots(json);
  const input = `{ ${[...slotted.slots].map(([name, slot]) => `${name}: ${slotType(slot)}`).join(", ")} }`;
  const schema = general + operationAction(operations, input);
  return { ...slotted, operations, budget, schema, faults: [...faults, ...slotted.faults] };
}

function readFile(cedar: Cedar, file: PolicyFile, found: Findings): void {
  const { name, text } = file;
  const tooComplex = whyTooComplex(file);
  if (tooComplex) return void found.faults.push(tooComplex);
  // Cedar refuses a template without saying where it is.
  const slot = blank(text).search(/\?(principal|resource)/);
  if (slot >= 0) return void found.faults.push(`${name}:${lineAt(text, slot)}: the hub takes no templates`);
  for (const [pattern, advice] of SYNTAX_HINTS) {
    const index = blank(text).search(pattern);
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
    const meaning = meaningOf(parsed.json);
    if (file.added && found.parsed.some((other) => other.meaning === meaning)) continue;
    const isTaken = (id: string): boolean => id === BASE || found.parsed.some(({ policy }) => policy.id === id);
    const wanted = annotations.id || `${name}:${line}`;
    let id = wanted;
    if (file.added || !annotations.id) for (let nth = 2; isTaken(id); nth++) id = `${wanted}#${nth}`;
    const { schema, faults, ...read } = readPolicy(parsed.json);
    if (faults.length > 0) {
      found.faults.push(...faults.map(at));
      continue;
    }
    const checked = cedar.validate({
      schema,
      policies: { staticPolicies: { [id]: isRewritten(read) ? read.json : source } },
    });
    const described = (error: DetailedError): string =>
      describe(name, source, line, isRewritten(read) ? { ...error, sourceLocations: [] } : error) +
      (/attribute `input/.test(error.message) ? `; ${INPUT_ADVICE}` : "");
    const errors = checked.type === "failure" ? checked.errors : checked.validationErrors.map(({ error }) => error);
    found.faults.push(...errors.map(described));
    if (checked.type === "success" && errors.length === 0)
      found.warnings.push(...checked.validationWarnings.map(({ error }) => described(error)));
    for (const key of Object.keys(annotations)) {
      if (!ANNOTATIONS.includes(key)) found.warnings.push(at(`@${key} means nothing to the hub`));
    }

    const gate = gateOf(id, annotations);
    const policy = { id, file: name, line, text: source, ...(isLogOnly(annotations) && { logOnly: true as const }) };
    const [literals, slips] = [literalsIn(parsed.json.conditions), slipsIn(annotations)];
    if (typeof gate === "string") found.faults.push(at(gate));
    else if (isTaken(id)) found.faults.push(at(`the id ${id} is taken`));
    else if (parsed.json.effect === "forbid")
      found.parsed.push({ policy: { ...policy, gate }, ...read, meaning, literals, slips });
    else if (gate) found.faults.push(at("@approval belongs on a forbid"));
    else found.warnings.push(at("a permit changes nothing: the hub permits whatever no policy forbids"));
    // A request holds the texts that policies name, so those of a log-only policy could change what the others see.
    if (!policy.logOnly) found.literals.push(...literals);
  }
}

/**
 * Validates policies and prepares them. Each fault names its file and line. A stored set must always pass, so a check
 * that may grow stricter belongs in `review`.
 * @throws EngineError
 */
export function compile(files: PolicyFile[]): PolicySet | { faults: string[] } {
  const setDigest = digestOf(files);
  const found: Findings = { parsed: [], literals: [], faults: [], warnings: [] };
  for (const file of files) withCedar((cedar) => readFile(cedar, file, found), file.name);
  const { parsed, literals, faults, warnings } = found;
  const policies = parsed.map(({ policy }) => policy);
  if (policies.length > MAX_POLICIES) faults.push(`there are more than ${MAX_POLICIES} policies`);
  const [enforced, logOnly] = [parsed.filter((one) => !one.policy.logOnly), parsed.filter((one) => one.policy.logOnly)];
  if (logOnly.length > MAX_LOG_ONLY) faults.push(`more than ${MAX_LOG_ONLY} policies are marked @logOnly`);
  if (faults.length > 0) return { faults };
  const trials = logOnly.map((one, at) => ({
    ...evaluatorOf(setDigest, `trial ${at} `, [one], [...literals, ...one.literals]),
    policy: one.policy,
  }));
  const evaluator = evaluatorOf(setDigest, "", enforced, literals, files.length > 0);
  return { ...evaluator, policies, parsed, warnings, trials, readsHistory: historyReaders(parsed) };
}

/** `prefix` keeps what Cedar has parsed for this evaluator apart from the set's other evaluators. */
function evaluatorOf(setDigest: string, prefix: string, parsed: Parsed[], texts: string[], hasFiles = true): Evaluator {
  const id = prefix + setDigest;
  const policies = parsed.map(({ policy }) => policy);
  const byOperation = new Map<string, Parsed[]>();
  for (const one of parsed)
    for (const action of one.operations) byOperation.get(action)?.push(one) ?? byOperation.set(action, [one]);
  const general = parsed.filter(
    ({ json, operations }) => operations.length === 0 || !actionsIn(json.action).every(isOperation),
  );

  const apart = new Map<number, string>();

  /** Every set uses the same ids for its selections, so those of a reload replace the earlier ones. */
  function idApart({ id, policies }: Selection): string | undefined {
    if (!apart.has(id) && apart.size < PARSED_APART.selections && policies.length <= PARSED_APART.policies)
      apart.set(id, `${prefix}selection ${apart.size}`);
    return apart.get(id);
  }

  /**
   * Each operation has a set of its own, so a policy that names no action is applied once, to the access.
   * An instance that has replaced another has yet to parse them.
   */
  function prepare(cedar: Cedar, prepared: Map<string, unknown>, action = "", only?: Selection): string {
    const [own, ownId] = [byOperation.get(action), only && idApart(only)];
    const setId = ownId ?? (own ? `${id} ${action}` : id);
    const [members, mark] = only && ownId ? [only.policies, only.id] : [own ?? general, setId];
    if (prepared.get(setId) === mark) return setId;
    const staticPolicies = Object.fromEntries([
      [BASE, "permit (principal, action, resource);"],
      ...members.map((one) => [one.policy.id, isRewritten(one) ? one.json : one.policy.text]),
    ]);
    const answer = cedar.preparsePolicySet(setId, { staticPolicies });
    if (answer.type === "failure") throw new Error(answer.errors[0]?.message);
    prepared.set(setId, mark);
    return setId;
  }
  // A hub with no policy files never loads Cedar.
  if (hasFiles) withCedar(prepare);
  const literals = [...new Set(texts)];
  return {
    digest: setDigest,
    isEmpty: parsed.length === 0,
    byOperation,
    literals,
    select: selector({ parsed, byOperation, literals }, general),
    evaluate(request, skipErrors, only) {
      if (!hasFiles) return { forbidding: [] };
      const answer = withCedar((cedar, prepared) => {
        const preparsedPolicySetId = prepare(cedar, prepared, (request.action as { id: string }).id, only);
        return cedar.statefulIsAuthorized({ ...wellFormed(request), preparsedPolicySetId });
      });
      if (answer.type === "failure") return { policy: BASE, error: answer.errors[0]?.message ?? "unknown" };
      // Cedar skips a policy that errors, which for a forbid would fail open.
      const { reason, errors } = answer.response.diagnostics;
      if (errors[0] && !skipErrors) {
        // Cedar lists errors in no fixed order.
        const place = ({ policyId }: { policyId: string }): number => policies.findIndex(({ id }) => id === policyId);
        const first = errors.reduce((a, b) => (place(b) < place(a) ? b : a));
        return { policy: first.policyId, error: first.error.message };
      }
      return { forbidding: policies.filter((policy) => reason.includes(policy.id)) };
    },
  };
}
