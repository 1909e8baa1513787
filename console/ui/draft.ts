import { type RefCallback, useCallback, useSyncExternalStore } from "react";
import { BASE_PATH } from "../api/client.ts";

/** What a person has typed and not yet sent. It is kept in the tab's storage, for one session of one user. */

const STORAGE_KEY = `legate.drafts:${BASE_PATH}`;

let owner: { user: string; session: string } | undefined;
/** A page serves one user, so what it holds for the first is never stored for a second. */
let pageUser: string | undefined;
let drafts = new Map<string, string>();
const listeners = new Set<() => void>();

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

function save(): void {
  try {
    // First, so that storage which is full keeps no older draft, such as one that has since been sent.
    sessionStorage.removeItem(STORAGE_KEY);
    if (owner && owner.user === pageUser && drafts.size > 0)
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ session: owner.session, drafts: [...drafts] }));
  } catch {
    // Where storage is off or full, drafts last as long as the page.
  }
  for (const listener of listeners) listener();
}

function load(session: string): Map<string, string> {
  try {
    const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}");
    return new Map(stored.session === session ? stored.drafts : []);
  } catch {
    return new Map();
  }
}

/** Says who is signed in, if anyone. `session` differs for each sign-in, and what was stored under another is deleted. */
export function keepDraftsFor(signedIn: typeof owner): void {
  owner = signedIn;
  if (!signedIn) drafts.clear();
  else if (pageUser === undefined) [pageUser, drafts] = [signedIn.user, load(signedIn.session)];
  save();
}

export function setDraft(key: string, value: string): void {
  if (value === "") drafts.delete(key);
  else drafts.set(key, value);
  save();
}

/** Deletes the draft `key`, and each one whose key starts with `key/`. */
export function discardDrafts(key: string): void {
  for (const known of drafts.keys()) if (known === key || known.startsWith(`${key}/`)) drafts.delete(known);
  save();
}

export const readDraft = (key: string): string => drafts.get(key) ?? "";

/** Like `useState("")`, but the text survives navigation and reload. Never use it for a secret. */
export function useDraft(key: string): [string, (value: string) => void] {
  return [useSyncExternalStore(subscribe, () => readDraft(key)), (value) => setDraft(key, value)];
}

type Control = HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement;

const CONTROLS = "input[name]:not([type=password], [type=file], [type=hidden]), textarea[name], select[name]";
const isTicked = (control: Control): control is HTMLInputElement => ["checkbox", "radio"].includes(control.type);

/** The same for uncontrolled fields. Give the result as the `ref` of an element that holds them. */
export function useFieldsDraft(key: string): RefCallback<HTMLElement> {
  return useCallback(
    (box) => {
      if (!box) return;
      const controls = (): Control[] => [...box.querySelectorAll<Control>(CONTROLS)];
      const kept = new URLSearchParams(readDraft(key));
      for (const control of readDraft(key) ? controls() : [])
        if (isTicked(control)) control.checked = kept.getAll(control.name).includes(control.value);
        else control.value = kept.get(control.name) ?? control.value;
      function keep(): void {
        const given = controls().filter((control) => !isTicked(control) || control.checked);
        setDraft(key, String(new URLSearchParams(given.map(({ name, value }) => [name, value]))));
      }
      box.addEventListener("input", keep);
      return () => box.removeEventListener("input", keep);
    },
    [key],
  );
}
