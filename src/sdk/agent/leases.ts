import { backoffMs } from "../../net/backoff.ts";
import { LegateError } from "../error.ts";
import { HUB_BACKOFF, type HubLink } from "../hub-link.ts";

const ANSWER_MS = 4_000;
/**
 * The most that the hub takes in one request.
 * @limit Delegations and policies: One request renews at most {AT_ONCE} task leases.
 */
const AT_ONCE = 1_000;

/** Of a resumable task: the attempt that runs here, and what to do once another has taken over. */
interface Fence {
  attempt: number;
  onLost(): void;
}

/** Tells the hub that this process still has its direct and its resumable tasks. Each replica speaks for its own. */
export class Leases {
  readonly seconds: number;
  readonly #link: HubLink;
  readonly #delegations = new Map<string, Fence | undefined>();
  #timer: NodeJS.Timeout | undefined;

  constructor(link: HubLink, seconds: number = 30) {
    if (!Number.isInteger(seconds) || seconds < 1 || seconds > 3_600)
      throw new LegateError("not_configured", "leaseSeconds must be a whole number from 1 to 3600");
    this.seconds = seconds;
    this.#link = link;
  }

  hold(delegation: string, fence?: Fence): void {
    this.#delegations.set(delegation, fence);
    if (!this.#timer) this.#renewIn(this.#everyMs);
  }

  holds(delegation: string): boolean {
    return this.#delegations.has(delegation);
  }

  release(delegation: string): void {
    this.#delegations.delete(delegation);
  }

  close(): void {
    this.#delegations.clear();
  }

  get #everyMs(): number {
    return (this.seconds * 1000) / 3;
  }

  #renewIn(ms: number, failures: number = 0): void {
    this.#timer = setTimeout(async () => {
      const renewed = await this.#renew().then(
        () => true,
        () => false,
      );
      this.#timer = undefined;
      if (this.#delegations.size === 0) return;
      if (renewed) this.#renewIn(this.#everyMs);
      else this.#renewIn(Math.min(backoffMs(HUB_BACKOFF, failures), this.#everyMs), failures + 1);
    }, ms).unref();
  }

  async #renew(): Promise<void> {
    for (const left = [...this.#delegations]; left.length > 0; ) {
      const some = left.splice(0, AT_ONCE);
      const attempts = some.flatMap(([delegation, fence]) => (fence ? { delegation, attempt: fence.attempt } : []));
      const delegations = some.flatMap(([delegation, fence]) => (fence ? [] : delegation));
      const body = { delegations, attempts: attempts.length > 0 ? attempts : undefined, lease: this.seconds };
      const { renewed } = await this.#link.api<{ renewed: string[] }>(
        "POST",
        "leases",
        body,
        AbortSignal.timeout(ANSWER_MS),
      );
      for (const [delegation, fence] of some) if (fence && !renewed.includes(delegation)) fence.onLost();
    }
  }
}
