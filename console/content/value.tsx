import { type ReactNode, useMemo } from "react";
import { liftPassages } from "../../src/authority/diff-text.ts";
import { writeExact } from "../../src/authority/exact-json.ts";
import { toneOf } from "../ui/badge.tsx";
import { Diff, isDiff } from "./diff.tsx";
import { Json, Plain } from "./quoted.tsx";
import { asRecord, asText, isRecord, type Loose } from "./shapes.ts";
import { visible } from "./visible.ts";

const KNOWN = ["severity", "rule", "file", "line", "message"];
/** @limit Console: More than {MAX_ROWS} findings are shown as JSON, not as a table. */
const MAX_ROWS = 1_000;

/** Only a list that the table shows in full. */
const areFindings = (value: unknown): value is Loose[] =>
  Array.isArray(value) &&
  value.length > 0 &&
  value.length <= MAX_ROWS &&
  value.every((item) => isRecord(item) && typeof item.severity === "string");

const cell = (value: unknown): string => visible(typeof value === "string" ? value : (writeExact(value) ?? ""));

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

function Findings({ of }: { of: Loose[] }): ReactNode {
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

const MAX_FIELDS = 40;

/** Text as it was written; a diff in colour. */
function Verbatim({ text }: { text: string }): ReactNode {
  return isDiff(text) ? <Diff text={text} /> : <Plain text={text} />;
}

/** JSON, and below it any diffs that it holds. */
function Nested({ of }: { of: unknown }): ReactNode {
  const { rest, passages } = useMemo(() => liftPassages(of), [of]);
  if (!passages.some(({ kind }) => kind === "diff")) return <Json value={of} />;
  return (
    <>
      <Json value={rest} />
      {passages.map(({ label, kind, text }) => (
        <div key={label}>
          <p className="soft">{label}</p>
          {kind === "diff" ? <Diff text={text} /> : <Plain text={text} />}
        </div>
      ))}
    </>
  );
}

/** The value of a field. A number or a constant stays on the line of its name. */
function Member({ of }: { of: unknown }): ReactNode {
  if (typeof of === "string") return <Verbatim text={of} />;
  return isRecord(of) || Array.isArray(of) ? <Nested of={of} /> : <code>{cell(of)}</code>;
}

/** Any JSON value, with nothing left out: an object as its fields, and its findings as a table. */
export function Value({ of }: { of: unknown }): ReactNode {
  if (typeof of === "string") return <Verbatim text={of} />;
  if (areFindings(of)) return <Findings of={of} />;
  const fields = isRecord(of) ? Object.entries(of) : [];
  if (fields.length === 0 || fields.length > MAX_FIELDS || asRecord(of).type === "diff") return <Nested of={of} />;
  const findings = isRecord(of) && areFindings(of.findings) ? of.findings : undefined;
  return (
    <>
      {findings && <Findings of={findings} />}
      <dl className="facts">
        {fields.map(
          ([name, value]) =>
            value !== findings && (
              <div key={name}>
                <dt>{visible(name)}</dt>
                <dd>
                  <Member of={value} />
                </dd>
              </div>
            ),
        )}
      </dl>
    </>
  );
}
