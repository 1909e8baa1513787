/** How the console and the commands word an approval's votes. */

export const LAPSED: Record<string, string> = {
  disabled: "does not count, because the voter is disabled",
  left_group: "does not count, because the voter has left the group",
};
