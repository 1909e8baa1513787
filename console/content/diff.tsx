import type { ReactNode } from "react";
import { diffLines } from "../../src/authority/diff-text.ts";

export { isDiff } from "../../src/authority/diff-text.ts";

const TONES = { header: "soft", added: "good", removed: "bad", context: "" };

/** Every line is shown, and only coloured: a parser would leave out what it does not understand. */
export function Diff({ text }: { text: string }): ReactNode {
  const runs: { start: number; tone: string; lines: string[] }[] = [];
  for (const [start, line] of diffLines(text).entries()) {
    const [tone, last] = [TONES[line.kind], runs.at(-1)];
    if (last?.tone === tone) last.lines.push(line.text);
    else runs.push({ start, tone, lines: [line.text] });
  }
  return (
    <div className="diff">
      {runs.map(({ start, tone, lines }) => (
        <pre key={start} className={tone}>
          {`${lines.join("\n")}\n`}
        </pre>
      ))}
    </div>
  );
}
