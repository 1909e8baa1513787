import { extname } from "node:path";
import { lintSource } from "@secretlint/core";
import { secretLintProfiler } from "@secretlint/profiler";
import { rules } from "@secretlint/secretlint-rule-preset-recommend";
import type { NewSide } from "./passages.ts";
import type { Finding } from "./report.ts";

// The profiler has no switch, keeps every mark and searches them all at each new one: quadratic in files.
secretLintProfiler.mark = (): void => {};

const PREFIX = "@secretlint/secretlint-rule-";

/** Documentation writes a URL's password as `<password>`. */
const PLACEHOLDER = "/:<[^>]*>@/";

const config = {
  rules: rules
    // The author of a change must not be able to silence its review with a comment.
    .filter((rule) => rule.meta.id !== `${PREFIX}filter-comments`)
    .map((rule) => ({
      id: rule.meta.id,
      rule,
      options: { enableIDScanRule: true, allows: [PLACEHOLDER] },
      allowMessageIds: ["AWSAccountID"],
    })),
};

export async function findSecrets(file: string, { passages, added }: NewSide): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const { firstLine, text } of passages) {
    // Given `.p12`, one rule would open the path on the scanner's own disk.
    const ext = extname(file) === ".json" ? ".json" : "";
    const { messages } = await lintSource({
      source: { content: text, filePath: file, ext, contentType: "text" },
      options: { config, maskSecrets: true, noPhysicFilePath: true },
    });
    for (const { ruleId, loc } of messages) {
      const kind = ruleId.slice(PREFIX.length);
      let line = firstLine + loc.start.line - 1;
      while (line < firstLine + loc.end.line - 1 && !added.has(line)) line++;
      if (!added.has(line)) continue;
      const message = `A credential (${kind}) is written into the file. Revoke it, and load it from outside the repository.`;
      findings.push({ file, line, rule: `secret-${kind}`, severity: "critical", message });
    }
  }
  return findings;
}
