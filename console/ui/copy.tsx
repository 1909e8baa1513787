import { Check, Copy as CopyIcon } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";

/** A value of the hub's, with a button that copies it. Plain HTTP has no clipboard, so there it is selected. */
export function Copyable({ what, text }: { what: string; text: string }): ReactNode {
  const shown = useRef<HTMLElement>(null);
  const [said, say] = useState("");
  useEffect(() => {
    const timer = said ? setTimeout(say, 3_000, "") : undefined;
    return () => clearTimeout(timer);
  }, [said]);

  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      say("Copied");
    } catch {
      getSelection()?.selectAllChildren(shown.current as HTMLElement);
      say("Selected: copy it with the keyboard");
    }
  }

  return (
    <span className="copyable">
      <code ref={shown}>{text}</code>
      <button type="button" className="button quiet small" aria-label={`Copy ${what}`} title="Copy" onClick={copy}>
        {said === "Copied" ? <Check /> : <CopyIcon />}
      </button>
      <span role="status" className={said === "Copied" ? "unseen" : "soft small"}>
        {said}
      </span>
    </span>
  );
}
