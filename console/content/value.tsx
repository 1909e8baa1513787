import type { ReactNode } from "react";
import { Diff, isDiff } from "./diff.tsx";
import { areFindings, Findings } from "./findings.tsx";
import { Json, Plain } from "./quoted.tsx";
import { isRecord } from "./shapes.ts";
import { visible } from "./visible.ts";

const MAX_FIELDS = 40;

/** Text as it was written; a diff in colour. */
function Verbatim({ text }: { text: string }): ReactNode {
  return isDiff(text) ? <Diff text={text} /> : <Plain text={text} />;
}

/** Any JSON value, with nothing left out: an object as its fields, and its findings as a table. */
export function Value({ of }: { of: unknown }): ReactNode {
  if (typeof of === "string") return <Verbatim text={of} />;
  if (areFindings(of)) return <Findings of={of} />;
  const fields = isRecord(of) ? Object.entries(of) : [];
  if (fields.length === 0 || fields.length > MAX_FIELDS) return <Json value={of} />;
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
                <dd>{typeof value === "string" ? <Verbatim text={value} /> : <Json value={value} />}</dd>
              </div>
            ),
        )}
      </dl>
    </>
  );
}
