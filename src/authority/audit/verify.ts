import { Frontier, type Hash, provesConsistency, provesInclusion, type TreeHead } from "../merkle.ts";
import { checkEntry, type Fields, parseLine, requireSpelling } from "./check-line.ts";
import { ERASURE, FORMAT, MARK_EVERY } from "./format.ts";
import type { Primitives } from "./primitives.ts";
import { BadRecord, type Signed, type Statement, type StatementReader } from "./statement.ts";

/** A checkpoint from earlier. A room's export needs a consistency proof between that and its own. */
export interface Kept {
  checkpoint: TreeHead;
  proof?: unknown;
  /** The sizes that the proof says that it lies between. A proof for others is a slip, and no sign of a fork. */
  from?: unknown;
  to?: unknown;
}

export interface Verified extends TreeHead {
  issuer: string;
  /** The key that signed its checkpoint. */
  keyId: string;
  exportedAt: string;
  room: string | null;
  since: number;
  entries: number;
  erased: number;
}

const forked = ({ size }: TreeHead): BadRecord =>
  new BadRecord(`the history forks from the kept checkpoint, at or before entry ${size}`);

/** One pass over the lines after an export's first. */
class ExportVerifier {
  readonly #primitives: Primitives;
  readonly #head: Signed;
  readonly #room: string | null;
  readonly #kept: TreeHead | undefined;
  readonly #tree: Frontier;
  /** Entries without their content, and the erasure that each names, until that has been read. */
  readonly #unexplained = new Map<number, number>();
  #last = 0;
  #marked = 0;
  #entries = 0;
  #erased = 0;
  #forks = false;

  constructor(primitives: Primitives, head: Signed, room: string | null, kept: Kept | undefined) {
    this.#primitives = primitives;
    this.#tree = new Frontier(primitives.nodeHash);
    this.#head = head;
    this.#room = room;
    this.#kept = kept?.checkpoint;
    if (!kept) return;
    const { checkpoint, proof, from = checkpoint.size, to = head.size } = kept;
    if (checkpoint.size > head.size)
      throw new BadRecord(`the export ends at entry ${head.size}, but the kept checkpoint covers ${checkpoint.size}`);
    if (room === null) return;
    const isMissing = proof === undefined && checkpoint.size > 0 && checkpoint.size < head.size;
    if (isMissing || from !== checkpoint.size || to !== head.size)
      throw new BadRecord(
        `a room's export needs a consistency proof; have \`legate audit proof --from ${checkpoint.size} --to ${head.size}\` run at the hub, and pass its output as --proof`,
      );
    if (!provesConsistency(primitives.nodeHash, checkpoint, head, proof ?? [])) throw forked(checkpoint);
  }

  get wantsMark(): boolean {
    return this.#tree.size === this.#marked + MARK_EVERY;
  }

