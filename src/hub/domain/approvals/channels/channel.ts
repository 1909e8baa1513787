import type { Budget } from "../../../../authority/budget.ts";
import type { Config } from "../../../platform/config/schema.ts";
import type { Gate } from "../../policy/policy.ts";
import type { Uses } from "../../services.ts";

/** What is waiting, and where to decide it. What people and agents wrote stays in the hub. */
export interface Announcement {
  type: "approval.requested";
  id: string;
  kind: string;
  requester: string;
  target: string;
  chain: string[];
  scope: string[];
  /** Of the kind `budget`: how much more is asked for. */
  budget?: Budget;
  gates: Gate[];
  room: string;
  deadline: string;
  url: string;
}

/** A way to tell people that an approval waits. Each is a file in this folder, and is listed in `../notify.ts`. */
export interface Channel {
  /** It names the span, and is stored with what is due, so it must never change. */
  name: string;
  /** Whom to tell of an approval with these gates. The names are stored, so they hold no secret. */
  recipients(config: Config, gates: Gate[]): string[];
  /** One attempt, within a deadline. It fails by throwing or by giving the cause. `seq` is the approval's entry. */
  send(
    services: Uses<"config" | "keys" | "closing">,
    notice: { recipient: string; announcement: Announcement; seq: number },
  ): Promise<string | undefined>;
}
