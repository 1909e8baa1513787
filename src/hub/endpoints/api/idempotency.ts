import { randomUUID } from "node:crypto";
import type { FastifyInstance, FastifyReply, FastifyRequest, FastifySchema } from "fastify";
import { z } from "zod";
import { closeSignal } from "../../../net/sse.ts";
import type { Services } from "../../domain/services.ts";
import { digestInKeyOrder } from "../../domain/tasks/message-digest.ts";
import { liveNodes } from "../../platform/cluster/lease.ts";
import { waitUntil } from "../../platform/cluster/long-poll.ts";
import {
  type Claim,
  countRecords,
  deleteRecord,
  findRecord,
  insertRecord,
  type KeyRecord,
  updateRecord,
} from "../../platform/idempotency/records.ts";
import { Problem } from "../../platform/problem.ts";
import { type Around, aroundWrites } from "../../platform/store/around.ts";
import { isStopping } from "../http/load-shedding.ts";
import { openReply, sealReply } from "./stored-reply.ts";

/**
 * Makes every write of the API safe to repeat, by the header of draft-ietf-httpapi-idempotency-key-header.
 *
 * 1. The key's record is inserted by the request's first write, in that transaction. So no change is ever on disk
 *    without it, and of two requests that race, at any nodes, the journal's lock lets only one write.
 * 2. The reply is added to the record before it is sent.
 * 3. A repeat gets that reply. Where there is none, it is told why, and never runs.
 */

const HEADER = "idempotency-key";
/** @limit Requests: An `Idempotency-Key` has {MIN_KEY_LENGTH} to {MAX_KEY_LENGTH} characters. */
const MIN_KEY_LENGTH = 16;
const MAX_KEY_LENGTH = 255;
/** The draft has it in quotes, and most clients send it bare. */
const KEY = new RegExp(`^("?)([\\w.:~+/=-]{${MIN_KEY_LENGTH},${MAX_KEY_LENGTH}})\\1$`);
/** @limit Requests: The hub remembers at most {MAX_KEYS} idempotency keys of one principal. */
const MAX_KEYS = 100_000;
/** @limit Requests: A repeat waits up to {WAIT_SECONDS} for the reply to a request that is still running. */
const WAIT_SECONDS = 5;
const TOPIC = "idempotency";
/** These act outside the hub before they write anything. */
const ACTS_FIRST = ["/api/v1/notifications/test"];

/** One arrival of a request with a key. */
interface Attempt {
  claim: Claim;
  /** Made from the key, which the hub does not store. */
  secret: Buffer;
  /** Its handler was called, and was not turned back as a repeat. */
  runs: boolean;
  /** Any write from now on is no part of the request. */
  replied: boolean;
  /** A write has carried its record, though that write may then have failed. */
  wrote: boolean;
}

const isWrite = (method: unknown): boolean => ["POST", "PUT", "PATCH", "DELETE"].includes(String(method));

const headers = z.object({
  "Idempotency-Key": z.string().optional().describe("A random value, such as a UUID. A repeat with it does not run."),
});

/** For the OpenAPI document. A route that takes no credential has no caller to keep keys for. */
export const withKeyHeader = (schema: FastifySchema, method: unknown): FastifySchema =>
  isWrite(method) && schema?.security?.length !== 0 ? { ...schema, headers } : schema;

async function attemptOf({ keys, node }: Services, request: FastifyRequest): Promise<Attempt> {
  const { caller, method, url, body = null } = request;
  const key = KEY.exec(String(request.headers[HEADER]))?.[2];
  if (key === undefined) {
    const form = `${MIN_KEY_LENGTH} to ${MAX_KEY_LENGTH} letters, digits or characters of _.:~+/=-`;
    throw new Problem("invalid", "invalid_request", `Idempotency-Key must be one value of ${form}, such as a UUID`);
  }
  const owner = caller.principal.id;
  // An agent's tasks are for different users, so each has keys of its own.
  const named = JSON.stringify([owner, caller.authority.delegation, key]);
  const fingerprint = keys.mac("idempotent request", await digestInKeyOrder(`${named} ${method} ${url} `, [body]));
  return {
    claim: { digest: keys.mac("idempotency key", named), owner, fingerprint, attempt: randomUUID(), node },
    secret: Buffer.from(keys.mac("idempotent reply", named), "base64url"),
    runs: false,
    replied: false,
    wrote: false,
  };
}

const inProgress = (): Problem =>
  new Problem("conflict", "request_in_progress", "the hub is still working on this request; try again in a moment", 1);

/** Lets a write through only if the key is this attempt's, and makes it so if it is nobody's. */
const claiming =
  (attempt: Attempt): Around =>
  (work) =>
  async (batch) => {
    const { claim, replied } = attempt;
    if (replied) return work(batch);
    const record = await findRecord(batch, claim.digest);
    if (record && record.attempt !== claim.attempt) throw inProgress();
    const result = await work(batch);
    if (!record) await insertRecord(batch, claim);
    attempt.wrote = true;
    return result;
  };

