import { type Named, namesIn } from "../../platform/config/names.ts";
import { DEFAULT_DESTINATION, type NotifySettings } from "../../platform/config/notify.ts";
import type { Config } from "../../platform/config/schema.ts";

/** Where people are told. These rules are pure. */

export interface Destination extends NotifySettings {
  channel: "slack" | "email" | "webhook";
  groups: string[];
  perMinute: number;
  /** It is `approvals.webhook`, which gets every approval in full until it is settled, and no question. */
  allApprovals?: boolean;
}

export function destinationsOf({ approvals: { notify, webhook } }: Config): Destination[] {
  const listed = notify.map((settings): Destination => {
    const channel = settings.slack ? "slack" : settings.email ? "email" : "webhook";
    const { groups = ["*"], perMinute = channel === "webhook" ? 600 : 10 } = settings;
    return { ...settings, channel, groups, perMinute };
  });
  if (webhook === undefined) return listed;
  const everything = { groups: ["*"], perMinute: 1e6, content: false, allApprovals: true };
  return [...listed, { id: DEFAULT_DESTINATION, channel: "webhook", webhook, ...everything }];
}

/** It sends each person a message of their own. Any other destination is read by many. */
export const isPersonal = ({ email }: Destination): boolean => email !== undefined && email.to === undefined;

export const serves = ({ groups }: Destination, wanted: string[]): boolean =>
  groups.includes("*") || groups.some((group) => wanted.includes(group));

/** Why a destination may tell nobody. `stored` are the users in the database. */
export function warningsFor(
  destination: Destination,
  config: Config,
  stored: (Named & { email?: string })[],
): string[] {
  const names = namesIn(config, stored);
  const warnings = destination.groups
    .filter((group) => group !== "*" && names.membersOf(group) === 0)
    .map((group) => names.typo(["group"], group) ?? `nobody is in the group ${group}`);
  if (!isPersonal(destination)) return warnings;
  const users = new Map([...stored, ...config.users].map((user) => [user.id, user]));
  const without = [...users.values()]
    .filter(({ disabled, email, groups = [] }) => !disabled && email === undefined && serves(destination, groups))
    .map(({ id }) => id);
  if (without.length === 0) return warnings;
  const more = without.length > 5 ? ` and ${without.length - 5} more` : "";
  return [...warnings, `these users have no email: ${without.slice(0, 5).join(", ")}${more}`];
}
