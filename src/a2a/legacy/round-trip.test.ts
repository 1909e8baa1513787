import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { TASK_STATES } from "../model.ts";
import { readRequest, readResponse, sendRequest, streamEvent } from "../schemas.ts";
import { readLegacyAnswer } from "./answers.ts";
import { protoSend, schemaSend } from "./requests.ts";
import { expectShape } from "./shape.ts";
import { legacyEvent, legacySend } from "./write.ts";

const wire = (value) => JSON.parse(JSON.stringify(value));
const some = (required, optional = {}) =>
  fc.record({ ...required, ...optional }, { requiredKeys: Object.keys(required) });
const list = (item, minLength = 0) => fc.array(item, { minLength, maxLength: 3 });

const id = fc.string({ minLength: 1 });
const json = fc.jsonValue({ maxDepth: 2 });
const metadata = fc.dictionary(fc.constantFrom("a", "snake_case", "kind", "value"), json, { minKeys: 1 });
const file = { filename: id, mediaType: id, metadata };
const part = fc.oneof(
  some({ text: fc.string() }, { metadata }),
  some({ raw: fc.base64String() }, file),
  some({ url: id }, file),
  some({ data: fc.oneof(json, metadata) }, { metadata }),
);
const message = some(
  { messageId: id, role: fc.constantFrom("ROLE_USER", "ROLE_AGENT"), parts: list(part, 1) },
  { contextId: id, taskId: id, metadata, extensions: list(id) },
);
const artifact = some({ artifactId: id, parts: list(part) }, { name: id, description: id, metadata });
const status = some({ state: fc.constantFrom(...TASK_STATES) }, { message, timestamp: id });
const event = fc.oneof(
  some({ message }),
  some({ task: some({ id, status }, { contextId: id, artifacts: list(artifact), history: list(message), metadata }) }),
  some({ statusUpdate: some({ taskId: id, status }, { contextId: id, metadata }) }),
  some({
    artifactUpdate: some(
      { taskId: id, artifact },
      { contextId: id, append: fc.boolean(), lastChunk: fc.boolean(), metadata },
    ),
  }),
);
const push = some(
  { url: fc.constant("https://hooks.example/") },
  { id, token: id, authentication: some({ scheme: fc.constant("Bearer") }, { credentials: id }) },
);
const configuration = some(
  { returnImmediately: fc.boolean(), acceptedOutputModes: list(id) },
  { historyLength: fc.integer({ min: 1 }), taskPushNotificationConfig: push },
);

describe.each([
  ["schema", schemaSend],
  ["proto", protoSend],
])("0.3 in its %s form", (form, send) => {
  test("carries any event unchanged", () =>
    fc.assert(
      fc.property(event.map(wire), (given) => {
        const written = expectShape(form, wire(legacyEvent(given, form)));
        expect(wire(readResponse(streamEvent, readLegacyAnswer("SubscribeToTask", written, form)))).toEqual(given);
        expect(expectShape("1.0", given)).toBe(given);
      }),
      { numRuns: 150 },
    ));

  test("carries any send unchanged", () =>
    fc.assert(
      fc.property(some({ message, configuration }, { metadata }).map(wire), (given) => {
        expect(wire(readRequest(sendRequest, readRequest(send, wire(legacySend(given, form)))))).toEqual(given);
      }),
    ));

  test("reads anything else with an A2A error at worst", () =>
    fc.assert(
      fc.property(
        fc.dictionary(fc.constantFrom("kind", "task", "message", "status", "artifact", "role", "parts"), json),
        (given) => {
          let name = "A2AError";
          try {
            readResponse(streamEvent, readLegacyAnswer("SendMessage", expectShape(form, given), form));
          } catch (error) {
            name = error.name;
          }
          expect(name).toBe("A2AError");
        },
      ),
    ));
});

test("data that is not an object is wrapped as the official SDKs do it", () => {
  const { parts } = legacyEvent({ message: { messageId: "m", role: "ROLE_USER", parts: [{ data: [1] }] } }, "schema");
  expect(parts).toEqual([{ kind: "data", data: { value: [1] }, metadata: { data_part_compat: true } }]);
});
