import { activePrincipal } from "../../directory/principals.ts";
import { append } from "../../journal/append.ts";
import { newSecret } from "../../keys/secret.ts";
import { Problem } from "../../problem.ts";
import { query } from "../../store/index.ts";
import { beginSignIn, finishSignIn } from "../providers/index.ts";
import { type Allowance, countAttempt, refundAttempt } from "./attempts.ts";
import { openSession } from "./session.ts";
import type { Visit } from "./visit.ts";

const PATIENCE_MS = 10 * 60_000;

/** RFC 9700 §4.4.2.2: a redirect URI for each provider, so that one cannot answer for another. */
const callbackOf = ({ context }: Visit, provider: string): string =>
  `${context.config.url}/sign-in/callback/${encodeURIComponent(provider)}`;

/** RFC 9700 §4.7.1: `state` counts only in the browser that was given it. */
const digestOf = ({ context, browser }: Visit, provider: string, state: string): string =>
  context.keys.mac("state", JSON.stringify([browser, provider, state]));

const allowancesOf = ({ context, address }: Visit): Allowance[] => [
  [`provider from ${address}`, context.config.signIn.attemptsPerAddress],
];

/** Where to send the browser. */
export async function leaveForProvider(visit: Visit, provider: string, next: string): Promise<string> {
  const { context } = visit;
  await countAttempt(context, "unfinished sign-ins", allowancesOf(visit));
  const state = newSecret();
  const { url, secrets } = await beginSignIn(context, provider, { redirectUri: callbackOf(visit, provider), state });
  const row = {
    digest: digestOf(visit, provider, state),
    encrypted: context.keys.encrypt(JSON.stringify({ secrets, next })),
    expires_at: Date.now() + PATIENCE_MS,
  };
  await context.store.write((batch) => batch.all(query.insertInto("provider_visits").values(row)));
  return url;
}

/** Opens a session for whoever the provider vouches for. */
export async function returnFromProvider(visit: Visit, provider: string): Promise<{ session: string; next: string }> {
  const { context, address } = visit;
  const { store, keys } = context;
  const callback = new URL(`${callbackOf(visit, provider)}?${visit.query}`);
  const state = callback.searchParams.get("state") ?? "";
  const digest = digestOf(visit, provider, state);
  const known = query.selectFrom("provider_visits").select("digest").where("digest", "=", digest);
  const taken = query.deleteFrom("provider_visits").where("digest", "=", digest).returningAll();
  // A guess costs a read, and no turn at the journal's lock.
  const row = (await store.one(known)) && (await store.write((batch) => batch.one(taken)));
  if (!row || row.expires_at <= Date.now())
    throw new Problem(400, "wrong_state", "This sign-in was not begun in this browser, or it took too long.");
  const { secrets, next } = JSON.parse(keys.decrypt(row.encrypted));
  const { id } = await finishSignIn(context, provider, callback, { state, secrets }).catch(async (error: unknown) => {
    if (error instanceof Problem) {
      const data = { rule: error.rule, provider };
      await store.write((batch) => append(batch, { type: "sign_in.refused", data, content: { address } }));
    }
    throw error;
  });
  const session = await store.write(async (batch) => {
    if (!(await activePrincipal(batch, id))) throw new Problem(403, "disabled", `${id} is disabled.`);
    await refundAttempt(batch, context, allowancesOf(visit));
    return openSession(batch, context, id, { method: `provider ${provider}`, address });
  });
  return { session, next };
}
