import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { createGuard } from "legate/guard";
import { input, log, serve } from "../stage/cues.ts";
import { type Plan, plan, type TestReport } from "./plan.ts";
import { commit } from "./repository.ts";
import { listenAsStock } from "./stock-server.ts";

/** Its task comes through the gateway, with a held token. With that, all it does at the hub is done by MCP tools. */

const repository = (await input<string>()) as string;

interface Entry {
  type: string;
  chain: string[] | null;
  data: { approval?: string; status?: string };
  content: { action?: string; content?: unknown } | null;
}

type Question = { id: string; status: string; answer: unknown };
type Followed = { task: string; state: string; text?: string; artifacts: { parts: { data: TestReport }[] }[] };

async function call<Result>(mcp: Client, name: string, given: Record<string, unknown>): Promise<Result> {
  const { isError, content, structuredContent } = await mcp.callTool({ name, arguments: given });
  if (isError) throw new Error(`the tool ${name} refused: ${JSON.stringify(structuredContent ?? content)}`);
  return structuredContent as Result;
}

/** The plan comes from the room's record, so it is the very one that was approved, whatever the planner now says. */
async function approvedPlan(mcp: Client): Promise<{ plan: Plan; user: string }> {
  const read = async (type: string): Promise<Entry[]> =>
    (await call<{ entries: Entry[] }>(mcp, "read_room", { type })).entries;
  const approved = (await read("approval.settled")).filter(({ data }) => data.status === "approved");
  const request = (await read("approval.requested")).findLast(
    ({ data, content }) =>
      content?.action === "plan" && approved.some((entry) => entry.data.approval === data.approval),
  );
  if (!request) throw new Error("the room holds no approved plan");
  return { plan: plan.parse(request.content?.content), user: request.chain?.[0] as string };
}

async function apply({ edits }: Plan): Promise<void> {
  for (const { file, before, after } of edits) {
    const path = join(repository, file);
    const pieces = (await readFile(path, "utf8")).split(before);
    if (pieces.length !== 2) throw new Error(`${file} has changed since the plan was made`);
    await writeFile(path, pieces.join(after));
  }
}

async function test(mcp: Client): Promise<TestReport> {
  const agent = "tester";
  let run = await call<Followed>(mcp, "delegate", { agent, text: "Run the tests", scope: ["code:test"] });
  while (["submitted", "working"].includes(run.state)) run = await call(mcp, "follow_task", { agent, task: run.task });
  const report = run.artifacts[0]?.parts[0]?.data;
  if (!report) throw new Error(`the tester's task is ${run.state}: ${run.text}`);
  return report;
}

async function ask(mcp: Client, to: string, text: string): Promise<string> {
  let question = await call<Question>(mcp, "ask", { to, text });
  while (question.status === "open") question = await call(mcp, "follow_question", { question: question.id });
  if (question.status !== "answered") throw new Error(`the question was ${question.status}`);
  return String(question.answer);
}

async function implement(_: unknown, token: string): Promise<object> {
  const mcp = new Client({ name: "implementer", version: "1.0.0" });
  const authProvider = { token: async () => token };
  await mcp.connect(new StreamableHTTPClientTransport(new URL(`${process.env.LEGATE_HUB}/mcp`), { authProvider }));
  try {
    const { plan, user } = await approvedPlan(mcp);
    await apply(plan);
    await log("(through MCP) reads the approved plan in the room, makes its edits, and delegates to the tester");
    const { passing, failing } = await test(mcp);
    if (failing.length > 0) throw new Error(`tests still fail: ${failing.join("; ")}`);

    const message = await ask(mcp, user, "The tests pass. What should the commit message be?");
    const id = await commit(repository, "implementer", message);
    await call(mcp, "note", { kind: "decided", text: `committed the plan's edits as ${id}` });
    await log(`commits ${id}`);
    return { commit: id, passing, failing };
  } finally {
    await mcp.close();
  }
}

await serve(() =>
  listenAsStock({
    name: "Implementer",
    skill: { id: "implement", description: "Carries out an approved plan" },
    onRequest: createGuard().fastify("code:write"),
    work: implement,
  }),
);
