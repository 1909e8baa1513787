import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { agent, methods, ndJsonStream, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";

/**
 * A coding agent for the team's tests. The file that SCRIPTS names has a shell script for each request's first word
 * and role. The script reads the prompt, and what it prints is the answer.
 */

const USUAL = { architect: "echo 1. Do it.; echo 2. Stop.", reviewer: "echo VERDICT: APPROVE" };
let cwd;

agent({ name: "shell" })
  .onRequest(methods.agent.initialize, () => ({ protocolVersion: PROTOCOL_VERSION }))
  .onRequest(methods.agent.session.new, ({ params }) => {
    cwd = params.cwd;
    return { sessionId: "one" };
  })
  .onRequest(methods.agent.session.prompt, async ({ params: { sessionId, prompt }, client }) => {
    const input = prompt.map(({ text }) => text).join("");
    const [, role, name] = /^You are the (\w+).*?## Request\n(\w+)/s.exec(input);
    const script = { ...USUAL, ...JSON.parse(readFileSync(process.env.SCRIPTS, "utf8"))[name] }[role];
    const text = execFileSync(
      "/bin/sh",
      ["-ec", 'cat > "$0"; exec < "$0"; rm "$0"; eval "$1"', `${process.env.SCRIPTS}.${process.pid}`, script],
      { cwd, input, encoding: "utf8" },
    );
    const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text } };
    await client.notify(methods.client.session.update, { sessionId, update });
    return { stopReason: "end_turn" };
  })
  .connect(ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
