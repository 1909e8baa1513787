import { Plus, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Field } from "../ui/fields.tsx";

/** Fields that the forms of people, agents and resources share, and the reading of what was changed in them. */

export type Patch = Record<string, unknown>;

export const EXACT = { autoComplete: "off", autoCapitalize: "none", spellCheck: false } as const;

export const textIn = (fields: FormData, name: string): string => String(fields.get(name) ?? "").trim();

/** Names with spaces or commas between. One of `known` may hold a comma itself. */
export const namesIn = (fields: FormData, name: string, known: string[] = []): string[] =>
  textIn(fields, name)
    .split(/\s+/)
    .flatMap((word) => (known.includes(word) ? word : word.split(",")))
    .filter(Boolean);

export const linesIn = (fields: FormData, name: string): string[] =>
  textIn(fields, name)
    .split(/\s*\n\s*/)
    .filter(Boolean);

/** Only the values that differ from those that the form was opened with. */
export const changedFrom = (before: Patch, now: Patch): Patch =>
  Object.fromEntries(Object.entries(now).filter(([key, now]) => JSON.stringify(now) !== JSON.stringify(before[key])));

export function IdField(): ReactNode {
  return (
    <Field label="Id" hint="This is its name in chains and in the journal. An id is never changed or given out again.">
      <input name="id" required maxLength={128} {...EXACT} />
    </Field>
  );
}

export function ScopeField({ value, example }: { value?: string[]; example: string }): ReactNode {
  return (
    <Field label="Scope" hint="It can never be given more than these scopes. Put spaces between them.">
      <input name="scope" required={!value} defaultValue={value?.join(" ")} placeholder={example} {...EXACT} />
    </Field>
  );
}

export function DelegatesField({ value }: { value?: string[] }): ReactNode {
  return (
    <Field label="May delegate to" hint="List the ids of agents, or * for any. If this is empty, it cannot delegate.">
      <input name="delegatesTo" defaultValue={value?.join(" ")} {...EXACT} />
    </Field>
  );
}

interface RowsProps {
  name: string;
  legend: string;
  noun: string;
  hint: string;
  /** The label and an example for each key of a row. */
  columns: Record<string, [label: string, example: string]>;
  value: Record<string, string>[];
  /** What a new row starts with. */
  fresh?: Record<string, string>;
}

/** A list of small records, such as budgets. `rowsIn` reads it. */
export function Rows({ name, legend, noun, hint, columns, value, fresh = {} }: RowsProps): ReactNode {
  const [rows, setRows] = useState(() => value.map((row, key) => ({ key, row })));
  return (
    <fieldset className="field rows">
      <legend>{legend}</legend>
      <p className="soft">{hint}</p>
      {rows.map(({ key, row }, index) => (
        <fieldset key={key} className="record" aria-label={`${noun} ${index + 1}`}>
          {Object.entries(columns).map(([column, [label, example]]) => (
            <Field key={column} label={label}>
              <input name={`${name}.${column}`} required defaultValue={row[column]} placeholder={example} {...EXACT} />
            </Field>
          ))}
          <button
            type="button"
            className="button quiet square"
            aria-label={`Remove ${noun} ${index + 1}`}
            onClick={() => setRows(rows.filter((other) => other.key !== key))}
          >
            <X />
          </button>
        </fieldset>
      ))}
      <div className="row">
        <button
          type="button"
          className="button small"
          onClick={() => setRows([...rows, { key: (rows.at(-1)?.key ?? 0) + 1, row: fresh }])}
        >
          <Plus />
          Add a {noun}
        </button>
      </div>
    </fieldset>
  );
}

export function rowsIn<Key extends string>(fields: FormData, name: string, keys: Key[]): Record<Key, string>[] {
  const column = (key: string): string[] => fields.getAll(`${name}.${key}`).map((text) => String(text).trim());
  return column(keys[0] ?? "").map(
    (_, index) => Object.fromEntries(keys.map((key) => [key, column(key)[index]])) as Record<Key, string>,
  );
}

/** `limits` names what is limited. `budgetsIn` reads it. */
export function BudgetRows({ value = [], limits }: { value?: RowsProps["value"]; limits: string }): ReactNode {
  return (
    <Rows
      name="budgets"
      legend="Budgets"
      noun="budget"
      hint={`A budget limits ${limits}. Its unit is calls, handoffs, or one that tools charge, such as usd. It counts per request, per month, or per period such as 1d.`}
      columns={{ unit: ["Unit", "calls"], limit: ["Limit", "100"], per: ["Per", "1d"] }}
      value={value}
      fresh={{ per: "1d" }}
    />
  );
}

export const budgetsIn = (fields: FormData): Record<"unit" | "limit" | "per", string>[] =>
  rowsIn(fields, "budgets", ["unit", "limit", "per"]);
