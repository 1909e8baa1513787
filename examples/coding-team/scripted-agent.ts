import { randomUUID } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";
import { agent, methods, ndJsonStream, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";

/** An Agent Client Protocol agent with a script in place of a model. It knows the sample, and nothing of Legate. */

const FILE = "src/stats.mjs";
const PLAN = `Two functions in ${FILE} are at fault.
1. sum: give reduce() a start value, so that an empty list is 0.
2. median: sort by value, not as text.`;

/** The first attempt passes the tests, but sorts the caller's list. */
const attempt = (source: string): string =>
  source.replace("a + b)", "a + b, 0)").replace("[...values].sort()", "values.sort((a, b) => a - b)");
const mend = (source: string): string => source.replace("values.sort(", "[...values].sort(");
const review = (source: string): string =>
  source.includes("values.sort(")
    ? "median now reorders its caller's list. Sort a copy.\nVERDICT: OBJECT"
    : "Both faults are mended, and no test has changed.\nVERDICT: APPROVE";

const folders = new Map<string, string>();

agent({ name: "scripted" })
  .onRequest(methods.agent.initialize, () => ({ protocolVersion: PROTOCOL_VERSION, agentCapabilities: {} }))
  .onRequest(methods.agent.session.new, ({ params }) => {
    const sessionId = randomUUID();
    folders.set(sessionId, params.cwd);
    return { sessionId };
  })
  .onRequest(methods.agent.session.prompt, async ({ params: { sessionId, prompt }, client }) => {
    const asked = prompt.map((block) => (block.type === "text" ? block.text : "")).join("");
    const path = join(folders.get(sessionId) as string, FILE);
    const oldText = await readFile(path, "utf8");

    async function edit(newText: string): Promise<string> {
      const { outcome } = await client.request(methods.client.session.requestPermission, {
        sessionId,
        toolCall: {
          toolCallId: randomUUID(),
          title: `Edit ${FILE}`,
          kind: "edit",
          content: [{ type: "diff", path, oldText, newText }],
        },
        options: [
          { optionId: "allow", name: "Allow", kind: "allow_once" },
          { optionId: "reject", name: "Reject", kind: "reject_once" },
        ],
      });
      if (outcome.outcome !== "selected" || outcome.optionId !== "allow") return `I was not allowed to edit ${FILE}.`;
      await writeFile(path, newText);
      return `I have edited ${FILE}.`;
    }

    let text = PLAN;
    if (asked.startsWith("You are the reviewer")) text = review(oldText);
    if (asked.startsWith("You are the implementer"))
      text = await edit(oldText.includes("values.sort(") ? mend(oldText) : attempt(oldText));
    await client.notify(methods.client.session.update, {
      sessionId,
      update: { sessionUpdate: "agent_message_chunk", content: { type: "text", text } },
    });
    return { stopReason: "end_turn" };
  })
  .connect(ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin) as ReadableStream<Uint8Array>));
