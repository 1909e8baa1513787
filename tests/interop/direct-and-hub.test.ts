// What works directly works through the hub, with the same result. Each agent runs twice, once on each path.
import { randomBytes, randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { state } from "../bindings/stock-clients.ts";
import { caller as callerOfHub } from "../gateway/caller.ts";
import { closeAfter } from "../support/closing.ts";
import { testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { caller } from "./caller.ts";
import { expectSame } from "./comparison.ts";
import { startInstrumented, startProgram, stockPackages } from "./instrumented.ts";
import { conda, npm } from "./programs.ts";

const CARD = ".well-known/agent-card.json";
const adk = () => npm("@google/adk@2.0.0", "@modelcontextprotocol/sdk@1.32.3", "express@5.3.0");
const mastra = () => npm("@mastra/core@1.68.0", "@mastra/express@1.5.12", "express@5.3.0", "zod@4.6.7");
const onNode = (program, packages) => async (env) => startInstrumented(`scripted/${program}`, await packages(), env);

async function fasta2a(env) {
  const bin = await conda("fasta2a=0.6", "langgraph=1.1", "python=3.12", "httpx", "uvicorn");
  const program = fileURLToPath(new URL("agents/scripted/fasta2a_agent.py", import.meta.url));
  await startProgram("FastA2A", join(bin, "python3"), [program], { env });
}

/** ADK asks by calling a long-running tool, and takes that call's response for the answer. */
function functionResponse(question, colour) {
  const { id, name } = question.status.message.parts[0].data;
  return [{ kind: "data", data: { id, name, response: { colour } }, metadata: { adk_type: "function_response" } }];
}

const AGENTS = [
  { name: "SDK 1.3", versions: ["1.0"], start: onNode("sdk-1.cjs", stockPackages) },
  // ADK brings the SDK's 0.3.14.
  { name: "SDK 0.3", versions: ["0.3"], start: onNode("sdk-0.3.cjs", adk), storesNoFailure: true },
  {
    name: "ADK",
    versions: ["0.3"],
    start: onNode("adk.cjs", adk),
    answer: functionResponse,
    cannotCancel: "Task cancellation is not supported yet.",
  },
  {
    name: "Mastra",
    versions: ["0.3", "1.0"],
    start: onNode("mastra.cjs", mastra),
    card: "api/.well-known/scripted/agent-card.json",
    throwsAnError: true,
  },
  // FastA2A reports a failure without its cause.
  { name: "FastA2A", versions: ["0.3"], start: fasta2a, neverBlocks: true, failure: "failed" },
];

describe.each(AGENTS)("$name", (agent) => {
  let hub, specialist, paths;

  beforeAll(async () => {
    specialist = closeAfter(await stockAgent({ version: agent.versions[0] }));
    const [alone, behind] = [await freePort(), await freePort()];
    const cardAt = (port) => `http://127.0.0.1:${port}/${agent.card ?? CARD}`;
    const policies = policyFolder(onAgent("specialist", '@id("gate") @approval("security")'));
    const agents = [
      { id: "orchestrator", scope: ["notes:*"], delegatesTo: ["specialist"], url: cardAt(behind) },
      { id: "specialist", scope: ["notes:*"], url: specialist.url },
    ];
    hub = governed(await testHub({ agents, policies }), policies);
    const { key } = (await hub.apiAs("lead", "POST", "api-keys", { principal: "orchestrator" })).body;
    await Promise.all([
      agent.start({ PORT: alone, NEXT_URL: `${specialist.url}/`, API_KEY: "unused" }),
      agent.start({ PORT: behind, NEXT_URL: `${hub.url}/agents/specialist/`, API_KEY: key }),
    ]);
    paths = {
      direct: [cardAt(alone), {}],
      hub: [`${hub.url}/agents/orchestrator/${CARD}`, { Authorization: `Bearer ${await hub.login("user")}` }],
    };
    for (const [card] of Object.values(paths))
      await vi.waitUntil(async () => (await fetch(card).catch(() => undefined))?.ok, {
        timeout: 60_000,
        interval: 250,
      });
  });

  const ways = agent.versions.flatMap((version) => ["send", "stream", "poll"].map((mode) => [version, mode]));

  describe.each(ways)("called in %s by %s", (version, mode) => {
    const play = async (scenario, path) => scenario(await caller({ ...agent, version, mode }, ...paths[path]), path);

    /** Plays a scenario on each path. The direct result must hold `expected`, so two like failures cannot pass. */
    async function same(scenario, ...expected) {
      const [direct, relayed] = [[await play(scenario, "direct")].flat(), [await play(scenario, "hub")].flat()];
      for (const text of expected) expect(JSON.stringify(direct), "the direct result").toContain(text);
      for (const [turn, result] of direct.entries()) expectSame(relayed[turn], result);
    }

    test("an answer", () => same(({ turn }) => turn('naïve — "quoted"\n日本語 🙂'), "You said ", "日本語 🙂"));

    const throws = ({ turn }) => turn("throw");
    if (agent.throwsAnError && mode === "send")
      test("an exception differs: the hub's error has the same code and words, but no stack", async () => {
        const inShort = async (path) => (await play(throws, path)).error.replace(/ Data: .*/s, "");
        const direct = await inShort("direct");
        expect(direct).toContain("it broke");
        expect(await inShort("hub")).toBe(direct.replace("it broke", "outcome unknown: it broke"));
      });
    // Directly, the SDK 0.3 tells one who polls `working` for ever.
    else if (agent.storesNoFailure && mode === "poll")
      test("an exception differs: the hub gives the failed task that a direct stream gives", async () => {
        const streamed = await throws(await caller({ version, mode: "stream" }, ...paths.direct));
        expect(JSON.stringify(streamed.status)).toContain("it broke");
        expectSame(await play(throws, "hub"), streamed);
      });
    else test("an exception", () => same(throws, agent.failure ?? "it broke"));

    test("a question and its answer", () =>
      same(
        async ({ turn }) => {
          const question = await turn("ask");
          expect(state(question), JSON.stringify(question)).toBe("input-required");
          const parts = agent.answer && { parts: agent.answer(question, "teal") };
          return [question, await turn("teal", { taskId: question.id, contextId: question.contextId, ...parts })];
        },
        "Which colour?",
        "You chose teal",
      ));

    test("two turns in one context, and a third outside it", () => {
      const secret = randomBytes(6).toString("hex");
      return same(async ({ turn }) => {
        const first = await turn(secret);
        return [first, await turn("recall", { contextId: first.contextId }), await turn("recall")];
      }, `Earlier: ${secret}`);
    });

    test("a file", () => {
      const [bytes, name, type] = [randomBytes(3001).toString("base64"), "résumé 1.pdf", "application/pdf"];
      const parts = {
        "1.0": [{ text: "file" }, { raw: bytes, filename: name, mediaType: type }],
        0.3: [
          { kind: "text", text: "file" },
          { kind: "file", file: { bytes, name, mimeType: type } },
        ],
      }[version];
      return same(async ({ turn }) => {
        const result = await turn("file", { parts });
        expect(JSON.stringify(result.artifacts ?? result)).toContain(bytes);
        return result;
      });
    });

    // A blocking send gives no task id to cancel.
    const cancels = ({ cancel }) => cancel("wait");
    if (mode !== "send" && agent.cannotCancel)
      test("a cancel differs: the hub refuses with the standard error, and journals the agent's", async () => {
        expect((await play(cancels, "direct")).error).toContain(agent.cannotCancel);
        expect(await play(cancels, "hub")).toEqual({ error: "Task cannot be canceled" });
        const refused = (await hub.entries()).findLast(({ type }) => type === "task.cancel_refused");
        expect(refused.content.text).toContain(agent.cannotCancel);
      });
    else if (mode !== "send") test("a cancel", () => same(cancels, version === "1.0" ? "CANCELED" : "canceled"));

    if (mode === "poll" && !agent.cannotCancel)
      test("a task outlives a restart of the hub", () =>
        same(({ cancel, get }, path) =>
          cancel("wait", async ({ id }) => {
            if (path === "hub") await hub.restart();
            await sleep(300);
            expect(state(await get(id))).toBe("working");
          }),
        ));

    test.each(["blocking", "streaming"])("an approval further down, below a %s call", (how) => {
      const text = `forward ${how} ${randomUUID()}`;
      const delivered = () => specialist.messages.filter((message) => JSON.stringify(message).includes(text)).length;
      return same(async ({ turn, get }, path) => {
        const result = turn(text);
        if (path === "hub") {
          const approval = await hub.pending(text);
          // An orchestrator that took the wait for an answer would finish meanwhile, which withdraws the approval.
          await sleep(500);
          expect([(await hub.approval(approval.id)).status, delivered()]).toEqual(["pending", 1]);
          expect((await hub.decide(approval.id, "lead")).status).toBe(200);
        }
        // A person is shown `auth-required`, which may end their call, so the result is read afterwards.
        const { id } = await result;
        await expect.poll(async () => state(await get(id))).toBe("completed");
        expect(delivered()).toBe(path === "hub" ? 2 : 1);
        return get(id);
      }, "done");
    });
  });

  if (agent.versions.includes("1.0"))
    test("a blocking send that a stop of the hub cuts off is found after 120 other tasks, and cancelled", async () => {
      const agents = [{ id: "busy", scope: ["notes:*"], url: paths.direct[0], pin: { blocking: true } }];
      const hasty = await testHub({ agents, shutdown: { timeout: "0s" } });
      const user = callerOfHub(hasty, "busy", await hasty.login("user"));
      const saying = (text) => ({ messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] });
      for (let sent = 0; sent < 120; sent++) await user.send(saying("hello"));
      const { id } = (await user.send(saying("wait"), { returnImmediately: true })).result.task;
      await hasty.restart();
      await user.until(id, "working");
      expect((await user.rpc("CancelTask", { id })).result.status.state).toBe("TASK_STATE_CANCELED");
    });
});
