/** Chooses the `Idempotency-Key` of each write: the same one until the hub has said how the request went. */

const STORAGE = "legate-unanswered";
/** Each of these makes something new, so running it again would make a second one or be refused as a duplicate. */
const CREATES = /\/(tasks|rooms|messages|notes|api-keys|rotate|users|agents|resources)$/;
/** Within the time for which the hub remembers a key. */
const CREATES_MS = 23 * 3_600_000;
/** Any other write sets a state, which an old reply would misreport once someone has changed it again. */
const SETS_MS = 10 * 60_000;
const MAX_UNANSWERED = 100;

interface Unanswered {
  request: string;
  url: string;
  key: string;
  creates: boolean;
  until: number;
}

/** The tab's storage outlasts a reload. Where a browser refuses it, the keys last as long as the page. */
let unanswered: Unanswered[] = [];
try {
  unanswered = [...JSON.parse(sessionStorage.getItem(STORAGE) ?? "[]")];
} catch {}

function keep(list: Unanswered[]): void {
  unanswered = list.filter(({ until }) => until > Date.now()).slice(-MAX_UNANSWERED);
  try {
    sessionStorage.setItem(STORAGE, JSON.stringify(unanswered));
  } catch {}
}

/** FNV-1a, so that no text or password is stored. Over plain HTTP a page has no `crypto.subtle`. The hub refuses a collision. */
function checksum(text: string): string {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return (hash >>> 0).toString(36);
}

const newKey = (): string =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export async function keyFor(write: Request): Promise<string> {
  const request = `${write.method} ${write.url} ${checksum(await write.clone().text())}`;
  const earlier = unanswered.find((one) => one.request === request && one.until > Date.now());
  if (earlier) return earlier.key;
  const [key, creates] = [newKey(), write.method === "POST" && CREATES.test(new URL(write.url).pathname)];
  const until = Date.now() + (creates ? CREATES_MS : SETS_MS);
  keep([...unanswered, { request, url: write.url, key, creates, until }]);
  return key;
}

/**
 * Whether an unanswered write is meant anew if it is made again after `later` has succeeded. Any change may have undone
 * a state, as resuming undoes a stop. What makes something is left behind only by a
 * deletion of what it may have made.
 */
const isSuperseded = ({ creates, url }: Unanswered, later: Request): boolean =>
  !creates || (later.method === "DELETE" && url === later.url.replace(/\/[^/]*$/, ""));

/** Forgets the key of a write whose outcome is known. `succeeded` is that write, unless it was refused. */
export function answered(key: string, succeeded?: Request): void {
  keep(unanswered.filter((one) => one.key !== key && !(succeeded && isSuperseded(one, succeeded))));
}
