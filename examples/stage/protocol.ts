/** What a process has just done, for the runner to show. */
export interface Happening {
  /** The step of the scenario. Without one, the text is a line of the process's log. */
  step?: number;
  text: string;
  /** The token that the step gave. The runner shows its claims, never the token. */
  token?: string;
}

export type Cue =
  | { type: "input" }
  /** Answered when the hub is up. */
  | { type: "loaded" }
  | { type: "listening" }
  | { type: "failed"; cause: string }
  | { type: "happened"; happening: Happening };

/** The runner answers each call with its id, once it has acted on it. */
export type Call = { id: number; cue: Cue };
export type Answer = { id: number; value?: unknown };
