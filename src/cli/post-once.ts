import type { LegateError } from "../sdk/error.ts";
import type { HubLink } from "../sdk/hub-link.ts";

/** @limit Library and CLI: A command whose reply is lost sends its request up to {ATTEMPTS} times, under one key. */
const ATTEMPTS = 8;

/** Posts what must not be done twice, and asks again if the reply is lost. A hub that was never reached fails at once. */
export async function postOnce<T>(hub: HubLink, path: string, body?: object): Promise<T> {
  // Loaded only now, so that `--help` is quick.
  const [{ NetworkError }, { isTransient }, { untilAnswered }] = await Promise.all([
    import("../net/network-error.ts"),
    import("../sdk/error.ts"),
    import("../sdk/polling.ts"),
  ]);
  let inDoubt = false;
  try {
    return await untilAnswered(hub.repeatable<T>(path, body), undefined, (error, failures) => {
      const { cause, code } = error as LegateError;
      inDoubt ||= cause instanceof NetworkError ? cause.maybeSent : code === "not_a_hub" && isTransient(error);
      return inDoubt && isTransient(error) && failures < ATTEMPTS;
    });
  } catch (error) {
    if (inDoubt && isTransient(error))
      (error as Error).message += ". The request may have been carried out, so check before you send it again";
    throw error;
  }
}
