import fc from "fast-check";
import { expect, test } from "vitest";
import { listTasksRequest, readRequest, readResponse, sendRequest, streamEvent } from "./schemas.ts";

const message = { messageId: "m", role: "ROLE_USER", parts: [{ text: "hello" }] };
const read = (fields) => readRequest(sendRequest, { message: { ...message, ...fields } }).message;

test.each([
  [{ messageId: undefined }, "message.messageId: is required"],
  [{ messageId: "a\nb" }, "message.messageId: must not hold control"],
  [{ contextId: "a".repeat(257) }, "message.contextId"],
  [{ role: "user" }, "message.role"],
  [{ role: 0 }, "message.role"],
  [{ parts: [] }, "message.parts: must have at least one"],
  [{ parts: Array(1_001).fill({ text: "" }) }, "message.parts"],
  [{ parts: [{ text: {} }] }, "message.parts[0].text"],
  [{ parts: [{ text: "a", url: "b" }] }, "exactly one of"],
  [{ parts: [{ raw: "not base64!" }] }, "must be base64"],
  [{ metadata: [] }, "message.metadata: must be an object"],
])("a wrong field is named (%#)", (fields, fault) => expect(() => read(fields)).toThrow(fault));

test("ProtoJSON's other spellings are read, and data is left as it is", () => {
  const data = { snake_case: null };
  const parts = [{ text: "a", data: null, url: null }, { data }];
  expect(read({ role: 1, context_id: "c", taskId: "", metadata: null, unknown: 1, parts })).toEqual({
    ...message,
    contextId: "c",
    parts: [{ text: "a" }, { data }],
  });
  const query = { page_size: "5", includeArtifacts: "true" };
  expect(readRequest(listTasksRequest, query)).toEqual({ pageSize: 5, includeArtifacts: true });
});

test("an event holds exactly one thing", () => {
  for (const event of [{}, { message, task: { id: "t", status: {} } }])
    expect(() => readResponse(streamEvent, event)).toThrow("exactly one of task");
});

test("any JSON in any field is refused as invalid, or read into a form that reads as itself", () => {
  const name = fc.constantFrom(...Object.keys(message), "task_id", "metadata", "referenceTaskIds", "__proto__");
  fc.assert(
    fc.property(name, fc.jsonValue(), (field, value) => {
      let parsed;
      try {
        parsed = read({ [field]: value });
      } catch (error) {
        return void expect(error.reason).toBe("INVALID_PARAMS");
      }
      expect(read(parsed)).toEqual(parsed);
    }),
    { numRuns: 500 },
  );
});
