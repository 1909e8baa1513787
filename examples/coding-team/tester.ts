import { execFile } from "node:child_process";
import { defineAgent } from "legate/agent";
import { input, log, serve } from "../stage/cues.ts";
import type { TestReport } from "./plan.ts";

const repository = (await input<string>()) as string;

function runTests(signal: AbortSignal): Promise<TestReport> {
  // The code under test is not given this agent's credentials.
  const options = { cwd: repository, env: {}, timeout: 60_000, signal };
  return new Promise((resolve, reject) => {
    execFile(process.execPath, ["--test", "--test-reporter=tap"], options, (error, output) => {
      const named = (result: RegExp): string[] => [...output.matchAll(result)].map(([, name]) => name as string);
      const report = { passing: named(/^ok \d+ - (.*)$/gm), failing: named(/^not ok \d+ - (.*)$/gm) };
      if (error && report.failing.length === 0) reject(error);
      else resolve(report);
    });
  });
}

const tester = defineAgent({
  name: "Tester",
  skills: {
    test: {
      description: "Runs the repository's tests",
      scope: "code:test",
      async run(_, task) {
        const { passing, failing } = await runTests(task.signal);
        const names = failing.length > 0 ? ` (${failing.join("; ")})` : "";
        await log(`runs node --test for ${task.chain.at(-2)}: ${passing.length} pass, ${failing.length} fail${names}`);
        return { passing, failing };
      },
    },
  },
});

await serve(() => tester.listen());
