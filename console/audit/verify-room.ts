import { linesOf } from "../../src/authority/audit/lines.ts";
import { BadRecord, statementReader } from "../../src/authority/audit/statement.ts";
import { type Verified, verifyExport } from "../../src/authority/audit/verify.ts";
import { send } from "../api/client.ts";
import { type Proven, provenIn } from "./compare.ts";
import { inBrowser } from "./in-browser.ts";

/** The page's policy allows no worker, so verifying gives way to the page after this long. */
const SLICE_MS = 12;

/** `proven` has each entry of the export, by its id. */
export type Verdict = { verified: Verified; proven: Map<number, Proven> } | { fault: string; line?: string };

interface Asked {
  room: string;
  exportUrl: string;
  keysUrl: string;
  signal: AbortSignal;
  progress(entries: number): void;
}

/** Not a timer, which a browser slows down in a tab that is not shown. */
const nextTurn = (): Promise<unknown> =>
  new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });

async function* chunksOf({ body }: Response): AsyncGenerator<Uint8Array> {
  const reader = (body as ReadableStream<Uint8Array>).getReader();
  const read = () =>
    reader.read().catch(() => {
      throw new Error("the export broke off before its end");
    });
  try {
    for (let chunk = await read(); !chunk.done; chunk = await read()) yield chunk.value;
  } finally {
    // The hub allows each caller few exports at once. It fails only if the stream already has.
    reader.cancel().catch(() => {});
  }
}

/** A bad record is a verdict. Whatever keeps it from being checked is thrown. */
export async function verifyRoom({ room, exportUrl, keysUrl, signal, progress }: Asked): Promise<Verdict> {
  const get = (url: string): Promise<Response> => send(new Request(url, { signal, cache: "no-store" }));
  const read = statementReader(await (await get(keysUrl)).json(), inBrowser);
  /** The line that the verifier has been given, and has not passed. */
  let line: string | undefined;
  const proven = new Map<number, Proven>();

  async function* paced(): AsyncGenerator<string> {
    let [count, since] = [0, performance.now()];
    for await (line of linesOf(chunksOf(await get(exportUrl)))) {
      yield line;
      const entry = provenIn(line, inBrowser.digest);
      if (entry) proven.set(entry.id, entry);
      line = undefined;
      if (performance.now() - since > SLICE_MS) {
        progress(count);
        await nextTurn();
        signal.throwIfAborted();
        since = performance.now();
      }
      count++;
    }
  }

  try {
    const verified = await verifyExport(paced(), read, inBrowser);
    return verified.room === room
      ? { verified, proven }
      : { fault: "line 1: the export is sound, but it is not of this room" };
  } catch (error) {
    if (error instanceof BadRecord) return { fault: error.message, line };
    throw error;
  }
}
