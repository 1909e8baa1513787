import { Toggle } from "@base-ui/react/toggle";
import { ToggleGroup } from "@base-ui/react/toggle-group";
import { Search } from "lucide-react";
import {
  cloneElement,
  type ReactElement,
  type ReactNode,
  type SubmitEvent,
  useEffect,
  useEffectEvent,
  useId,
  useState,
} from "react";

interface FieldProps {
  label: string;
  hint?: ReactNode;
  /** An input, a textarea or a select. */
  children: ReactElement<Record<string, unknown>>;
}

export function Field({ label, hint, children }: FieldProps): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {cloneElement(children, { id, "aria-describedby": hint ? `${id}-hint` : undefined })}
      {hint && (
        <p id={`${id}-hint`} className="soft">
          {hint}
        </p>
      )}
    </div>
  );
}

/** A form's `onSubmit`. */
export function submitting(take: (fields: FormData, form: HTMLFormElement) => void) {
  return (event: SubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    take(new FormData(event.currentTarget, event.submitter), event.currentTarget);
  };
}

/** What was typed in a field, or undefined if nothing was. */
export const typed = (fields: FormData, name: string): string | undefined =>
  String(fields.get(name) ?? "").trim() || undefined;

/** Names as people type them: with spaces or commas between. */
export const typedList = (fields: FormData, name: string): string[] | undefined =>
  typed(fields, name)
    ?.split(/[\s,]+/)
    .filter(Boolean);

interface SearchProps {
  label: string;
  value: string;
  onSearch(text: string): void;
}

/** Reports when the typing pauses. */
export function SearchBox({ label, value, onSearch }: SearchProps): ReactNode {
  const [draft, setDraft] = useState<string>();
  const report = useEffectEvent(onSearch);
  useEffect(() => {
    if (draft === undefined) return;
    const timer = setTimeout(() => report(draft.trim()), 200);
    return () => clearTimeout(timer);
  }, [draft]);
  return (
    <label className="search">
      <Search />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        maxLength={256}
        value={draft ?? value}
        onChange={({ target }) => setDraft(target.value)}
        onBlur={() => draft?.trim() === value && setDraft(undefined)}
      />
    </label>
  );
}

interface ChoiceProps {
  label: string;
  /** The text for each value. */
  options: Record<string, string>;
  value: string;
  onChoose(value: string): void;
}

export function Choice({ label, options, value, onChoose }: ChoiceProps): ReactNode {
  return (
    <ToggleGroup className="choice" aria-label={label} value={[value]} onValueChange={([to]) => to && onChoose(to)}>
      {Object.entries(options).map(([key, text]) => (
        <Toggle key={key} value={key}>
          {text}
        </Toggle>
      ))}
    </ToggleGroup>
  );
}
