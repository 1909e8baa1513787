import { setTimeout as sleep } from "node:timers/promises";

/** The hub's feed promises a second; the rest is for a busy machine. */
const FEED_WAIT_MS = 5_000;

async function ask(repos: string, number: number, token: string): Promise<{ status: number; said: string }> {
  const path = `/repos/acme/backend/pulls/${number}/files`;
  const response = await fetch(repos + path, { headers: { authorization: `Bearer ${token}` } });
  const { error, error_description: why } = (await response.json()) as Record<string, unknown>;
  return { status: response.status, said: `${response.status}${error ? ` ${error}: ${why}` : ""}` };
}

/** Gives the resource's refusal, or throws if the token's scope does not stop it. */
export async function refusedElsewhere(repos: string, number: number, token: string): Promise<string> {
  const { status, said } = await ask(repos, number, token);
  if (status === 403) return said;
  throw new Error(`the specialist's token was not refused for its scope on PR #${number}: HTTP ${said}`);
}

/** Gives the resource's refusal, or throws if the token outlives its task. */
export async function refusedAfterwards(repos: string, number: number, token: string): Promise<string> {
  const deadline = Date.now() + FEED_WAIT_MS;
  for (;;) {
    const { status, said } = await ask(repos, number, token);
    if (status === 401) return said;
    if (status !== 200 || Date.now() > deadline)
      throw new Error(`the specialist's token was not refused once its task was over: HTTP ${said}`);
    await sleep(50);
  }
}
