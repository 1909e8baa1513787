import { useMutation } from "@tanstack/react-query";
import { AtSign } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useRef, useState } from "react";
import { useAgents } from "../api/agents.ts";
import { api, at, body } from "../api/client.ts";
import { submitting } from "../ui/fields.tsx";
import { Refusal } from "../ui/states.tsx";

/** The platform's own list, which serves a phone and a keyboard alike. */
function Mention({ onChoose }: { onChoose(id: string): void }): ReactNode {
  return (
    <span className="button square mention" title="Mention an agent">
      <AtSign />
      <select aria-label="Mention an agent" value="" onChange={({ target }) => onChoose(target.value)}>
        <option value="" disabled>
          Mention an agent
        </option>
        {useAgents().data?.map(({ id }) => (
          <option key={id}>{id}</option>
        ))}
      </select>
    </span>
  );
}

export function Composer({ room }: { room: string }): ReactNode {
  const [text, setText] = useState("");
  const box = useRef<HTMLTextAreaElement>(null);
  const posting = useMutation({
    mutationFn: () => body(api.POST("/api/v1/rooms/{id}/messages", { ...at(room), body: { text } })),
    onSuccess: () => setText(""),
  });
  const ready = text.trim() !== "" && !posting.isPending;
  const refusals = posting.data?.tasks.flatMap(({ agent, refused }) =>
    refused ? [`${agent} was given no task: ${refused.reason}`] : [],
  );
  function mention(id: string): void {
    setText(`${text.trimEnd()} @${id} `.trimStart());
    box.current?.focus();
  }
  function sendOnEnter(event: KeyboardEvent<HTMLTextAreaElement>): void {
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
    event.preventDefault();
    event.currentTarget.form?.requestSubmit();
  }
  return (
    <form className="composer" onSubmit={submitting(() => ready && posting.mutate())}>
      <Refusal error={posting.error ?? (refusals?.length ? new Error(refusals.join("; ")) : null)} />
      <Mention onChoose={mention} />
      <textarea
        ref={box}
        aria-label="Message"
        placeholder="Message, or @agent for a task"
        rows={1}
        maxLength={16_384}
        value={text}
        readOnly={posting.isPending}
        onChange={({ target }) => setText(target.value)}
        onKeyDown={sendOnEnter}
      />
      <button type="submit" className="button" disabled={!ready}>
        Send
      </button>
    </form>
  );
}
