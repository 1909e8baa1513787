import type { ReactNode } from "react";
import { writeExact } from "../../src/authority/exact-json.ts";
import { visible } from "./visible.ts";

interface Props {
  /** Whose words these are, as the hub says it. */
  caption?: ReactNode;
  children: ReactNode;
}

/**
 * The frame around everything that an agent or a person wrote. Nothing paints outside it, and nothing in it looks like
 * an entry, a badge or a button of the hub's.
 */
export function Quoted({ caption, children }: Props): ReactNode {
  return (
    <figure className="quoted">
      {caption && <figcaption>{caption}</figcaption>}
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
      <blockquote tabIndex={0}>{children}</blockquote>
    </figure>
  );
}

/** Several lines, with indentation or with columns that spaces or tabs line up. */
const isAligned = (text: string): boolean => text.trim().includes("\n") && /\t|(?:^|[^.!?]) {2}\S/m.test(text);
/** Longer lines are prose, which has to wrap. */
const MAX_ALIGNED_LINE = 160;

/** Text exactly as it was written. */
export function Plain({ text }: { text: string }): ReactNode {
  const aligned = isAligned(text);
  const unwrapped = aligned && text.split("\n").every(({ length }) => length <= MAX_ALIGNED_LINE);
  return <p className={`plain${aligned ? " aligned" : ""}${unwrapped ? " unwrapped" : ""}`}>{visible(text)}</p>;
}

export function Json({ value }: { value: unknown }): ReactNode {
  return <pre>{visible(writeExact(value, null, 2) ?? "")}</pre>;
}

interface ExactProps {
  noun: string;
  value: unknown;
  /** The names of its fields that the summary leaves out. */
  alsoHas?: string[];
}

/** What is summarised above it, whole, for those who want to check. */
export function ExactJson({ noun, value, alsoHas = [] }: ExactProps): ReactNode {
  return (
    <details>
      <summary className="soft small">
        The exact {noun}, as JSON{alsoHas.length > 0 && `, which also has ${alsoHas.join(", ")}`}
      </summary>
      <Quoted>
        <Json value={value} />
      </Quoted>
    </details>
  );
}
