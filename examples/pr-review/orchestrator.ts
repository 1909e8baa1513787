import { defineAgent } from "legate/agent";
import { z } from "zod";
import { narrate, serve } from "../stage/cues.ts";
import type { Report } from "./scan/index.ts";

const PULL_REQUEST = /(?:#|\bPR[ -]?)([1-9]\d{0,8})\b/i;

const targetOf = (text: string): string => `pr-${PULL_REQUEST.exec(text)?.[1]}`;

const orchestrator = defineAgent({
  name: "Review orchestrator",
  skills: {
    review: {
      description: "Has a pull request reviewed for security issues",
      examples: ["Review PR #123 for security issues"],
      input: z.object({ text: z.string().regex(PULL_REQUEST, "must name a pull request, as in PR #123") }),
      scope: ({ text }) => `security-scan:${targetOf(text)}`,
      async run({ text }, task) {
        const target = targetOf(text);

        const specialist = await task.discover({ skill: "security-scan" });
        const { name, skills } = specialist.card;
        await narrate(2, `GET ${specialist.cardUrl}`);
        await narrate(3, `the Agent Card of "${name}", with the skill ${skills.map(({ id }) => id).join(", ")}`);

        // The specialist gets this one pull request, however much the user gave.
        const scope = `security-scan:${target}`;
        await narrate(4, `POST /token grant_type=delegation delegate_to=${specialist.id} scope=${scope}`);
        const handoff = await task.handoff(specialist, { grant: "delegation", scope, intent: `Scan ${target}` });
        await narrate(6, "a signed token, whose claims are:", await handoff.token());

        task.progress(`${specialist.id} is scanning ${target}`);
        await narrate(7, `POST /invoke ${JSON.stringify({ task: "security-scan", target })}`);
        const report = await handoff.invoke<Report>("security-scan", { target });
        await narrate(12, `{findings: [${report.findings.length}], risk_level: "${report.risk_level}"}`);

        return { vulnerabilities: report.findings.length, ...report };
      },
    },
  },
});

await serve(() => orchestrator.listen());
