import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";

test("an agent, an Express app and a Fastify app compile with inferred types", { timeout: 120_000 }, () => {
  const tsc = ["node_modules/typescript/bin/tsc", "--project", "tests/library/types"];
  const { stdout, status } = spawnSync(process.execPath, tsc, { encoding: "utf8" });
  expect({ stdout, status }).toEqual({ stdout: "", status: 0 });
});
