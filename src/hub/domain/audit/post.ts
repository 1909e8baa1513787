import { digest } from "../../../authority/claims.ts";
import { withDeadline } from "../../../net/deadline.ts";
import { headerOf, retryAfterIn, send } from "../../../net/http.ts";
import { signatureHeaders } from "../../../net/webhook-signature.ts";
import type { Sink } from "../../platform/config/audit.ts";
import type { Format, Payload } from "./records.ts";

/** One request to a sink, and what its answer means. */

/** @limit Rooms and the journal: A sink has {TIMEOUT_MS} to answer a batch, with at most {MAX_ANSWER_BYTES}. */
const TIMEOUT_MS = 30_000;
const MAX_ANSWER_BYTES = 64 * 1024;

const signedJson: Format = {
  request({ id, url, secret }, hub, { records, checkpoint }) {
    const head = JSON.stringify({
      type: checkpoint ? "legate.checkpoint" : "legate.entries",
      hub,
      sink: id,
      ...checkpoint,
    });
    const body = `${head.slice(0, -1)},"entries":[${records.map(({ json }) => json).join(",")}]}`;
    // A receiver may drop a message whose id it has seen, so only the same records ever share one.
    const messageId = `msg_${digest(checkpoint ? `${hub} ${id} ${checkpoint.root}` : body)}`;
    const headers = { "content-type": "application/json", ...signatureHeaders(secret as string, messageId, body) };
    return { url, headers, body: Buffer.from(body) };
  },
};

export type Answer =
  | { rejected: number }
  /** With `unfit`, the sink objects to what was sent, and may take less. */
  | { error: string; unfit?: boolean; retryAfter?: number };

/** Collectors answer 400 as well as 413 to a body that is too large. */
const UNFIT = [400, 413, 422];

function adviceOn(status: number): string {
  if (status === 401 || status === 403) return "; check its headers and secret";
  return status < 400 || status === 404 || status === 405 ? "; check its url" : "";
}

/** An error holds nothing that the sink wrote, which might repeat an entry's content or a credential. */
export async function post(sink: Sink, hub: string, payload: Payload, closing: AbortSignal): Promise<Answer> {
  const format = sink.type === "otlp" ? (await import("./otlp.ts")).otlp : signedJson;
  const { url, headers, body } = format.request(sink, hub, payload);
  try {
    return await withDeadline(TIMEOUT_MS, "the sink took too long", closing, async (signal): Promise<Answer> => {
      const reply = await send({ url, method: "POST", headers: { ...sink.headers, ...headers }, body, signal });
      const status = reply.statusCode;
      const taken = status >= 200 && status < 300;
      if (taken && format.rejected) {
        const answer = await reply.bytes(MAX_ANSWER_BYTES);
        try {
          return { rejected: format.rejected(headerOf(reply.headers, "content-type") ?? "", answer) };
        } catch {
          return { error: `the sink answered ${status}, but not in OTLP; check its url` };
        }
      }
      await reply.discard().catch(() => {});
      if (taken) return { rejected: 0 };
      const error = `the sink answered ${status}${adviceOn(status)}`;
      return { error, unfit: UNFIT.includes(status), retryAfter: retryAfterIn(reply.headers) };
    });
  } catch (error) {
    closing.throwIfAborted();
    return { error: (error as Error).message };
  }
}
