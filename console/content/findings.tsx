import type { ReactNode } from "react";
import { toneOf } from "../ui/badge.tsx";
import { asText, isRecord, type Loose } from "./shapes.ts";
import { visible } from "./visible.ts";

const KNOWN = ["severity", "rule", "file", "line", "message"];
const MAX_ROWS = 1_000;

/** Only a list that the table shows in full. */
export const areFindings = (value: unknown): value is Loose[] =>
  Array.isArray(value) &&
  value.length > 0 &&
  value.length <= MAX_ROWS &&
  value.every((item) => isRecord(item) && typeof item.severity === "string");

const cell = (value: unknown): string => visible(typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

function Finding({ of }: { of: Loose }): ReactNode {
  const others = Object.entries(of).filter(([key]) => !KNOWN.includes(key));
  return (
    <tr className={toneOf(asText(of.severity))}>
      <td>{cell(of.severity)}</td>
      <td>
        <code>{[of.file, of.line].map(cell).filter(Boolean).join(":")}</code>
      </td>
      <td>
        <b>{cell(of.rule)}</b>
        <div>{cell(of.message)}</div>
        {others.length > 0 && <code>{cell(Object.fromEntries(others))}</code>}
      </td>
    </tr>
  );
}

export function Findings({ of }: { of: Loose[] }): ReactNode {
  return (
    <table className="findings">
      <thead>
        <tr>
          <th>Severity</th>
          <th>Where</th>
          <th>Finding</th>
        </tr>
      </thead>
      <tbody>
        {[...of.entries()].map(([row, finding]) => (
          <Finding key={row} of={finding} />
        ))}
      </tbody>
    </table>
  );
}