  entry(line: string, fields: Fields): void {
    const id = fields.id as number;
    if (!Number.isSafeInteger(id)) throw new BadRecord(`it is not an entry; entry ${this.#last + 1} may be damaged`);
    if (id <= this.#last) throw new BadRecord(`entry ${id} is repeated or out of order, after entry ${this.#last}`);
    if (this.#room === null && id !== this.#last + 1)
      throw new BadRecord(`entry ${this.#last + 1} is missing or out of order: entry ${id} is in its place`);
    if (id > this.#head.size) throw new BadRecord(`entry ${id} is beyond the ${this.#head.size} that are signed`);
    checkEntry(this.#primitives, line, fields, this.#room !== null);
    if (this.#room === null) {
      this.#tree.add(fields.hash as Hash);
      if (id === this.#kept?.size) this.#forks = this.#tree.root !== this.#kept.root;
    } else if (fields.room !== this.#room) throw new BadRecord(`entry ${id} is of another room`);
    else if (!provesInclusion(this.#primitives.nodeHash, this.#head, id - 1, fields.hash as Hash, fields.proof))
      throw new BadRecord(`entry ${id} or its proof was changed: it is not in the signed tree`);
    this.#noteErasures(id, fields);
    this.#last = id;
    this.#entries++;
  }

  #noteErasures(id: number, { erasedBy, type, source, data }: Fields): void {
    if (erasedBy !== null) {
      this.#unexplained.set(id, erasedBy as number);
      this.#erased++;
    }
    const listed = type === ERASURE && source === "hub" && (data as Fields | null)?.entries;
    if (!Array.isArray(listed)) return;
    for (const erased of listed) if (this.#unexplained.get(erased) === id) this.#unexplained.delete(erased);
  }

  mark({ size, root }: TreeHead): void {
    if (size !== this.#tree.size || root !== this.#tree.root)
      throw new BadRecord(
        `an entry from ${this.#marked + 1} to ${this.#tree.size} was changed: they do not give the signed root`,
      );
    this.#marked = size;
  }

  end(end: Statement): Verified {
    const { size, root } = this.#head;
    if (end.size !== size || end.root !== root || end.room !== this.#room)
      throw new BadRecord("the first line and the end are of different exports");
    if (this.#room === null) {
      if (this.#last < size) throw new BadRecord(`entries ${this.#last + 1} to ${size} were cut off`);
      this.mark(this.#head);
    }
    if (end.missing !== undefined)
      throw new BadRecord(
        `entry ${end.missing} of this room is missing: it was deleted or moved in the hub's database`,
      );
    if (end.damaged !== undefined)
      throw new BadRecord(
        `entry ${end.damaged} is missing or was changed in the hub's database, and may be this room's`,
      );
    if (end.entries !== this.#entries)
      throw new BadRecord(`the export has ${this.#entries} entries, but the hub signed for ${end.entries}`);
    const [unexplained] = this.#unexplained.keys();
    if (unexplained !== undefined)
      throw new BadRecord(`the content of entry ${unexplained} was removed, and no erasure is on record`);
    // Told last, since only an export that is sound in itself shows that the hub signed two histories.
    if (this.#forks) throw forked(this.#kept as TreeHead);
    const counts = { since: end.since ?? 0, entries: this.#entries, erased: this.#erased };
    const exportedAt = new Date(end.iat * 1000).toISOString();
    return { issuer: end.iss, keyId: this.#head.kid, exportedAt, size, root, room: this.#room, ...counts };
  }

  cutShort(): BadRecord {
    return new BadRecord(`the export is cut off after entry ${this.#last}: its signed end is missing`);
  }
}

async function begin(
  line: string,
  read: StatementReader,
  primitives: Primitives,
  kept: Kept | undefined,
): Promise<ExportVerifier> {
  const { format, room, checkpoint } = parseLine(line);
  if (format !== FORMAT || (room !== null && typeof room !== "string"))
    throw new BadRecord(`it is not the start of an export in the format ${FORMAT}`);
  requireSpelling(line, JSON.stringify({ format, room, checkpoint }));
  return new ExportVerifier(primitives, await read("checkpoint", checkpoint), room, kept);
}

/**
 * Checks an export, holding one line at a time.
 * @throws BadRecord at the first fault.
 */
export async function verifyExport(
  lines: AsyncIterable<string>,
  read: StatementReader,
  primitives: Primitives,
  kept?: Kept,
): Promise<Verified> {
  let verifier: ExportVerifier | undefined;
  let verified: Verified | undefined;
  let number = 0;
  for await (const line of lines) {
    number++;
    try {
      if (verified) {
        if (line !== "") throw new BadRecord("it follows the export's signed end");
      } else if (verifier) {
        const fields = parseLine(line);
        const kind = verifier.wantsMark ? "mark" : "end" in fields && !("id" in fields) && "end";
        if (!kind) verifier.entry(line, fields);
        else {
          const statement = await read(kind, fields[kind]);
          requireSpelling(line, JSON.stringify({ [kind]: fields[kind] }));
          if (kind === "mark") verifier.mark(statement);
          else verified = verifier.end(statement);
        }
      } else verifier = await begin(line, read, primitives, kept);
    } catch (error) {
      throw new BadRecord(`line ${number}: ${(error as Error).message}`);
    }
  }
  if (verified) return verified;
  throw verifier?.cutShort() ?? new BadRecord("the file is empty");
}
