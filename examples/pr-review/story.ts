import { decodeJwt } from "jose";
import type { Happening } from "../stage/protocol.ts";
import { type Entry, readRecord } from "../stage/record.ts";
import type { Login } from "../stage/stage.ts";
import type { Terminal } from "../stage/terminal.ts";
import { refusedAfterwards, refusedElsewhere } from "./refusals.ts";

const PARTIES = [
  "user -> orchestrator",
  "orchestrator -> specialist",
  "specialist -> orchestrator",
  "orchestrator -> hub",
  "hub",
  "hub -> orchestrator",
  "orchestrator -> specialist",
  "specialist -> repos",
  "repos",
  "repos -> specialist",
  "specialist",
  "specialist -> orchestrator",
  "orchestrator -> user",
];

/** Tells the 13 steps as the processes report them, and tries the specialist's token where it must fail. */
export class Story {
  readonly #terminal: Terminal;
  readonly #repos: string;
  readonly #user: Login;
  readonly #room: string;
  #token = "";
  #step = 0;

  constructor(terminal: Terminal, repos: string, user: Login, room: string) {
    this.#terminal = terminal;
    this.#repos = repos;
    this.#user = user;
    this.#room = room;
  }

  tell(step: number, text: string): void {
    if (step !== this.#step + 1) throw new Error(`step ${step} came after step ${this.#step}`);
    this.#step = step;
    this.#terminal.step(step, PARTIES[step - 1] as string, text);
  }

  async hear({ step, text, token }: Happening): Promise<void> {
    if (step === undefined) return this.#logged(text);
    if (token) await this.#granted();
    this.tell(step, text);
    if (token) {
      this.#token = token;
      for (const [claim, value] of Object.entries(decodeJwt(token)))
        this.#terminal.detail(["dim", claim.padEnd(15)], JSON.stringify(value));
    }
    // The specialist waits for this to return, so its task is live at step 10; by step 12 it is over.
    if (step === 10) this.#refused("the same token on PR #124", await refusedElsewhere(this.#repos, 124, this.#token));
    if (step === 12)
      this.#refused(
        "the same token on PR #123, now that the task is over",
        await refusedAfterwards(this.#repos, 123, this.#token),
      );
  }

  /** Step 5 happens inside the hub, so it is told from the hub's record. */
  async #granted(): Promise<void> {
    const entries = await readRecord(this.#user, this.#room);
    const [root, child] = entries.filter(({ type }) => type === "delegation.opened") as [Entry, Entry];
    const within = `${child.data.scope?.join(" ")} is within ${root.data.scope?.join(" ")}`;
    this.tell(5, `${child.actor} may delegate, ${child.target} is registered, ${within}`);
  }

  /** The log is shown for the list of files. The record counts the reads of their content. */
  #logged(line: string): void {
    if (this.#step === 8) this.tell(9, "validates the token and its chain, and logs:");
    if (this.#step === 9) this.#terminal.detail(["green", line]);
  }

  #refused(attempt: string, answer: string): void {
    this.#terminal.detail(["red", "Refused: "], attempt);
    this.#terminal.detail(["dim", `         ${answer}`]);
  }
}
