import { isObject } from "../../net/json.ts";
import { A2AError } from "../errors.ts";

/** 0.3 is written in two ways: by its JSON Schema over JSON-RPC, and as the ProtoJSON of its a2a.proto over REST. */
export type Form = "schema" | "proto";

/**
 * The Python and Java SDKs take a file's base64 for its bytes, so their ProtoJSON has it encoded twice. Java's a2a.proto
 * is older too, and it refuses a part with metadata or a file with a name.
 */
export type RestForm = "proto" | "python" | "java";
export type WrittenForm = Form | RestForm;

/** What is known of a client over REST in 0.3. "renamed" is httpx under a name of its own, which may be the Python SDK. */
export type ClientForm = RestForm | "renamed" | "unknown";

export const encodesTwice = (form: WrittenForm): boolean => form === "python" || form === "java";

/** Nothing tells how often such a client encodes files. */
export const isInDoubt = (form: ClientForm | undefined): form is "renamed" | "unknown" =>
  form === "renamed" || form === "unknown";

/** "wrapped" is ProtoJSON with nothing in it that tells 1.0 from 0.3. */
type Shape = Form | "1.0" | "wrapped";

function shapeOf(answer: unknown): Shape | undefined {
  if (!isObject(answer)) return undefined;
  const inner = answer.task ?? answer.message ?? answer.statusUpdate ?? answer.artifactUpdate;
  const value = isObject(inner) ? inner : answer;
  const { state, message } = isObject(value.status) ? value.status : ({} as Record<string, unknown>);
  const name = state ?? value.role;
  if ((typeof name === "string" && /^[a-z-]+$/.test(name)) || answer.kind === "artifact-update") return "schema";
  const sample = [value, message, Array.isArray(value.history) && value.history[0]].filter(isObject);
  if (sample.some(({ parts }) => Array.isArray(parts))) return value === inner || name ? "1.0" : undefined;
  if (sample.some(({ content }) => Array.isArray(content)) || state === "TASK_STATE_CANCELLED") return "proto";
  return value === inner || (typeof state === "string" && state.startsWith("TASK_STATE_")) ? "wrapped" : undefined;
}

const FOREIGN: Record<Form | "1.0", Shape[]> = {
  "1.0": ["schema", "proto"],
  schema: ["1.0", "wrapped"],
  proto: ["1.0"],
};

/** Gives an answer back, unless it is written in another version than the one called. */
export function expectShape(called: Form | "1.0", answer: unknown): unknown {
  const shape = shapeOf(answer);
  if (!shape || !FOREIGN[called].includes(shape)) return answer;
  // A role or a state in lower case, with no `kind`, is a slip and not another version.
  if (called === "1.0" && shape === "schema" && !(answer as { kind?: unknown }).kind) return answer;
  const spoken = called === "1.0" ? "0.3" : "1.0";
  throw new A2AError("INVALID_AGENT_RESPONSE", `the agent answered in the form of A2A ${spoken}`, {
    rule: "version_mismatch",
  });
}