/** Makes the routes that are added to `app` after this honour the header. */
export function honourIdempotencyKeys(app: FastifyInstance, context: Services): void {
  const { store, node, log } = context;
  const attempts = new WeakMap<FastifyRequest, Attempt>();
  /** The attempts at this node whose reply is yet to be stored. */
  const running = new Set<string>();

  async function isRunning(record: KeyRecord | undefined): Promise<boolean> {
    if (record?.state !== "running" && record?.state !== "erased") return false;
    if (record.node === node) return running.has(record.attempt);
    return (await liveNodes(store)).includes(record.node);
  }

  async function repeat({ claim, secret }: Attempt, first: KeyRecord, reply: FastifyReply): Promise<FastifyReply> {
    if (first.fingerprint !== claim.fingerprint) {
      const detail = "this Idempotency-Key was used for another request; make a new key for each request";
      throw new Problem("unprocessable", "idempotency_key_reused", detail);
    }
    const read = () => findRecord(store, claim.digest);
    const isOver = async () => !(await isRunning(await read()));
    if (!(await isOver())) await waitUntil({ context, signal: closeSignal(reply.raw) }, TOPIC, WAIT_SECONDS, isOver);
    // In this order, so that one which ends in between is not taken for lost.
    const record = (await isOver()) && (await read());
    if (!record) throw inProgress();
    if (record.state !== "answered") {
      const detail =
        "the hub began this request earlier and stopped before it could answer, so it was not run again; check whether it took effect before you send it anew";
      throw new Problem("conflict", "request_interrupted", detail);
    }
    if (record.reply === null) {
      const detail = "the hub answered this request earlier and no longer has that reply; nothing was done again";
      throw new Problem("conflict", "already_answered", detail);
    }
    const { status, type, payload } = await openReply(context, reply.request.caller, secret, record.reply);
    if (type) reply.type(type);
    return reply.code(status).header("idempotent-replayed", "true").send(payload);
  }

  async function runOnce(attempt: Attempt, reply: FastifyReply, handle: () => unknown): Promise<unknown> {
    const { claim } = attempt;
    const { method, routeOptions } = reply.request;
    const earlier = await findRecord(store, claim.digest);
    if (earlier) return repeat(attempt, earlier, reply);
    if (!isStopping(method, routeOptions.url) && (await countRecords(store, claim.owner)) >= MAX_KEYS) {
      const detail = `the hub already remembers ${MAX_KEYS} idempotency keys of ${claim.owner}; wait until some expire`;
      throw new Problem("rate_limited", "too_many_idempotency_keys", detail, 60);
    }
    attempt.runs = true;
    running.add(claim.attempt);
    try {
      return await aroundWrites(claiming(attempt), async () => {
        if (ACTS_FIRST.includes(routeOptions.url as string)) await store.write(async () => {});
        return handle();
      });
    } catch (error) {
      // One that lost a race may also have been refused for what the winner did, as a second vote is.
      const winner = await findRecord(store, claim.digest);
      if (!winner || winner.attempt === claim.attempt) throw error;
      attempt.runs = false;
      return repeat(attempt, winner, reply);
    }
  }

  async function remember({ claim, secret, wrote }: Attempt, reply: FastifyReply, payload: unknown): Promise<void> {
    // A refusal that wrote nothing is decided anew each time.
    if (!wrote && reply.statusCode >= 400) return;
    // A limit's refusal comes before any change, and asks for a repeat.
    const turnedAway = reply.hasHeader("retry-after");
    const sealed = await sealReply(context, secret, reply, payload);
    await store.write(async (batch) => {
      const found = await findRecord(batch, claim.digest);
      if (found ? found.attempt !== claim.attempt : reply.statusCode >= 400) return;
      const record = found ?? (await insertRecord(batch, claim));
      if (turnedAway) await deleteRecord(batch, claim.digest);
      else if (!sealed) updateRecord(batch, { ...record, state: "lost" });
      else {
        const kept = record.state === "erased" ? null : sealed.reply;
        updateRecord(batch, { ...record, state: "answered", room_id: sealed.room, reply: kept });
      }
      batch.notify(TOPIC);
    });
  }

  app.addHook("onRoute", (route) => {
    if (!isWrite(route.method)) return;
    const { handler, preValidation = [], onSend = [] } = route;
    // Before validation, which fills in defaults and converts values.
    route.preValidation = [
      ...[preValidation].flat(),
      (request, _, done) => {
        if (request.headers[HEADER] === undefined) return done();
        attemptOf(context, request).then((attempt) => {
          attempts.set(request, attempt);
          done();
        }, done);
      },
    ];
    route.handler = (request, reply) => {
      const attempt = attempts.get(request);
      if (!attempt) return handler.call(app, request, reply);
      return runOnce(attempt, reply, () => handler.call(app, request, reply));
    };
    route.onSend = [
      ...[onSend].flat(),
      (request, reply, payload, done) => {
        const attempt = attempts.get(request);
        if (!attempt) return done();
        attempt.replied = true;
        // The change is made, so its reply is sent even if it cannot be stored.
        void (attempt.runs ? remember(attempt, reply, payload) : Promise.resolve())
          .catch((error) => log.warn({ err: error }, "a reply could not be stored under its idempotency key"))
          .then(() => {
            running.delete(attempt.claim.attempt);
            done();
          });
      },
    ];
  });
}
