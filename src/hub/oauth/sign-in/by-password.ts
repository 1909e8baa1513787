import type { Context } from "../../context.ts";
import { passwordMatches, storedPassword } from "../../directory/passwords.ts";
import { findPrincipal } from "../../directory/principals.ts";
import { append } from "../../journal/append.ts";
import { type Allowance, countAttempt, refundAttempt } from "./attempts.ts";
import { openSession } from "./session.ts";

/**
 * Opens a session, if the password is the user's. An unknown user gets the same work, counting and answer.
 * @throws Problem after too many attempts.
 */
export async function signInByPassword(
  context: Context,
  { id, password, address }: { id: string; password: string; address: string },
): Promise<string | undefined> {
  const { store, config } = context;
  const allowances: Allowance[] = [
    [`password from ${address}`, config.signIn.attemptsPerAddress],
    [`password of ${id}`, config.signIn.attemptsPerUser],
  ];
  await countAttempt(context, "attempts to sign in", allowances);
  const hash = await storedPassword(store, id);
  const matches = await passwordMatches(password, hash);
  return store.write(async (batch) => {
    // The user may have been changed while the password was checked.
    const user = await findPrincipal(batch, id);
    if (matches && user?.disabled === false && (await storedPassword(batch, id)) === hash) {
      await refundAttempt(batch, context, allowances);
      return openSession(batch, context, id, { method: "password", address });
    }
    // A name that is nobody's may be a password in the wrong field, so it stays off the record.
    const rule = user?.kind !== "user" ? "unknown_user" : user.disabled ? "disabled" : "wrong_password";
    await append(batch, { type: "sign_in.refused", target: user?.id, data: { rule }, content: { address } });
    return undefined;
  });
}
