import { pushSignature, SIGNATURE_HEADER } from "../../../../a2a/push.ts";
import { digest } from "../../../../authority/claims.ts";
import { writeExact } from "../../../../authority/exact-json.ts";
import { signatureHeaders } from "../../../../net/webhook-signature.ts";
import { traceHeaders } from "../../../platform/monitoring/span.ts";
import type { Channel } from "./channel.ts";
import { post } from "./post.ts";

/** Posts JSON, signed as push notifications are. With a secret, it is signed as Standard Webhooks describes too. */
export const webhook: Channel = {
  atOnce: 8,
  async send({ keys }, { destination: { webhook, secret, allApprovals }, notice, signal }) {
    const [url, body] = [webhook as string, writeExact(notice.event)];
    const headers = {
      [SIGNATURE_HEADER]: await pushSignature(
        keys.signer,
        url,
        { task: notice.about, event: notice.seq },
        digest(body),
      ),
      ...(secret === undefined ? { "webhook-id": notice.id } : signatureHeaders(secret, notice.id, body)),
      ...traceHeaders(),
    };
    return post({ url, body, headers, signal }, (status) => status === 410 && !allApprovals);
  },
};
