/** Controls but tab and newline, the marks that reorder text, and characters that draw nothing and can hide a message. */
const UNSEEN = /[^\P{Cc}\t\n]|[\p{Bidi_Control}\u200b\u2028\u2029\u2060-\u2064\ufeff\u{e0000}-\u{e007f}]/gu;
/** Joiners and variation selectors shape emoji and scripts in ones and twos. A longer run only carries data. */
const UNSEEN_RUN = /\p{Default_Ignorable_Code_Point}{3,}/gu;

const spelled = (mark: string): string =>
  `‹U+${(mark.codePointAt(0) as number).toString(16).toUpperCase().padStart(4, "0")}›`;

/** Text in which whatever could mislead a reader is spelled out as its code point. */
export function visible(text: string): string {
  return text
    .replaceAll("\r\n", "\n")
    .replace(UNSEEN, spelled)
    .replace(UNSEEN_RUN, (run) => [...run].map(spelled).join(""));
}
