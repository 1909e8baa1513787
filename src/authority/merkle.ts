/**
 * The Merkle tree of RFC 9162 §2.1. This file imports nothing, so that a browser can check a proof too.
 * Sizes may pass 2^32, where JavaScript's bit operators stop working, so it divides instead.
 */

/** 32 bytes in base64url. */
export type Hash = string;

/** SHA-256(0x01 || left || right) */
export type NodeHash = (left: Hash, right: Hash) => Hash;

/** What is hashed for a leaf. The first byte keeps it from passing as a node. */
export const leafInput = (text: string): string => `\0${text}`;

export interface TreeHead {
  size: number;
  root: Hash;
}

/** The leaves from `start` up to, but without, `end`. */
export type Range = [start: number, end: number];

export const HASH_LENGTH = 43;
export const EMPTY_ROOT: Hash = "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU";

/** The last character has two spare bits. They must be zero, so that a hash has one spelling. */
export function isHash(value: unknown): value is Hash {
  return typeof value === "string" && /^[\w-]{42}[AEIMQUYcgkosw048]$/.test(value);
}

/** The largest power of two below `count`: how many leaves the left branch has. */
export function splitOf(count: number): number {
  let left = 1;
  while (left * 2 < count) left *= 2;
  return left;
}

/** The subtrees whose hashes prove a leaf's inclusion, the nearest first (§2.1.3.1). */
export function inclusionRanges(index: number, size: number): Range[] {
  const ranges: Range[] = [];
  for (let [start, end] = [0, size]; end - start > 1; ) {
    const middle = start + splitOf(end - start);
    ranges.unshift(index < middle ? [middle, end] : [start, middle]);
    if (index < middle) end = middle;
    else start = middle;
  }
  return ranges;
}

/** The subtrees whose hashes prove that the tree of size `to` extends that of size `from` (§2.1.4.1). */
export function consistencyRanges(from: number, to: number): Range[] {
  if (from === 0) return [];
  const ranges: Range[] = [];
  let [start, end] = [0, to];
  while (end > from) {
    const middle = start + splitOf(end - start);
    ranges.unshift(from <= middle ? [middle, end] : [start, middle]);
    if (from <= middle) end = middle;
    else start = middle;
  }
  return start === 0 ? ranges : [[start, end], ...ranges];
}

const isCount = (value: number): boolean => Number.isSafeInteger(value) && value >= 0;

function fits(proof: unknown, ranges: Range[]): proof is Hash[] {
  return Array.isArray(proof) && proof.length === ranges.length && proof.every(isHash);
}

export function provesInclusion(node: NodeHash, head: TreeHead, index: number, leaf: Hash, proof: unknown): boolean {
  if (!isCount(index) || !isCount(head.size) || index >= head.size) return false;
  const ranges = inclusionRanges(index, head.size);
  if (!fits(proof, ranges)) return false;
  const climb = (hash: Hash, sibling: Hash, at: number): Hash =>
    (ranges[at] as Range)[0] > index ? node(hash, sibling) : node(sibling, hash);
  return proof.reduce(climb, leaf) === head.root;
}

export function provesConsistency(node: NodeHash, older: TreeHead, newer: TreeHead, proof: unknown): boolean {
  if (!isCount(older.size) || !isCount(newer.size) || older.size > newer.size) return false;
  const ranges = consistencyRanges(older.size, newer.size);
  if (!fits(proof, ranges)) return false;
  if (older.size === 0) return older.root === EMPTY_ROOT && (newer.size > 0 || newer.root === EMPTY_ROOT);
  let [before, after] = [older.root, older.root];
  for (const [at, [, end]] of ranges.entries()) {
    const hash = proof[at] as Hash;
    if (end === older.size) [before, after] = [hash, hash];
    else if (end > older.size) after = node(after, hash);
    else [before, after] = [node(hash, before), node(hash, after)];
  }
  return before === older.root && after === newer.root;
}

/** The perfect subtrees that make up a tree, the largest first. */
export function frontierRanges(size: number): Range[] {
  const ranges: Range[] = [];
  for (let start = 0; start < size; ) {
    const end = start + splitOf(size - start + 1);
    ranges.push([start, end]);
    start = end;
  }
  return ranges;
}

/** A growing tree, of which only the right edge is kept. */
export class Frontier {
  size: number;
  readonly #node: NodeHash;
  readonly #peaks: Hash[];

  /** `peaks` are the hashes of `frontierRanges(size)`. */
  constructor(node: NodeHash, size = 0, peaks: Hash[] = []) {
    this.size = size;
    this.#node = node;
    this.#peaks = peaks;
  }

  /** `completed` is told, once `size` counts the leaf, of it and of each perfect subtree that it ends. */
  add(leaf: Hash, completed?: (height: number, hash: Hash) => void): void {
    this.size++;
    let hash = leaf;
    completed?.(0, hash);
    for (let [count, height] = [this.size, 1]; count % 2 === 0; count /= 2, height++) {
      hash = this.#node(this.#peaks.pop() as Hash, hash);
      completed?.(height, hash);
    }
    this.#peaks.push(hash);
  }

  get root(): Hash {
    return this.size === 0 ? EMPTY_ROOT : this.#peaks.reduceRight((right, left) => this.#node(left, right));
  }
}
