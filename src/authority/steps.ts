/** What the hub and the library agree on about the recorded steps of a resumable skill. */

/**
 * @limit Library and CLI: A resumable task records at most {STEP_LIMITS.steps} steps. A step's name has at most
 * {STEP_LIMITS.name} characters, its result at most {STEP_LIMITS.resultBytes} as JSON, and all results of a task
 * {STEP_LIMITS.totalBytes}.
 */
export const STEP_LIMITS = { steps: 1_000, name: 128, resultBytes: 256 * 1024, totalBytes: 16 * 1024 * 1024 } as const;

/** A `child` is the task that a `delegate` opened, and `passed` is a question of that task that was passed up. */
export const STEP_KINDS = [
  "step",
  "ask",
  "approval",
  "step-up",
  "budget",
  "delegate",
  "child",
  "passed",
  "note",
  "say",
] as const;

export interface Step {
  /** A digest of the kind, the name, the arguments, and how many equal steps came before. */
  key: string;
  kind: (typeof STEP_KINDS)[number];
  name: string;
  /** If it is cut short, it may run again. */
  repeatable: boolean;
  /** Its result or error, as JSON text. A step without one has only started. */
  outcome?: string;
}

/** The id of a message that a step sends begins with this. The gateway always knows a repeat of such a message. */
export const STEP_MESSAGE = "legate-step-";

/** How the word on a task begins, if its work may or may not have been done. */
export const OUTCOME_UNKNOWN = "outcome unknown: ";
