import { randomInt } from "node:crypto";
import { digest } from "../../../authority/claims.ts";
import { CLI_CLIENT_ID } from "../../../authority/cli-client.ts";
import { splitScopes } from "../../../authority/scope.ts";
import { newSecret } from "../../platform/keys/secret.ts";
import { Problem } from "../../platform/problem.ts";
import { query, type Sql, type Store, StoreError, type Tables } from "../../platform/store/index.ts";
import type { User } from "../directory/principal.ts";
import type { Uses } from "../services.ts";
import { type Allowance, countAttempt, refundAttempt } from "./attempts.ts";
import { type Client, findClient } from "./clients.ts";
import { type Consent, type ConsentRequest, consentFor, storeGrant } from "./consent.ts";
import { OAuthError } from "./oauth-error.ts";
import { requireSession } from "./sessions.ts";

/** RFC 8628: a device gets two codes, its user enters one in a browser, and the device polls with the other. */

export const DEVICE_CODE_LIFETIME_MS = 10 * 60_000;
export const POLL_INTERVAL_SECONDS = 2;
/** A network can bring two polls closer together than they were sent. */
const JITTER_MS = 500;
/** @limit Tokens and sign-in: At most {MAX_WAITING} devices may be waiting to sign in. */
const MAX_WAITING = 10_000;
/** RFC 8628 §6.1: no vowels and no digits, so no words and nothing to mistake. Eight give 34 bits. */
const LETTERS = "BCDFGHJKLMNPQRSTVWXZ";

export const UNKNOWN_USER_CODE = "That code is wrong, used or out of date.";

const lettersOf = (typed: string): string => typed.toUpperCase().replace(/[^A-Z]/g, "");
const hyphenated = (code: string): string => `${code.slice(0, 4)}-${code.slice(4)}`;

/** The request that a person's typing names, while it waits for an answer. */
function waitingRequest(sql: Sql, typed: string): Promise<Tables["device_requests"] | undefined> {
  const waiting = query.selectFrom("device_requests").selectAll().where("status", "=", "waiting");
  return sql.one(waiting.where("user_code", "=", lettersOf(typed)).where("ends_at", ">", Date.now()));
}

/** Whether this user allowed the device with a typed code, if they have answered it. It tells a guesser nothing. */
export async function ownAnswer(sql: Sql, user: User, typed: string): Promise<boolean | undefined> {
  const theirs = query.selectFrom("device_requests").select("status").where("answered_by", "=", user.id);
  const row = await sql.one(theirs.where("user_code", "=", lettersOf(typed)));
  return row && row.status === "allowed";
}

export function checkDeviceClient({ id }: Client): void {
  if (id !== CLI_CLIENT_ID)
    throw new OAuthError("unauthorized_client", `the device flow is for the client ${CLI_CLIENT_ID}`);
}

/** RFC 8628 §3.1 and §3.2. */
export async function issueDeviceCode(
  context: Uses<"store" | "config" | "keys">,
  { client, scope, audience }: ConsentRequest,
  address: string,
): Promise<{ deviceCode: string; userCode: string }> {
  const { config, store } = context;
  const asked = { client_id: client.id, scope: scope?.join(" ") ?? null, audience };
  await countAttempt(context, "requests for a device code", [
    [`device from ${address}`, config.signIn.attemptsPerAddress],
  ]);
  const deviceCode = newSecret();
  const userCode = await store.write(async (batch) => {
    const stored = await batch.one(query.selectFrom("device_requests").select(({ fn }) => fn.countAll().as("count")));
    if (Number(stored?.count) >= MAX_WAITING) return undefined;
    for (;;) {
      const insert = query.insertInto("device_requests").values({
        ...asked,
        digest: digest(deviceCode),
        user_code: Array.from({ length: 8 }, () => LETTERS[randomInt(LETTERS.length)]).join(""),
        status: "waiting",
        grant_id: null,
        seconds: POLL_INTERVAL_SECONDS,
        polled_at: 0,
        ends_at: batch.now + DEVICE_CODE_LIFETIME_MS,
        // Kept a little longer, so that the device can be told `expired_token`.
        expires_at: batch.now + DEVICE_CODE_LIFETIME_MS + 60_000,
      });
      const row = await batch.one(insert.onConflict((conflict) => conflict.doNothing()).returning("user_code"));
      if (row) return hyphenated(row.user_code);
    }
  });
  if (!userCode) throw new StoreError(`${MAX_WAITING} devices are already waiting to sign in`);
  return { deviceCode, userCode };
}

/** What the device with a typed code asks of the user. The code could be a guess, so it is counted (RFC 8628 §5.1). */
export async function consentForUserCode(
  context: Uses<"store" | "config" | "keys">,
  user: User,
  typed: string,
  address: string,
): Promise<{ consent: Consent; userCode: string } | undefined> {
  const { store, config } = context;
  const allowances: Allowance[] = [
    [`user code from ${address}`, config.signIn.attemptsPerAddress],
    [`user code by ${user.id}`, config.signIn.attemptsPerUser],
  ];
  await countAttempt(context, "wrong device codes", allowances);
  const request = await waitingRequest(store, typed);
  if (!request) return undefined;
  await store.write((batch) => refundAttempt(batch, context, allowances));
  const client = (await findClient(context, request.client_id)) as Client;
  const scope = request.scope === null ? undefined : splitScopes(request.scope);
  const consent = consentFor(config, { client, scope, audience: request.audience }, user);
  return { consent, userCode: hyphenated(request.user_code) };
}

/** Stores the user's answer, which with no `consent` is no. Returns the problem if the answer cannot be taken. */
export function answerDevice(
  { store, config }: Uses<"store" | "config">,
  session: string | undefined,
  userCode: string,
  consent: Consent | undefined,
): Promise<Problem | undefined> {
  return store.write(async (batch) => {
    const { providerSid, user } = await requireSession(batch, session);
    const request = await waitingRequest(batch, userCode);
    if (!request) return new Problem("invalid", "wrong_user_code", UNKNOWN_USER_CODE);
    const grant =
      consent &&
      (await storeGrant(
        batch,
        config,
        consent,
        {
          redirect_uri: null,
          redirect_implied: 0,
          challenge: null,
          cnf: null,
        },
        providerSid,
      ));
    if (grant instanceof OAuthError) return grant;
    const answer = { status: grant ? "allowed" : "denied", grant_id: grant?.id ?? null, answered_by: user.id } as const;
    await batch.all(query.updateTable("device_requests").set(answer).where("digest", "=", request.digest));
    return undefined;
  });
}

/** RFC 8628 §3.4: the id of the grant, or else an error of §3.5. */
export function pollDevice(store: Store, client: string, code: string): Promise<string | OAuthError> {
  return store.write(async (batch) => {
    const row = await batch.one(query.selectFrom("device_requests").selectAll().where("digest", "=", digest(code)));
    if (row?.client_id !== client)
      return new OAuthError("invalid_grant", "the device code is not one that this client was given");
    if (row.grant_id !== null) return row.grant_id;
    if (row.status === "denied") return new OAuthError("access_denied", "the user said no");
    if (row.ends_at <= batch.now) return new OAuthError("expired_token", "nobody answered in time");
    const early = batch.now < row.polled_at + row.seconds * 1000 - JITTER_MS;
    const polled = { polled_at: batch.now, seconds: row.seconds + (early ? 5 : 0) };
    await batch.all(query.updateTable("device_requests").set(polled).where("digest", "=", row.digest));
    return early
      ? new OAuthError("slow_down", `wait ${polled.seconds} seconds between polls`)
      : new OAuthError("authorization_pending", "the user has not answered yet");
  });
}
