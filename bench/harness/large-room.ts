import type { Credentials } from "../../src/sdk/credentials.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { times } from "./times.ts";

const AT_ONCE = 32;

/** A room with one tree of 200 hops, and 10,000 notes in Markdown. `note` posts more. */
export async function largeRoom(
  as: (id: string) => Credentials,
): Promise<{ room: string; note(text: string): Promise<unknown> }> {
  const [user, orchestrator] = [new HubLink(as("user")), new HubLink(as("orchestrator"))];
  const root = await user.exchange(await user.login.get(), { audience: "orchestrator", intent: "Review everything" });
  const held = (await orchestrator.exchange(root.access_token)).access_token;
  const room = root.room as string;
  const note = (text: string): Promise<unknown> =>
    orchestrator.apiAs(held, "POST", `rooms/${room}/notes`, { kind: "believed", text });
  await times(199, AT_ONCE, (nth) =>
    orchestrator.exchange(held, { audience: "specialist", scope: `security-scan:pr-${nth}` }),
  );
  await times(10_000, AT_ONCE, (nth) => note(`Note ${nth} is **short**.${"\n- and has `a list`".repeat(nth % 4)}`));
  return { room, note };
}
