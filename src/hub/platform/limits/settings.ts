import { z } from "zod";
import { count, duration, id } from "../config/fields.ts";

const many = count(1, 1e9);

const override = z.strictObject({
  rate: many.optional().describe("Replaces `limits.rate`."),
  burst: many.optional().describe("Replaces `limits.burst`."),
  concurrency: many.optional().describe("Replaces `limits.concurrency`."),
  streams: many.optional().describe("Replaces `limits.streams`."),
});

/** The keys under `limits` that bound load. */
export const loadLimits = {
  rate: many
    .default(1_000)
    .describe("The requests that one principal may make each second, once it has used up `burst`."),
  burst: many.default(10_000).describe("The requests that one principal may make at once."),
  concurrency: many.default(4_096).describe("The requests that one principal may have under way."),
  streams: many
    .default(10_000)
    .describe("The streams, blocking sends and API requests with `wait` that one principal may have open."),
  tasksPerAgent: many.default(16_384).describe("The gateway tasks that may be in flight at one agent."),
  tasksPerOwner: many
    .default(8_192)
    .describe("How many of those tasks one owner may have. Keep it below `tasksPerAgent` and `streams`."),
  bytesInFlight: count(2 ** 20, 2 ** 36)
    .default(120 * 2 ** 20)
    .describe(
      "The bytes of large A2A requests, answers and artifact downloads that one node holds at once. Others wait unread. Keep it below a quarter of the heap.",
    ),
  bytesPerCaller: count(2 ** 16, 2 ** 36)
    .default(40 * 2 ** 20)
    .describe(
      "How many of those bytes one caller's requests, or one agent's answers, may take. A larger body goes alone.",
    ),
  bytesWait: duration("10ms", "50s")
    .prefault("30s")
    .describe("How long a large request waits for its turn, before it is told to try again."),
  principals: z
    .record(id, override.extend({ tasks: many.optional().describe("For an agent, replaces `limits.tasksPerAgent`.") }))
    .default({})
    .describe("Other limits for single principals, by id."),
  peers: z.record(id, override).default({}).describe("Other limits for single peers, by id."),
  failures: z
    .strictObject({
      rate: many.default(50).describe("How many are allowed each second, once `burst` is used up."),
      burst: many.default(5_000).describe("How many are allowed at once."),
    })
    .prefault({})
    .describe("Failed authentications from one address."),
  guesses: z
    .strictObject({
      perMinute: many.default(10).describe("How many are allowed each minute, once `burst` is used up."),
      burst: many.default(10).describe("How many are allowed at once."),
    })
    .prefault({})
    .describe("Wrong secrets for one client from one address."),
  overload: z
    .strictObject({
      writes: count(1, 20_000)
        .default(10_000)
        .describe("It sheds all but `GET` requests when this many writes wait for the database."),
      writeAge: duration("10ms", "1h")
        .prefault("3s")
        .describe("It sheds all but `GET` requests when a write has waited this long."),
      loopDelay: duration("10ms", "1h")
        .prefault("2s")
        .describe("It sheds requests of every method when its event loop is this late three times in a row."),
    })
    .prefault({})
    .describe("When a node sheds requests with 503."),
};

export type LoadLimits = z.output<z.ZodObject<typeof loadLimits>>;

export type RateLimits = Required<z.output<typeof override>>;
