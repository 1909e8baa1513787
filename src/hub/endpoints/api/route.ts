import type {
  FastifyBaseLogger,
  FastifyInstance,
  FastifyReply,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import { z } from "zod";
import { MAX_ANY_ID } from "../../../authority/ids.ts";
import { closeSignal, type ServerEvent, sendEvents } from "../../../net/sse.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { whyLoginCutOff } from "../../domain/credentials/token-status.ts";
import type { Services, Uses } from "../../domain/services.ts";
import { MAX_WAIT_SECONDS, waitUntil } from "../../platform/cluster/long-poll.ts";
import { text } from "../../platform/config/fields.ts";
import { Problem } from "../../platform/problem.ts";

/** What the API's routes have in common: the caller, waits and event streams. */

declare module "fastify" {
  interface FastifyRequest {
    caller: Caller;
  }
}

export type Api = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

export const idParams = z.object({ id: text(MAX_ANY_ID) });

export const participantParams = idParams.extend({ principal: text(MAX_ANY_ID) });

export const waitQuery = z.strictObject({
  wait: z.coerce
    .number()
    .int()
    .min(0)
    .max(MAX_WAIT_SECONDS)
    .default(0)
    .describe("Seconds to wait for it to be settled"),
});

/** Reads until `isSettled`, or until the wait is over. */
export async function awaited<T>(
  context: Services,
  reply: FastifyReply,
  topic: string,
  seconds: number,
  read: () => Promise<T>,
  isSettled: (found: T) => boolean,
): Promise<T> {
  await waitUntil({ context, signal: closeSignal(reply.raw) }, topic, seconds, async () => isSettled(await read()));
  const found = await read();
  // A wait must not outlast a revocation. A delegate is still told that the end of its work withdrew what it asked.
  const { claims } = reply.request.caller;
  const ended = seconds > 0 && (await whyLoginCutOff(context, claims));
  if (!ended) return found;
  reply.header("www-authenticate", 'Bearer error="invalid_token"');
  throw new Problem("unauthenticated", "invalid_token", ended);
}

/** Answers with an event stream, which ends when the caller's token expires or the hub shuts down. */
export async function streamTo(
  context: Uses<"config" | "log" | "closing">,
  reply: FastifyReply,
  events: (signal: AbortSignal) => AsyncIterable<ServerEvent>,
): Promise<void> {
  reply.hijack();
  const stop = new AbortController();
  const abort = (): void => stop.abort();
  const timer = setTimeout(
    abort,
    Math.min(reply.request.caller.claims.exp * 1000 - Date.now(), context.config.tokens.ttl),
  );
  for (const signal of [closeSignal(reply.raw), context.closing]) {
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort, { signal: stop.signal });
  }
  try {
    await sendEvents(reply.raw, events(stop.signal), { eventOf: (event) => event });
  } catch (error) {
    context.log.warn({ err: error }, "an event stream broke");
  } finally {
    clearTimeout(timer);
    abort();
  }
}
