import type { ReactElement, ReactNode } from "react";
import { writeExact } from "../../src/authority/exact-json.ts";
import { Field } from "../ui/fields.tsx";
import { Json } from "./quoted.tsx";
import type { Option, SchemaField } from "./schema-fields.ts";
import { asList, asRecord, asText, asTexts } from "./shapes.ts";
import { visible } from "./visible.ts";

const HINTS: Partial<Record<SchemaField["kind"], string>> = {
  lines: "Write one on each line.",
  json: "Write it as JSON.",
};

const bound = (value: unknown): number | undefined => (typeof value === "number" ? value : undefined);

function wording({ value, title }: Option): string {
  if (title) return visible(title);
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return visible(typeof value === "string" ? value : writeExact(value));
}

const isOption = ({ value }: Option, given: unknown): boolean => writeExact(value) === writeExact(given);

/** A value as the text of its field. */
function textOf({ kind, options }: SchemaField, value: unknown): string {
  if (value === undefined || value === null) return "";
  if (kind === "choice") return String(options.findIndex((option) => isOption(option, value))).replace("-1", "");
  if (kind === "lines") return asTexts(value).join("\n");
  return kind !== "json" && typeof value === "string" ? value : writeExact(value, null, 2);
}

/** A schema's `default` is not filled in, since the answer is to be the person's. Nor is its `pattern` run. */
function control(field: SchemaField, required: boolean, initial: unknown): ReactElement<Record<string, unknown>> {
  const { name, kind, options, schema } = field;
  const own = { name, required, autoComplete: "off", defaultValue: textOf(field, initial) };
  if (kind === "text") {
    // Not an input, which turns the line breaks of what is pasted into spaces.
    const length = { minLength: bound(schema.minLength), maxLength: bound(schema.maxLength) };
    return <textarea {...own} {...length} className="growing" />;
  }
  if (kind === "number") {
    const step = schema.type === "integer" ? 1 : "any";
    return <input {...own} type="number" step={step} min={bound(schema.minimum)} max={bound(schema.maximum)} />;
  }
  if (kind !== "choice") return <textarea {...own} required={required && kind === "json"} rows={3} />;
  return (
    <select {...own}>
      <option value="">Choose…</option>
      {[...options.entries()].map(([place, option]) => (
        <option key={place} value={place}>
          {wording(option)}
        </option>
      ))}
    </select>
  );
}

interface OneProps {
  field: SchemaField;
  otherwise: string;
  /** The first value of the object that the field belongs to. */
  within: unknown;
  /** That object may be left out as a whole, so the browser must not insist on the field. */
  inOptional?: boolean;
}

function One({ field, otherwise, within, inOptional = false }: OneProps): ReactNode {
  const { key, name, kind, options, fields, required, schema } = field;
  const initial = key === undefined ? within : Object.getOwnPropertyDescriptor(asRecord(within), key)?.value;
  const label = visible(asText(schema.title) || (key ?? otherwise)) + (required ? "" : " (optional)");
  const hint = visible([asText(schema.description), HINTS[kind]].filter(Boolean).join(" "));
  if (kind === "group")
    return (
      <fieldset className="field group">
        <legend>{label}</legend>
        {hint && <p className="soft">{hint}</p>}
        {fields.map((one) => (
          <One key={one.name} field={one} otherwise={otherwise} within={initial} inOptional={inOptional || !required} />
        ))}
      </fieldset>
    );
  if (kind === "choices")
    return (
      <fieldset className="field">
        <legend>{label}</legend>
        {[...options.entries()].map(([place, option]) => (
          <label key={place} className="check">
            <input
              type="checkbox"
              name={name}
              value={place}
              defaultChecked={asList(initial).some((one) => isOption(option, one))}
            />
            {wording(option)}
          </label>
        ))}
        {hint && <p className="soft">{hint}</p>}
      </fieldset>
    );
  return (
    <>
      <Field label={label} hint={hint}>
        {control(field, required && !inOptional, initial)}
      </Field>
      {kind === "json" && (
        <details className="soft">
          <summary>Show the schema of this field</summary>
          <Json value={schema} />
        </details>
      )}
    </>
  );
}

interface Props {
  fields: SchemaField[];
  /** Whose fields these are. Their labels are that agent's words, so they are framed as such. */
  caption: string;
  /** The label of a field that is the whole value. */
  otherwise: string;
  /** The value that the form starts with. */
  initial?: unknown;
}

export function SchemaFields({ fields, caption, otherwise, initial }: Props): ReactNode {
  return (
    <fieldset className="quoted">
      <legend>{caption}</legend>
      <div>
        {fields.map((field) => (
          <One key={field.name} field={field} otherwise={otherwise} within={initial} />
        ))}
      </div>
    </fieldset>
  );
}
