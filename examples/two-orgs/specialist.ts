import { defineAgent } from "legate/agent";
import { z } from "zod";
import { scan } from "../pr-review/scan/index.ts";
import { log, serve } from "../stage/cues.ts";

const file = z.object({ filename: z.string(), status: z.string(), patch: z.string().optional() });

const specialist = defineAgent({
  name: "Globex's security specialist",
  skills: {
    "security-scan": {
      description: "Finds injections and secrets in the lines that a change adds",
      input: z.object({ target: z.string().regex(/^pr-[1-9]\d{0,8}$/), files: z.array(file).max(3_000) }),
      async run({ files }, task) {
        await log(`scans ${files.length} files under ${task.scope.join(" ")}, for ${task.chain[0]}`);
        return scan(files);
      },
    },
  },
});

// It opens no port: work comes over the connection that it makes to its own hub.
await serve(() => specialist.listen({ connect: true }));
