import {
  type AnyMessage,
  type ClientApp,
  type ClientContext,
  type InitializeResponse,
  methods,
  PROTOCOL_VERSION,
  RequestError,
} from "@agentclientprotocol/sdk/unstable";
import { isObject, withPlainNumbers } from "../../../net/json.ts";
import { LegateError } from "../../error.ts";
import { type Message, type ServerCommand, ServerProcess } from "../stdio/process.ts";

/**
 * A first run under `npx` downloads the agent.
 * @limit Coding agents: An agent has {START_MS} to answer `initialize`, and as long for `session/new`. An error shows
 * the last {MAX_TAIL_LENGTH} characters of its standard error.
 */
const START_MS = 60_000;
const MAX_TAIL_LENGTH = 2_000;
/** Past this many unread messages, the agent's output waits in its pipe. */
const MAX_QUEUED = 256;
const AUTH_REQUIRED = -32000;

/** Takes secrets out of what the agent says. */
export interface Mask {
  text(text: string): string;
  json<T>(value: T): T;
  /** How many characters at the end could be the start of a secret. */
  unfinished(text: string): number;
}

/** A tool call is shown to an approver, so its numbers keep their digits. The SDK's schemas need plain ones elsewhere. */
function forSdk(message: Message): AnyMessage {
  const call = message.params?.toolCall ?? message.params?.update;
  return (isObject(call) && "toolCallId" in call ? message : withPlainNumbers(message)) as AnyMessage;
}

/** One process of an Agent Client Protocol agent, and the client's connection to it. */
export class AgentConnection {
  readonly agent: ClientContext;
  readonly #process: ServerProcess;
  readonly #closed: Promise<void>;
  readonly #mask: Mask;
  #tail = "";
  #signIns: string[] = [];

  constructor(command: ServerCommand, client: ClientApp, mask: Mask) {
    this.#mask = mask;
    let incoming: ReadableStreamDefaultController<AnyMessage> | undefined;
    const readable = new ReadableStream<AnyMessage>(
      {
        start(controller) {
          incoming = controller;
        },
        pull: () => this.#process.resume(),
        cancel() {
          incoming = undefined;
        },
      },
      { highWaterMark: MAX_QUEUED },
    );
    const log = (line: string): void => {
      const masked = mask.text(line);
      this.#tail = `${this.#tail}\n${masked}`.slice(-MAX_TAIL_LENGTH);
      command.log(masked);
    };
    // It may be a piece of the answer, so to pass over it could cut the answer without a word.
    const onJunk = (line: string): void =>
      void this.stop(
        `the agent printed something that is not the Agent Client Protocol: ${JSON.stringify(mask.text(line).slice(0, 200))}; ` +
          "check that the command has its option for that protocol, and that it logs to standard error",
      );
    this.#process = new ServerProcess({ ...command, log, onJunk, name: "the agent" }, (message) => {
      if (this.#process.printedJunk) return;
      incoming?.enqueue(forSdk(message));
      if ((incoming?.desiredSize ?? 1) <= 0) this.#process.pause();
    });
    void this.#process.ended.then(() => incoming?.close());
    const writable = new WritableStream<AnyMessage>({ write: (message) => this.#process.write(message as Message) });
    const { agent, closed } = client.connect({ readable, writable });
    [this.agent, this.#closed] = [agent, closed];
  }

  /** Offers neither files nor a terminal. */
  async initialize(): Promise<InitializeResponse> {
    const request = this.agent.request(methods.agent.initialize, {
      protocolVersion: PROTOCOL_VERSION,
      clientCapabilities: { fs: { readTextFile: false, writeTextFile: false }, terminal: false },
      clientInfo: { name: "legate-connect", version: "1" },
    });
    const offer = await this.answer("initialize", request, START_MS);
    if (offer.protocolVersion !== PROTOCOL_VERSION)
      throw await this.fault(
        Number.isInteger(offer.protocolVersion)
          ? `the agent speaks version ${offer.protocolVersion} of the Agent Client Protocol, and the connector speaks version ${PROTOCOL_VERSION}`
          : "the answer to initialize is not the Agent Client Protocol's; the command of an MCP server needs the id of a resource",
      );
    if (Array.isArray(offer.authMethods)) this.#signIns = offer.authMethods.map((method) => method?.name);
    return offer;
  }

  /** Waits for the answer to a request. Without one, it ends the process and throws an error that says why. */
  async answer<T>(method: string, request: Promise<T>, withinMs: number | "unlimited" = START_MS): Promise<T> {
    const late = (): Promise<void> => this.stop(`the agent was silent for ${Number(withinMs) / 1000} s`);
    const timer = withinMs === "unlimited" ? undefined : setTimeout(late, withinMs);
    try {
      const result = await request;
      if (isObject(result)) return result;
      throw RequestError.internalError(undefined, "its result is not an object");
    } catch (error) {
      if (error instanceof RequestError) throw await this.fault(this.#refusal(method, error));
      await this.stop(`the connection failed: ${(error as Error).message}`);
      const cause = await this.#process.ended;
      throw await this.fault(cause.startsWith("cannot start") ? cause : `no answer to ${method}: ${cause}`);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Ends the process first, so that all that it logged has been read. */
  async fault(cause: string): Promise<LegateError> {
    await this.stop(cause);
    const tail = this.#tail && `\nIts standard error ended with:\n${this.#tail.trimStart()}`;
    return new LegateError("unusable_agent", this.#mask.text(cause).slice(0, MAX_TAIL_LENGTH) + tail);
  }

  /** Resolves once the process is gone, and each message that it sent has been handled. */
  async stop(cause: string): Promise<void> {
    await this.#process.stop(cause);
    await this.#closed;
  }

  #refusal(method: string, { code, message, data }: RequestError): string {
    const said = data === undefined || data === null ? message : `${message} ${JSON.stringify(data)}`;
    if (code !== AUTH_REQUIRED) return `the agent failed at ${method}: ${said}`;
    const offered = this.#signIns.length > 0 ? ` (it offers: ${this.#signIns.join(", ")})` : "";
    return `the agent needs authentication${offered}; sign in with its own command where the connector runs, or pass its key with --env. It said: ${said}`;
  }
}
