import type { Client } from "@modelcontextprotocol/client";
import { RULE_KEY } from "../../a2a/extension.ts";
import { LegateError, withShortfall } from "../error.ts";

/** A task's connection to one MCP server, through the official client. */

export interface Tool {
  name: string;
  description?: string;
  /** A JSON Schema. */
  inputSchema: Record<string, unknown>;
}

export interface ToolResult {
  content: { type: string; text?: string; [member: string]: unknown }[];
  structuredContent?: unknown;
  /** The tool ran, and failed. */
  isError?: boolean;
}

export interface ToolOptions {
  /** Aborting cancels the call. */
  signal?: AbortSignal;
  onProgress?(progress: { progress: number; total?: number; message?: string }): void;
}

/** The longest timer. A call lasts until its task ends or the hub gives up on it, and not just the client's minute. */
const timeout = 2 ** 31 - 1;

export class ToolClient {
  readonly #id: string;
  readonly #fetch: (url: string | URL, init?: RequestInit) => Promise<Response>;
  readonly #taskSignal: AbortSignal;
  #client: Promise<Client> | undefined;

  constructor(id: string, fetch: (url: string | URL, init?: RequestInit) => Promise<Response>, signal: AbortSignal) {
    this.#id = id;
    this.#fetch = fetch;
    this.#taskSignal = signal;
    signal.addEventListener("abort", () => this.#client?.then((client) => client.close()).catch(() => {}));
  }

  list(url: string): Promise<Tool[]> {
    const signal = this.#taskSignal;
    return this.#use(url, signal, async (client) => (await client.listTools(undefined, { signal, timeout })).tools);
  }

  /** With `proxied`, a refusal of the hub's is thrown. */
  async call(
    { url, proxied }: { url: string; proxied: boolean },
    params: { name: string; arguments: Record<string, unknown> },
    { signal, onProgress: onprogress }: ToolOptions & { signal: AbortSignal },
  ): Promise<ToolResult> {
    const result = await this.#use(url, signal, (client) => client.callTool(params, { signal, onprogress, timeout }));
    if (!proxied || result._meta?.[RULE_KEY] === undefined) return result;
    const { rule, detail, retryAfter, ...members } = JSON.parse((result.content[0] as { text: string }).text);
    throw Object.assign(withShortfall(new LegateError(rule, detail), members), { retryAfter });
  }

  async #use<T>(url: string, signal: AbortSignal, request: (client: Client) => Promise<T>): Promise<T> {
    try {
      signal.throwIfAborted();
      this.#client ??= this.#connect(url).catch((error: unknown) => {
        this.#client = undefined;
        throw error;
      });
      return await request(await this.#client);
    } catch (error) {
      signal.throwIfAborted();
      const { message, cause, data } = error as Error & { data?: { cause?: unknown } };
      throw (
        [error, cause, data?.cause].find((one) => one instanceof LegateError) ??
        new LegateError("resource_failed", `${this.#id} failed: ${message}`)
      );
    }
  }

  async #connect(url: string): Promise<Client> {
    // Most agents call no tool, so the first that does loads the client.
    const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
    const client = new Client({ name: "legate", version: "1" }, { versionNegotiation: { mode: "auto" } });
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { fetch: this.#fetch }));
    return client;
  }
}
