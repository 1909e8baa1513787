import type { Budgeted } from "../history.ts";
import { bodyOf } from "./client.ts";
import { exchange, type Granted } from "./direct.ts";
import type { Scene } from "./scene.ts";

const REFUSALS = ["budget_exceeded", "outcome_unknown", "resource_unavailable"];

/**
 * A root with a budget, a child with less and a child with none ask at once for more than there is. The client repeats
 * a call that gets no answer. The root then spends what is left, until it is refused a cent.
 */
export async function budgetedTree({ key, client, random, history }: Scene): Promise<void> {
  async function open(from: string, token: string, to: string, cents?: number): Promise<Budgeted & { token: string }> {
    const budget = cents === undefined ? undefined : { budget: JSON.stringify({ usd: cents / 100 }) };
    const fields = { ...exchange(token, to), scope: `work:${key}:*`, ...budget };
    const handoff = bodyOf(await client.persist(() => client.token<Granted>(from, fields)));
    const held = bodyOf(await client.persist(() => client.token<Granted>(to, exchange(handoff.access_token))));
    const opened = { delegation: handoff.delegation_id, cents };
    history.budgeted.push(opened);
    return { ...opened, token: held.access_token };
  }

  let made = 0;
  /** Gives the cents that are left, if it was refused for that. */
  async function buy({ delegation, token }: Budgeted & { token: string }, cents: number): Promise<number | undefined> {
    const name = `buy-${++made}`;
    const json = { key: `${key} ${name}`, op: key, name, delegation, amount: cents / 100, ms: random.between(0, 200) };
    const url = `${client.hub}/resources/ledger/purchases`;
    const { status, body } = await client.persist(async () =>
      client.read<{ rule: string; left?: number }>(await client.open({ url, token, json })),
    );
    if (status === 200) history.paid.push(json.key);
    else if (!REFUSALS.includes(body.rule)) bodyOf({ status, body });
    return body.left === undefined ? undefined : Math.round(body.left * 100);
  }

  const limit = random.between(1_000, 40_000);
  const root = await open("user", await client.login("user"), "library", limit);
  const children = [random.between(1, limit >> 1), undefined].map((cents) =>
    open("library", root.token, "connected", cents),
  );
  const tree = [root, ...(await Promise.all(children))];
  await Promise.all([...tree, ...tree, ...tree].map((hop) => buy(hop, random.between(1, limit >> 1))));
  for (let cents = limit; ; ) {
    const left = await buy(root, cents);
    if (left === 0 && cents === 1) break;
    cents = left || 1;
  }
  history.drained.push(root.delegation);
  bodyOf(await client.api("user", `delegations/${root.delegation}/close`, {}));
}
