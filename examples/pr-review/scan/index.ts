import { findCodeFlaws, languageOf } from "./code.ts";
import { readNewSide } from "./passages.ts";
import { type Finding, type Report, SEVERITIES } from "./report.ts";
import { findSecrets } from "./secrets.ts";

export type { Finding, Report, Severity } from "./report.ts";

/** The fields that the scan reads of an entry in GitHub's "list pull request files" reply. */
export type FileToScan = { filename: string; status: string; patch?: string | undefined };

/** A file's full text at head, or undefined to go by its hunks. A rejection fails the scan. */
export type ContentOf = (filename: string) => Promise<string | undefined>;

type Outcome = { findings?: Finding[]; reason?: string };

const MAX_TEXT_BYTES = 1024 * 1024;

/** Finds injections and secrets in the lines that a change adds. */
export async function scan(files: readonly FileToScan[], contentOf?: ContentOf): Promise<Report> {
  const report: Report = { findings: [], risk_level: "none", analysed: 0, skipped: [] };
  for (const file of files) {
    const { findings, reason } = await scanFile(file, contentOf);
    if (reason) report.skipped.push({ file: file.filename, reason });
    if (!findings) continue;
    report.analysed++;
    const distinct = new Map(findings.map((finding) => [`${finding.line} ${finding.rule}`, finding]));
    report.findings.push(...[...distinct.values()].sort((a, b) => a.line - b.line));
  }
  for (const severity of SEVERITIES) {
    if (report.findings.some((finding) => finding.severity === severity)) report.risk_level = severity;
  }
  return report;
}

async function scanFile({ filename, status, patch }: FileToScan, contentOf?: ContentOf): Promise<Outcome> {
  if (status === "removed") return {};
  if (!patch) return { reason: "no patch: the file is binary or empty, or only its name or mode changed" };
  if (Buffer.byteLength(patch) > MAX_TEXT_BYTES) return { reason: "too large: the patch is over 1 MiB" };
  if (!patch.includes("\n+")) return { findings: [] };

  // The patch of a new file is already all of it.
  const content = status === "added" ? undefined : await contentOf?.(filename);
  const fits = content !== undefined && Buffer.byteLength(content) <= MAX_TEXT_BYTES;
  const side = readNewSide(patch, fits ? content : undefined);
  const secrets = await findSecrets(filename, side);
  const lang = languageOf(filename);
  if (!lang) return { findings: secrets, reason: "checked for secrets only: not JavaScript or TypeScript" };
  try {
    return { findings: [...secrets, ...findCodeFlaws(filename, lang, side)] };
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return { findings: secrets, reason: "checked for secrets only: the code is nested too deeply" };
  }
}
