import { defineAgent, LegateError } from "legate/agent";
import { loadChange } from "../pr-review/change/index.ts";
import type { Report } from "../pr-review/scan/index.ts";
import { log, serve } from "../stage/cues.ts";

const TARGET = "pr-123";
/** In Acme's words. Globex's hub maps it to its own. */
const SCOPE = `review:${TARGET}`;

const orchestrator = defineAgent({
  name: "Acme's review orchestrator",
  skills: {
    review: {
      description: "Has the sample change, PR #123, reviewed for security issues",
      scope: SCOPE,
      async run(_, task) {
        const { id } = await task.discover({ skill: "security-scan" });
        await log(`looks for the skill security-scan, and finds ${id}`);

        // The partner cannot reach Acme's repository, so the change goes with the work.
        const { files } = await loadChange({ kind: "sample" });
        const input = {
          target: TARGET,
          files: files.map(({ filename, status, patch }) => ({ filename, status, patch })),
        };
        await log(`hands it ${files.length} changed files, under ${SCOPE}`);
        const report = await task
          .delegate<Report>("security-scan", input, { to: id, scope: SCOPE, intent: `Scan ${TARGET} for Acme` })
          .catch((error: unknown) => {
            if (error instanceof LegateError && error.code === "task_rejected") task.reject(error.message);
            throw error;
          });
        await log(`gets the report: the risk is ${report.risk_level}`);
        return report;
      },
    },
  },
});

await serve(() => orchestrator.listen());
