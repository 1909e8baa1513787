import { query, type Sql } from "../../platform/store/index.ts";
import type { User } from "./principal.ts";
import { activePrincipal, findPrincipal, listPrincipals } from "./principals.ts";

/** What people are called, and how they are found by it. */

export interface Named {
  id: string;
  /** Chosen by the user or their provider, so it proves nothing. */
  name?: string;
  /** The id, shortened only as far as it still names nobody else. */
  handle: string;
}

/** The id of a provider's user: a readable part, a digest, and the provider. */
const PROVIDERS_ID = /^(.+)\.([0-9a-f]{16})@(.+)$/;

/** Shortest first. */
function shortForms(id: string): string[] {
  const [, readable, digest, provider] = PROVIDERS_ID.exec(id) ?? [];
  return digest ? [`${readable}@${provider}`, `${readable}.${digest.slice(0, 4)}@${provider}`] : [];
}

/** Removed principals count as rivals, since the record still names them. */
async function withHandles(sql: Sql, users: User[]): Promise<Named[]> {
  const readable = users.flatMap(({ id, origin }) => (origin === "provider" && PROVIDERS_ID.exec(id)?.[1]) || []);
  const alike = query
    .selectFrom("principals")
    .select("id")
    .where((where) => where.or(readable.map((start) => where(where.fn("lower", ["id"]), "like", `${start}%@%`))));
  const claims = new Map<string, number>();
  for (const { id } of readable.length > 0 ? await sql.all(alike) : [])
    for (const form of [id, ...shortForms(id)].map((text) => text.toLowerCase()))
      claims.set(form, (claims.get(form) ?? 0) + 1);
  return users.map(({ id, name, origin }) => {
    const forms = origin === "provider" ? shortForms(id) : [];
    return { id, name, handle: forms.find((form) => claims.get(form.toLowerCase()) === 1) ?? id };
  });
}

/** Leaves out whatever has no better name than its id, so the answer does not tell which of those ids exist. */
export async function namesFor(sql: Sql, ids: string[]): Promise<Named[]> {
  const found = await Promise.all([...new Set(ids)].map((id) => findPrincipal(sql, id)));
  const users = found.filter((principal) => principal?.kind === "user");
  return (await withHandles(sql, users)).filter(({ id, name, handle }) => name !== undefined || handle !== id);
}

const fold = (text: string): string =>
  text.normalize("NFKD").replaceAll(/\p{M}/gu, "").toLowerCase().trim().replaceAll(/\s+/g, " ");

function hasWords({ id, name, email, groups }: User, words: string): boolean {
  const text = fold([id, ...shortForms(id), name, email, ...groups].join(" "));
  return fold(words)
    .split(" ")
    .every((word) => text.includes(word));
}

/** The users, in the order of their ids, who have every word in their id, name, email address or groups. */
export async function searchUsers(sql: Sql, words: string, page: { after: string; limit: number }): Promise<User[]> {
  const found: User[] = [];
  for (let { after } = page; found.length < page.limit; ) {
    const users = await listPrincipals(sql, "user", { after, limit: 1_000 });
    if (users.length === 0) break;
    found.push(...users.filter((user) => hasWords(user, words)));
    after = (users.at(-1) as User).id;
  }
  return found.slice(0, page.limit);
}

/** @limit Rooms and the journal: A search for someone to add to a room gives at most {MAX_CANDIDATES} people. */
const MAX_CANDIDATES = 10;

/**
 * The enabled user or agent with this id, or else the enabled users of this name. Only someone who `mayList` users can
 * search by a part of a name.
 */
export async function whoIsCalled(sql: Sql, text: string, mayList: boolean): Promise<Named[]> {
  const exact = await activePrincipal(sql, text);
  if (exact?.kind === "agent") return [{ id: exact.id, handle: exact.id }];
  if (exact?.kind === "user") return withHandles(sql, [exact]);
  const wanted = fold(text);
  const isCalled = (user: User): boolean =>
    [user.id, ...shortForms(user.id), user.name].some((name) => name !== undefined && fold(name) === wanted);
  const enabled = (await listPrincipals(sql, "user")).filter(({ disabled }) => !disabled);
  const partly = mayList ? enabled.filter((user) => hasWords(user, text)) : [];
  return withHandles(sql, [...new Set([...enabled.filter(isCalled), ...partly])].slice(0, MAX_CANDIDATES));
}
