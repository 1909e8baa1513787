import { type ReactNode, useMemo, useState } from "react";
import { startOf } from "../../src/authority/cut-text.ts";
import { parseExact } from "../../src/authority/exact-json.ts";
import { Diff, isDiff } from "./diff.tsx";
import { DownloadLink, FileRow } from "./files.tsx";
import { Markdown } from "./markdown.tsx";
import { isMarkdown, type Piece, piecesOf } from "./pieces.ts";
import { Json, Plain, Quoted } from "./quoted.tsx";
import { asList, asText, type Loose } from "./shapes.ts";
import { Value } from "./value.tsx";
import { visible } from "./visible.ts";

/**
 * @limit Console: A message shows its first {MAX_PARTS} parts, and a text its first {MAX_TEXT} characters, until the
 * reader asks for all.
 */
const MAX_PARTS = 50;
const MAX_TEXT = 100_000;

function parsed(text: string): unknown {
  try {
    return parseExact(text);
  } catch {
    return text;
  }
}

const isFormatted = (piece: Piece): boolean =>
  isMarkdown(piece) || (typeof piece.text === "string" && /json/.test(piece.type));

function Text({ of, source }: { of: Piece; source: boolean }): ReactNode {
  const text = asText(of.text);
  if (source || text.length > MAX_TEXT) return <Plain text={text} />;
  if (isMarkdown(of)) return <Markdown text={text} />;
  if (/diff|patch/.test(of.type) || isDiff(text)) return <Diff text={text} />;
  if (/json/.test(of.type)) return <Value of={parsed(text)} />;
  return of.type === "" || of.type === "text/plain" ? <Plain text={text} /> : <pre>{visible(text)}</pre>;
}

const bytesIn = (base64: string): number => Math.floor((base64.replace(/={1,2}$/, "").length * 3) / 4);

function Part({ of, source }: { of: Piece; source: boolean }): ReactNode {
  if (typeof of.text === "string") return <Text of={of} source={source} />;
  if (of.data !== undefined) return <Value of={of.data} />;
  const size = typeof of.raw === "string" && `${bytesIn(of.raw).toLocaleString()} bytes`;
  const where = size || asText(of.url) || (of.omitted && "too large to show");
  const { place: _, type: __, ...given } = of;
  if (!where) return <Json value={given} />;
  return <Plain text={`File: ${[asText(of.filename), asText(of.mediaType), where].filter(Boolean).join(", ")}`} />;
}

/** The data and files that came with a text which is shown apart. */
export function Attached({ parts }: { parts: unknown }): ReactNode {
  const others = piecesOf(parts, "", false).filter(({ text }) => typeof text !== "string");
  return others.map((piece) => <Part key={piece.place} of={piece} source />);
}

interface Props {
  /** A message or an artifact, with its `parts`, or else the `preview` of them that an entry has. */
  of: Loose;
  /** An artifact has a caption, and its text may have come in chunks. */
  caption?: ReactNode;
  /** The media type of text that names none. */
  textType: string;
  /** Where it is downloaded. */
  href: string;
  /** The hub has what a preview leaves out. */
  hubHasRest: boolean;
}

/** A2A parts in their frame. A file is named and offered, but never opened or fetched. */
export function Parts({ of, caption, textType, href, hubHasRest }: Props): ReactNode {
  const [[source, setSource], [all, setAll]] = [useState(false), useState(false)];
  const isWhole = asList(of.parts).length > 0;
  const given = asList(isWhole ? of.parts : of.preview);
  const isArtifact = caption !== undefined;
  const pieces = useMemo(() => piecesOf(given, textType, isArtifact), [given, textType, isArtifact]);
  const isPartial = !isWhole && (given.length !== of.partCount || pieces.some(({ omitted }) => omitted));
  const isLong = pieces.length > MAX_PARTS || pieces.some(({ text }) => asText(text).length > MAX_TEXT);
  const shown = all
    ? pieces
    : pieces
        .slice(0, MAX_PARTS)
        .map((piece) => (typeof piece.text === "string" ? { ...piece, text: startOf(piece.text, MAX_TEXT) } : piece));

  const isText = pieces.every(({ text }) => typeof text === "string");
  const isLink = pieces.length === 1 && typeof pieces[0]?.url === "string";
  const hasOneDownload = isArtifact && pieces.length === 1 && !isLink;
  const files = shown.filter(
    ({ text, filename, place }) => !hasOneDownload && place !== undefined && (typeof text !== "string" || filename),
  );
  const offersWhole = (isWhole || hubHasRest) && (isPartial || (!isLink && (isArtifact || isLong)));
  const tools = [
    pieces.some(isFormatted) && (
      <button key="source" type="button" className="button quiet small" onClick={() => setSource(!source)}>
        {source ? "Show formatted" : "Show source"}
      </button>
    ),
    offersWhole && (
      <DownloadLink key="whole" href={href}>
        {pieces.length > 1 && !isText ? "Download all as JSON" : "Download"}
      </DownloadLink>
    ),
  ].filter(Boolean);
  const head = (isArtifact || tools.length > 0) && (
    <>
      <span className="clipped">{caption}</span>
      <span className="tools">{tools}</span>
    </>
  );
  return (
    <div className="parts">
      <Quoted caption={head}>
        {[...shown.entries()].map(([nth, piece]) => (
          <Part key={nth} of={piece} source={source} />
        ))}
        {pieces.length === 0 && <p className="soft">It is too large to show here.</p>}
      </Quoted>
      {isLong && !all && (
        <p className="soft small">
          Only the start is shown.{" "}
          <button type="button" className="link small" onClick={() => setAll(true)}>
            Show all
          </button>
        </p>
      )}
      {isPartial && (
        <p className="soft small">
          This is too large to show whole.{" "}
          {hubHasRest
            ? "The download has all of it."
            : "The agent was called directly, so only its caller has all of it."}
        </p>
      )}
      {files.length > 0 && (
        <ul className="files small" aria-label="Files and data">
          {files.map((piece) => (
            <FileRow
              key={piece.place}
              of={piece}
              href={hubHasRest || !piece.omitted ? `${href}?part=${piece.place}` : undefined}
            />
          ))}
        </ul>
      )}
    </div>
  );
}
