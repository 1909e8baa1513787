import { useMutation } from "@tanstack/react-query";
import { AtSign } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useRef, useState } from "react";
import { flushSync } from "react-dom";
import { mentionedNames } from "../../src/authority/mention-text.ts";
import { useAgents } from "../api/agents.ts";
import { ApiError, api, at, isOutcomeUnknown, isReplayed, type Schemas } from "../api/client.ts";
import { useWaiting } from "../inbox/waiting.ts";
import { readDraft, setDraft, useDraft } from "../ui/draft.ts";
import { submitting } from "../ui/fields.tsx";
import { Refusal } from "../ui/states.tsx";
import { AlreadySent, noteAlreadySent } from "./already-sent.tsx";
import { AnswerOrTask, type Meaning } from "./answer-or-task.tsx";
import { useCompletion } from "./completion.tsx";
import { hasSeveralSkills, inputOf, SkillField, skillOf } from "./skills.tsx";
import { StartTask } from "./start-task.tsx";

const textKey = (room: string): string => `message/${room}/text`;
const freshKey = (room: string): string => `message/${room}/fresh`;
/** A chosen skill stays chosen for the next message. */
const skillKey = (room: string, agent: string): string => `message/${room}/skill/${agent}`;

/** What the person chose to send a text as, until they edit it or the hub has said how that went. */
const meaningKey = (room: string): string => `${textKey(room)}/meaning`;

/** The form of a task shares the text, and may have edited it. */
function keptMeaning(room: string, text: string): Meaning {
  const kept = JSON.parse(readDraft(meaningKey(room)) || "{}");
  return kept.text === text ? kept.meaning : {};
}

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

interface AddresseeProps {
  room: string;
  agent: Schemas["Agent"];
  onFill?(agent: string): void;
}

/** The skill of one mentioned agent, and a way to the form for its input. Without that, the agent asks for what it lacks. */
function Addressee({ room, agent, onFill }: AddresseeProps): ReactNode {
  const [chosen, setChosen] = useDraft(skillKey(room, agent.id));
  return (
    <>
      <SkillField label={`Skill of ${agent.id}`} agent={agent} chosen={chosen} onChoose={setChosen} />
      {onFill && inputOf(agent, skillOf(agent, chosen)) && (
        <button type="button" className="button small" onClick={() => onFill(agent.id)}>
          Fill in the skill's input
        </button>
      )}
    </>
  );
}

interface Post {
  text: string;
  skills: Record<string, string>;
  newContext: boolean;
  meaning: Meaning;
}

const CHANGED_SINCE = new Error(
  "The hub did not answer, so your message may have been sent. You have changed it since, so look for it in the timeline before you send it again.",
);

