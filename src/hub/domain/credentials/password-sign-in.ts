import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import { type Keys, sameDigest } from "../../platform/keys/index.ts";
import { newSecret } from "../../platform/keys/secret.ts";
import { networkOf } from "../../platform/limits/key.ts";
import { Problem } from "../../platform/problem.ts";
import { findPrincipal, storedPassword } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { type Allowance, countAttempt, refundAttempt } from "./attempts.ts";
import { passwordMatches } from "./passwords.ts";
import { openSession } from "./sessions.ts";

/**
 * OWASP's device cookie: proof that a browser has signed in with a user's present password. It signs nobody in, and
 * only gives that browser attempts of its own. It is a nonce and a 132-bit MAC, as long together as the other cookies.
 */

const NONCE_LENGTH = 21;
const MAC_LENGTH = 22;

export const DEVICE_COOKIE_SECONDS = 365 * 86_400;

/** A new password ends them, so whoever knew the old one cannot have saved up attempts. */
function deviceCookie(keys: Keys, user: string, passwordHash: string, from: string = newSecret()): string {
  const nonce = from.slice(0, NONCE_LENGTH);
  return nonce + keys.mac("device cookie", JSON.stringify([user, passwordHash, nonce])).slice(0, MAC_LENGTH);
}

const isDeviceOf = (keys: Keys, user: string, passwordHash: string, cookie: string): boolean =>
  sameDigest(cookie, deviceCookie(keys, user, passwordHash, cookie));

/** In multiples of `attemptsPerUser`. By default a name gets 100 in all, the most that NIST SP 800-63B §5.2.2 allows. */
const SHARES = { underAttack: 2, network: 3, all: 10 };
/** What an address gets while a name is under attack, so that using up the name's attempts takes many addresses. */
const FEW = 2;

/** A browser that the user has signed in with shares nothing with strangers, not even behind one address. */
function deviceAllowances({ attemptsPerUser }: Config["signIn"], id: string, device: string): Allowance[] {
  return [
    [`password on device ${device}`, attemptsPerUser],
    [`password on devices of ${id}`, SHARES.all * attemptsPerUser],
  ];
}

function strangerAllowances(settings: Config["signIn"], id: string, address: string): Allowance[] {
  const { attemptsPerUser: each, attemptsPerAddress } = settings;
  return [
    [`password from ${address}`, attemptsPerAddress],
    [`password of ${id}`, SHARES.all * each],
    [`password at ${address} of ${id}`, (ofName) => (ofName < SHARES.underAttack * each ? each : Math.min(each, FEW))],
    [`password in ${networkOf(address)} of ${id}`, SHARES.network * each],
  ];
}

/**
 * Opens a session and gives a device cookie, if the password is the user's. An unknown user gets the same work,
 * counting and answer.
 * @throws Problem after too many attempts, or if the password is right and its user is disabled.
 */
export async function signInByPassword(
  context: Uses<"store" | "config" | "keys">,
  { id, password, address, device }: { id: string; password: string; address: string; device: string | undefined },
): Promise<{ session: string; device: string } | undefined> {
  const { store, keys, config } = context;
  const hash = await storedPassword(store, id);
  const known = device !== undefined && isDeviceOf(keys, id, hash ?? "", device);
  const allowances = known
    ? deviceAllowances(config.signIn, id, device)
    : strangerAllowances(config.signIn, id, address);
  await countAttempt(context, "attempts to sign in", allowances);
  const matches = await passwordMatches(password, hash, known);
  const outcome = await store.write(async (batch) => {
    // The user may have been changed while the password was checked.
    const user = await findPrincipal(batch, id);
    if (matches && hash && user?.disabled === false && (await storedPassword(batch, id)) === hash) {
      await refundAttempt(batch, context, allowances);
      const session = await openSession(batch, context, id, { method: "password", address });
      return { session, device: deviceCookie(keys, id, hash) };
    }
    // A name that is nobody's may be a password in the wrong field, so it stays off the record.
    const rule = user?.kind !== "user" ? "unknown_user" : user.disabled ? "disabled" : "wrong_password";
    await append(batch, { type: "sign_in.refused", target: user?.id, data: { rule }, content: { address } });
    return matches && rule === "disabled" ? new Problem("forbidden", rule, `${id} is disabled`) : undefined;
  });
  if (outcome instanceof Problem) throw outcome;
  return outcome;
}
