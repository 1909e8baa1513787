import { text } from "node:stream/consumers";
import type { Task } from "../../src/a2a/model.ts";
import { isOver, type Seen, type Sent } from "../history.ts";
import { Address, Refused, unless } from "./a2a.ts";
import { bodyOf, type Client, TryAgain } from "./client.ts";
import type { Load } from "./load.ts";

const AT_ONCE = 8;

async function readTask(client: Client, sent: Sent): Promise<void> {
  const [address, id] = [Address.atGateway(client, sent.agent), sent.tasks[0] as string];
  const task = await address.call<Task>("GetTask", { id }).catch(unless("TASK_NOT_FOUND"));
  if (task instanceof Refused) return;
  sent.final = task;
  if (!isOver(task) || !(sent.stream || sent.pushed)) return;
  const replay: Seen[] = [];
  await address.subscribe(id, replay);
  sent.replay = replay;
}

/** Asks the hub again for each task that it acknowledged. */
export async function readTasksBack({ client, history }: Load): Promise<void> {
  const left = history.sent.filter(({ direct, tasks }) => !direct && tasks.length > 0).values();
  const reader = async (): Promise<void> => {
    for (const sent of left) await readTask(client, sent);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, reader));
}

export async function readBudgetsBack({ client, history }: Load): Promise<void> {
  for (const hop of history.budgeted) {
    const view = await client.api<{ budget?: { usd?: { spent: number } } }>("lead", `delegations/${hop.delegation}`);
    hop.spent = view.body.budget?.usd?.spent;
  }
}

export async function readJournal({ client, history }: Load): Promise<void> {
  history.jwks = bodyOf(
    await client.persist(async () => client.read(await client.open({ url: `${client.hub}/.well-known/jwks.json` }))),
  );
  history.journal = await client.persist(async () => {
    const response = await client.open({ url: `${client.hub}/api/v1/audit/export`, token: await client.login("lead") });
    if (response.statusCode !== 200) bodyOf(await client.read(response));
    const lines = (await text(response)).trimEnd().split("\n");
    if (!response.complete) throw new TryAgain();
    return lines;
  });
}
