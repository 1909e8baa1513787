export class TooLarge extends Error {
  override name = "TooLarge";

  constructor(maxBytes: number) {
    super(`the body is larger than ${maxBytes} bytes`);
  }
}

/** @limit Gateway: A request or an answer of more than {LARGE_BODY} counts towards `limits.bytesInFlight`. */
export const LARGE_BODY = 64 * 1024;

/** A body that is made as it is written. It can be read more than once. */
export interface StreamedBody extends AsyncIterable<Buffer> {
  bytes: number;
}

/** Gives the body that a JSON text stands for, if that is more than the text. */
export type Expand = (json: string) => StreamedBody | undefined;

/** Ends a placeholder for base64 that `Expand` is to encode once more. */
export const ENCODE_AGAIN = " again";

/** The base64 of a text in base64, or of what a placeholder stands for. Only a placeholder has a space. */
export const encodedAgain = (base64: string): string =>
  base64.includes(" ") ? base64 + ENCODE_AGAIN : Buffer.from(base64, "latin1").toString("base64");

/** A large body on its way in or out, for whoever watches its pace. */
export interface Transfer {
  /** So far. */
  bytes: number;
  /** The whole size of one whose progress cannot be seen. */
  opaqueBytes?: number;
  /** No more of it will pass. */
  isOver: boolean;
  refuse(reason: Error): void;
}

/** Told once that a body has turned out large. No more of it is read until this resolves. */
type OnLarge<Given extends unknown[] = []> = (...given: Given) => Promise<void> | undefined;

export const joined = (chunks: Buffer[]): Buffer =>
  chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks);

/** Reads chunks to their end. As soon as they pass `maxBytes`, it closes their source and throws `TooLarge`. */
export async function readChunks(
  source: AsyncIterable<Uint8Array>,
  maxBytes: number,
  onLarge?: OnLarge,
): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of source) {
    size += chunk.length;
    if (size > maxBytes) throw new TooLarge(maxBytes);
    if (size > LARGE_BODY && size - chunk.length <= LARGE_BODY) await onLarge?.();
    chunks.push(chunk);
  }
  return chunks.length === 1 && Buffer.isBuffer(chunks[0]) ? chunks[0] : Buffer.concat(chunks);
}

/** Reads a body, refusing it as soon as it passes `maxBytes`. Its connection stays open for the refusal. */
export function readBody(
  body: NodeJS.ReadableStream,
  maxBytes: number,
  onLarge?: OnLarge<[Transfer]>,
): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    const upload: Transfer = { bytes: 0, isOver: false, refuse };
    function refuse(reason: Error): void {
      upload.isOver = true;
      body.pause();
      reject(reason);
    }
    function onData(chunk: Buffer): void {
      upload.bytes += chunk.length;
      const size = upload.bytes;
      if (size > maxBytes) return void refuse(new TooLarge(maxBytes));
      chunks.push(chunk);
      const admitted = size > LARGE_BODY && size - chunk.length <= LARGE_BODY && onLarge?.(upload);
      if (!admitted) return;
      body.pause();
      admitted.then(() => body.resume(), reject);
    }
    const onClose = (): void => refuse(new Error("the connection closed in the middle of a body"));
    function onEnd(): void {
      // A request that opens a stream lives on, and would keep its body through these.
      body.off("data", onData).off("end", onEnd).off("error", reject).off("close", onClose);
      upload.isOver = true;
      resolve(joined(chunks.splice(0)));
    }
    body.on("data", onData).on("end", onEnd).on("error", reject).on("close", onClose);
  });
}