export function Composer({ room }: { room: string }): ReactNode {
  const [text, setText] = useDraft(textKey(room));
  const [fresh, setFresh] = useDraft(freshKey(room));
  const [caret, setCaret] = useState<number>();
  const [filling, setFilling] = useState<string>();
  const box = useRef<HTMLTextAreaElement>(null);
  const names = mentionedNames(text);
  const agents = useAgents().data?.filter(({ id }) => names.includes(id)) ?? [];

  const posting = useMutation({
    mutationFn: ({ meaning, ...post }: Post) =>
      api.POST("/api/v1/rooms/{id}/messages", { ...at(room), body: { ...post, ...meaning } }),
    onMutate({ text, meaning }) {
      if (Object.keys(meaning).length > 0) setDraft(meaningKey(room), JSON.stringify({ text, meaning }));
      noteAlreadySent(room);
    },
    onError(error) {
      if (!isOutcomeUnknown(error)) setDraft(meaningKey(room), "");
    },
    onSuccess({ response }, { text: sent }) {
      setDraft(meaningKey(room), "");
      if (isReplayed(response)) noteAlreadySent(room, "message");
      // The person may have typed on, and what they added is their next message.
      const now = readDraft(textKey(room));
      if (now.startsWith(sent)) setText(now.slice(sent.length).replace(/^\n/, ""));
      setFresh("");
      box.current?.focus();
    },
  });
  const ready = text.trim() !== "" && !posting.isPending;
  const isUnclear = posting.error instanceof ApiError && posting.error.rule === "question_open";
  const sent = posting.variables?.text;
  const mayRepeat = posting.error !== null && isOutcomeUnknown(posting.error) && text !== sent;
  const waiting = useWaiting().data?.items ?? [];

  function post(meaning: Meaning): void {
    const skills = agents.filter(hasSeveralSkills).flatMap((agent) => {
      const skill = skillOf(agent, readDraft(skillKey(room, agent.id)));
      return skill === undefined ? [] : [[agent.id, skill]];
    });
    const newContext = agents.length > 0 && fresh !== "";
    posting.mutate({ text, skills: Object.fromEntries(skills), newContext, meaning });
  }

  /** The chosen skill cannot run on words alone. A message to an agent that has asked something may be its answer. */
  function needsForm(agent: Schemas["Agent"]): boolean {
    const input = inputOf(agent, skillOf(agent, readDraft(skillKey(room, agent.id))));
    const asks = waiting.some((one) => one.kind === "questions" && one.room === room && one.chain.includes(agent.id));
    return hasSeveralSkills(agent) && !asks && !!input?.some(({ key, required }) => required && key !== "text");
  }

  function send(): void {
    const [only, second] = agents;
    if (only && !second && needsForm(only)) setFilling(only.id);
    else post(keptMeaning(room, text));
  }

  function edit(to: string): void {
    if (isUnclear) posting.reset();
    setDraft(meaningKey(room), "");
    // What is typed after a message that is still on its way starts on a line of its own.
    const goesOn = posting.isPending && text === sent && to.startsWith(text) && to !== text;
    setText(goesOn ? `${text}\n${to.slice(text.length)}` : to);
  }

  function replace(start: number, end: number, words: string): void {
    flushSync(() => edit(text.slice(0, start) + words + text.slice(end)));
    box.current?.focus();
    const after = readDraft(textKey(room)).length - (text.length - end);
    box.current?.setSelectionRange(after, after);
    setCaret(after);
  }
  const completion = useCompletion(room, text, caret, replace);

  function onKeyDown(event: KeyboardEvent<HTMLTextAreaElement>): void {
    if (event.nativeEvent.isComposing) return;
    if (completion.takes(event)) event.preventDefault();
    else if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      event.currentTarget.form?.requestSubmit();
    }
  }
  return (
    <>
      <form className="composer" onSubmit={submitting(() => ready && send())}>
        {isUnclear && ready ? (
          <AnswerOrTask room={room} names={names} onChoose={post} />
        ) : (
          <Refusal error={isUnclear ? null : mayRepeat ? CHANGED_SINCE : posting.error} />
        )}
        <AlreadySent room={room} />
        {completion.list}
        {text.trim() !== "" && !text.includes("@") && (
          <p className="options soft small">This goes to the room only. To send it to an agent, type @ and its name.</p>
        )}
        {agents.length > 0 && (
          <div className="row options">
            {agents.map((agent) => (
              <Addressee
                key={agent.id}
                room={room}
                agent={agent}
                onFill={agents.length === 1 ? setFilling : undefined}
              />
            ))}
            <label className="check">
              <input
                type="checkbox"
                checked={fresh !== ""}
                onChange={({ target }) => setFresh(target.checked ? "yes" : "")}
              />
              Start a new conversation
            </label>
          </div>
        )}
        <Mention onChoose={(id) => replace(text.trimEnd().length, text.length, `${text.trim() && " "}@${id} `)} />
        <textarea
          ref={box}
          aria-label="Message"
          {...completion.aria}
          placeholder="Message, or @agent for a task"
          rows={1}
          maxLength={16_384}
          value={text}
          onChange={({ target }) => {
            edit(target.value);
            setCaret(target.selectionEnd);
          }}
          onSelect={({ currentTarget }) => setCaret(currentTarget.selectionEnd)}
          onBlur={() => setCaret(undefined)}
          onKeyDown={onKeyDown}
        />
        <button type="submit" className="button" disabled={!ready}>
          Send
        </button>
      </form>
      {filling && (
        <StartTask
          room={room}
          agent={filling}
          shared={{ text: textKey(room), fresh: freshKey(room), skill: skillKey(room, filling) }}
          onClose={() => setFilling(undefined)}
        />
      )}
    </>
  );
}
