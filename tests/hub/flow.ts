import { vi } from "vitest";

export const SCOPE = "security-scan:pr-123";

/** The tree user -> orchestrator -> specialist, with each token reply on the way. */
export async function tree(hub, fields = {}) {
  const login = await hub.login("user");
  const root = (await hub.delegate(login, "orchestrator", { intent: "Review PR #123", ...fields })).body;
  const orchestrator = (await hub.exchange(root.access_token, { client: "orchestrator" })).body;
  const child = (await hub.delegate(orchestrator.access_token, "specialist", { scope: SCOPE })).body;
  const specialist = (await hub.exchange(child.access_token, { client: "specialist" })).body;
  return { login, root, orchestrator, child, specialist };
}

export const renew = (hub, reply, as, fields = {}) =>
  hub.form("/token", { grant_type: "refresh_token", refresh_token: reply.refresh_token, ...fields }, as);

export const statusOf = async (hub, { delegation_id }) =>
  (await hub.api(await hub.login("lead"), "GET", `delegations/${delegation_id}`)).body.status;

/** Runs `work` with the clock moved on. */
export async function later(seconds, work) {
  const now = Date.now;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + seconds * 1000);
  try {
    await work();
  } finally {
    clock.mockRestore();
  }
}
