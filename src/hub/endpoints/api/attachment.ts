import { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { LARGE_BODY, type Transfer } from "../../../net/body.ts";

/** @limit Rooms and the journal: A download keeps the last {MAX_NAME_LENGTH} characters of its file name. */
const MAX_NAME_LENGTH = 120;

/** RFC 6266 §4.3: no folder, nothing hidden or unprintable, and no mark that turns the extension round. */
function safeName(name: string): string {
  const kept = [...name.slice(-2 * MAX_NAME_LENGTH)].slice(-MAX_NAME_LENGTH).join("");
  const last = kept.split(/[/\\]/).at(-1) as string;
  return last.replace(/[\p{C}\p{Zl}\p{Zp}<>:"|?*%]/gu, "_").replace(/^[\s.~-]+|[\s.]+$/g, "") || "artifact";
}

/** The `Content-Disposition` for a name that anyone may have chosen. `extension` is for a name that has none. */
export function dispositionOf(name: string, extension: string): string {
  const safe = safeName(name);
  const whole = /\.\w+$/.test(safe) ? safe : safe + extension;
  // RFC 8187 §3.2.1 allows fewer characters than encodeURIComponent leaves.
  const encoded = encodeURIComponent(whole).replace(/['()]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
  return `attachment; filename="${whole.replace(/[^\w .()+-]/gu, "_")}"; filename*=UTF-8''${encoded}`;
}

export interface Attachment {
  name: string;
  extension: string;
  bytes: Buffer;
}

function* counted(bytes: Buffer, transfer: Transfer): Generator<Buffer> {
  for (; transfer.bytes < bytes.length; transfer.bytes += LARGE_BODY)
    yield bytes.subarray(transfer.bytes, transfer.bytes + LARGE_BODY);
}

/** Whatever type its author claims for it, a browser is to save it and never to show it. `transfer` is told how far it has gone. */
export function sendAttachment(
  reply: FastifyReply,
  { name, extension, bytes }: Attachment,
  transfer?: Transfer,
): FastifyReply {
  return reply
    .type("application/octet-stream")
    .header("content-disposition", dispositionOf(name, extension))
    .header("content-length", bytes.length)
    .send(transfer ? Readable.from(counted(bytes, transfer), { objectMode: false }) : bytes);
}
