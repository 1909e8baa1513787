import type { ReactNode } from "react";
import type { Entry } from "../api/client.ts";
import { Quoted } from "../content/quoted.tsx";
import { asList, asRecord, asText, asTexts } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { counted } from "../ui/names.tsx";
import { type Change, changesIn, fromDifference } from "./changes.ts";
import { HubHeadline } from "./hub-headline.tsx";

/** The members of `data` that say most in a line, in the order in which they are shown. */
const TELLING = [
  "rule",
  "decision",
  "status",
  "state",
  "change",
  "kind",
  "method",
  "path",
  "skill",
  "scope",
  "route",
  "cause",
];

/** The members of `content` that hold someone's words. */
const WORDS = ["intent", "text", "title", "action", "reason", "comment"];

/** The opened row has the rest. */
const MAX_TOLD = { value: 60, change: 160, words: 240, changes: 12 };

const cut = (text: string, most: number): string => visible(text.length > most ? `${text.slice(0, most)}…` : text);

function Gist({ data }: Pick<Entry, "data">): ReactNode {
  const told = TELLING.map((name) => [name, asText(data[name]) || asTexts(data[name]).join(" ")] as const).filter(
    ([, value]) => value,
  );
  return told.slice(0, 3).map(([name, value]) => (
    <span key={name} className="datum">
      <span className="soft small">{name}</span> <code>{cut(value, MAX_TOLD.value)}</code>{" "}
    </span>
  ));
}

function wordsOf({ content }: Entry): string {
  const parts = asList(content?.parts).map((part) => asText(asRecord(part).text));
  return WORDS.map((name) => asText(content?.[name])).find(Boolean) ?? parts.filter(Boolean).join(" ");
}

function Changed({ change: { what, how = "changed", from, to = "" } }: { change: Change }): ReactNode {
  const [was, now] = fromDifference(from ?? "", to, MAX_TOLD.change);
  return (
    <p className="change">
      The <b>{cut(what, MAX_TOLD.change)}</b> {how}
      {from !== undefined && (
        <>
          {" "}
          from <code>{cut(was, MAX_TOLD.change)}</code> to <code>{cut(now, MAX_TOLD.change)}</code>
        </>
      )}
      .
    </p>
  );
}

/** What a row says has happened: who did what, in whose words, and what changed. */
export function Account({ entry, replaced }: { entry: Entry; replaced?: Entry }): ReactNode {
  const { room, source, data } = entry;
  const [words, changes] = [wordsOf(entry), changesIn(entry, replaced)];
  return (
    <>
      <HubHeadline entry={entry} /> {changes.length === 0 && <Gist data={room === null ? data : { rule: data.rule }} />}
      {source === "reported" && <span className="soft">(reported)</span>}
      {changes.slice(0, MAX_TOLD.changes).map((change) => (
        <Changed key={change.what} change={change} />
      ))}
      {changes.length > MAX_TOLD.changes && (
        <p className="change">The entry has {counted(changes.length - MAX_TOLD.changes, "more change")}.</p>
      )}
      {words && (
        <Quoted>
          <p className="wording">{cut(words, MAX_TOLD.words)}</p>
        </Quoted>
      )}
    </>
  );
}
