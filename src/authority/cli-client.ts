/** The public client that every hub knows. A principal's id has no colon, so no agent can pose as it. */
export const CLI_CLIENT_ID = "legate:cli";
