import { expect, test } from "vitest";
import { errorFrom } from "./errors.ts";

test.for(["io.a2a.spec.MethodNotFoundError", "org.a2aproject.sdk.compat03.spec.MethodNotFoundError_v0_3"])(
  "%s inside an internal error is known to come from the agent's code",
  (name) => {
    expect(errorFrom({ code: -32603, message: `${name}: none` })).toMatchObject({
      reason: "METHOD_NOT_FOUND",
      message: "none",
      particulars: { thrown: true },
    });
  },
);

const NAMED = "io.a2a.spec.InvalidParamsError: no such city";

test.for([
  [{ code: -32603, message: NAMED, details: [{ reason: "INTERNAL" }] }, "INTERNAL"],
  [{ code: -32603, message: NAMED, details: [] }, "INTERNAL"],
  [{ code: -32603, message: `the tool said ${NAMED}` }, "INTERNAL"],
  [{ code: -32603, message: "io.a2a.spec.InvalidParamsErrors are logged" }, "INTERNAL"],
  [{ code: -32603, message: "io.a2a.spec.InvalidParamsError is logged" }, "INTERNAL"],
  [{ code: -32603, message: "io.a2a.spec.InternalError: boom" }, "INTERNAL"],
  [{ code: -32001, message: NAMED }, "TASK_NOT_FOUND"],
])("%j keeps its reason and its words", ([sent, reason]) => {
  expect(errorFrom(sent)).toMatchObject({ reason, message: sent.message });
});
