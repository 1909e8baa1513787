import { client } from "@agentclientprotocol/sdk/unstable";
import { whenAborted } from "../../../net/abort.ts";
import type { TaskContext } from "../../agent/context.ts";
import { defineAgent } from "../../agent/index.ts";
import type { Credentials } from "../../credentials.ts";
import { LegateError } from "../../error.ts";
import { HubLink } from "../../hub-link.ts";
import type { ConnectorEvent } from "../index.ts";
import { AgentConnection, type Mask } from "./connection.ts";
import { folderOf } from "./folder.ts";
import { Session, type SessionOptions, SKILL } from "./session.ts";
import { toolsOf } from "./tools.ts";

export interface AcpOptions extends Pick<SessionOptions, "command" | "approvers"> {
  credentials: Credentials;
  maxProcesses: number;
  /** Masks the secrets in the agent's environment, and these. */
  maskWith(secrets: string[]): Mask;
  replica: string;
  signal: AbortSignal;
  report(event: ConnectorEvent): void;
}

/** Tries the command, so that one that is no such agent is reported before any task comes. */
async function probe({ command, maskWith, signal }: AcpOptions): Promise<void> {
  // The error has the end of its log.
  const connection = new AgentConnection({ ...command, log() {} }, client(), maskWith([]));
  const forget = whenAborted(signal, () => void connection.stop("the connector was stopped"));
  try {
    await connection.initialize();
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    forget();
    await connection.stop("it has answered");
  }
}

/**
 * Serves an Agent Client Protocol agent as an A2A agent until `signal` aborts, and then waits for its processes to end.
 * @throws LegateError if the command is no such agent, or for a refusal that trying again cannot lift.
 */
export async function serveAcpAgent(options: AcpOptions): Promise<void> {
  const { credentials, command, approvers, maxProcesses, maskWith, replica, signal } = options;
  await probe(options);
  if (signal.aborted) return;
  const link = new HubLink(credentials);
  const running = new Set<Promise<void>>();

  async function work(task: TaskContext): Promise<void> {
    const folder = await folderOf(command.cwd, task.message.parts);
    if ("refused" in folder) return task.reject(folder.refused);
    const { cwd, parts } = folder;
    const tools = await toolsOf(link, task);
    task.signal.throwIfAborted();
    await new Session(task, {
      command: { ...command, cwd },
      parts,
      approvers,
      tools,
      mask: maskWith([tools.token]),
    }).run();
  }

  async function run(_: unknown, task: TaskContext): Promise<void> {
    if (running.size >= maxProcesses)
      task.reject(`all ${maxProcesses} processes of the agent are in use; try later, or raise --max-processes`);
    const session = work(task).finally(() => running.delete(session));
    running.add(session);
    await session;
  }

  const description = "Works on the request in its own folder, as a coding agent";
  const agent = defineAgent({
    name: link.id,
    description,
    // A part that the agent cannot take is refused by its name.
    inputModes: ["text/plain", "application/json", "*/*"],
    outputModes: ["text/plain"],
    skills: { [SKILL]: { description, scope: () => [], run } },
  });
  let end: (failure?: LegateError) => void = () => {};
  const ended = new Promise<LegateError | undefined>((resolve) => {
    end = resolve;
  });
  whenAborted(signal, end);
  const report = (event: ConnectorEvent): void =>
    "final" in event ? end(new LegateError("replaced", event.cause)) : options.report(event);
  const listening = await agent.listen({ ...credentials, connect: { replica, report } });
  const failure = await ended;
  await listening.close();
  await Promise.allSettled(running);
  if (failure) throw failure;
}
