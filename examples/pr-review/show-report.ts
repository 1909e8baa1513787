import { counted, type Style, type Terminal } from "../stage/terminal.ts";
import type { Report } from "./scan/index.ts";

const STYLES: Record<Report["risk_level"], Style> = {
  none: "green",
  low: "yellow",
  medium: "yellow",
  high: "red",
  critical: "magenta",
};

export function showReport(terminal: Terminal, { findings, risk_level, analysed, skipped }: Report): void {
  // These come first, so that a long list does not push the findings off the screen.
  if (skipped.length > 0) terminal.heading(`Not analysed, or only in part: ${counted(skipped.length, "file")}`);
  for (const reason of new Set(skipped.map((skip) => skip.reason))) {
    terminal.line(`  ${reason}`);
    for (const { file } of skipped.filter((skip) => skip.reason === reason)) terminal.line(["dim", `    ${file}`]);
  }

  terminal.heading(`Report: ${counted(findings.length, "finding")} in ${counted(analysed, "analysed file")}`);
  for (const { file, line, rule, severity, message } of findings) {
    terminal.line("  ", [STYLES[severity], severity.padEnd(10)], `${file}:${line}  `, ["bold", rule]);
    terminal.line(" ".repeat(12), ["dim", message]);
  }
  terminal.line("  Risk: ", [STYLES[risk_level], risk_level]);
}
