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
