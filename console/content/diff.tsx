import type { ReactNode } from "react";
import { visible } from "./visible.ts";

export const isDiff = (text: string): boolean =>
  /^--- .*\r?\n\+\+\+ .*\r?\n@@ -\d/m.test(text) && !text.includes("```");

function kindOf(line: string): string {
  if (/^(diff |index |--- |\+\+\+ |@@ )/.test(line)) return "soft";
  return line.startsWith("+") ? "good" : line.startsWith("-") ? "bad" : "";
}

/** Every line is shown, and only coloured: a parser would leave out what it does not understand. */
export function Diff({ text }: { text: string }): ReactNode {
  const runs: { start: number; kind: string; lines: string[] }[] = [];
  for (const [start, line] of visible(text).trimEnd().split("\n").entries()) {
    const [kind, last] = [kindOf(line), runs.at(-1)];
    if (last?.kind === kind) last.lines.push(line);
    else runs.push({ start, kind, lines: [line] });
  }
  return (
    <div className="diff">
      {runs.map(({ start, kind, lines }) => (
        <pre key={start} className={kind}>
          {`${lines.join("\n")}\n`}
        </pre>
      ))}
    </div>
  );
}
