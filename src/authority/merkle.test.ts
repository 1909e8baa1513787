import { createHash } from "node:crypto";
import fc from "fast-check";
import { expect, test } from "vitest";
import {
  consistencyRanges,
  Frontier,
  frontierRanges,
  inclusionRanges,
  provesConsistency,
  provesInclusion,
} from "./merkle.ts";
import { leafHash, nodeHash } from "./merkle-sha256.ts";

const sha = (...parts) => createHash("sha256").update(Buffer.concat(parts)).digest();

/** MTH, as RFC 9162 §2.1.1 defines it. */
function mth(inputs) {
  if (inputs.length === 0) return sha();
  if (inputs.length === 1) return sha(Buffer.of(0), Buffer.from(inputs[0]));
  const k = 2 ** Math.floor(Math.log2(inputs.length - 1));
  return sha(Buffer.of(1), mth(inputs.slice(0, k)), mth(inputs.slice(k)));
}

const inputs = Array.from({ length: 70 }, (_, at) => `é ${at}`);
const hashOf = ([start, end]) => mth(inputs.slice(start, end)).toString("base64url");
const headAt = (size) => ({ size, root: hashOf([0, size]) });
const other = leafHash("other");
const spoiled = (proof) => [
  [...proof, other],
  ...proof.flatMap((_, at) => [proof.with(at, other), proof.toSpliced(at, 1)]),
];
const placeAndSize = fc.tuple(fc.nat(), fc.integer({ min: 1, max: 70 })).map(([at, size]) => [at % size, size]);

test("roots match the test vectors of transparency-dev/merkle", () => {
  const leaves = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"];
  const tree = new Frontier(nodeHash);
  const roots = [tree.root];
  for (const leaf of leaves) {
    tree.add(leafHash(Buffer.from(leaf, "hex").toString()));
    roots.push(tree.root);
  }
  expect([0, 1, 3, 5, 7, 8].map((size) => Buffer.from(roots[size], "base64url").toString("hex"))).toEqual([
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
  ]);
});

test("proofs in a tree of seven have the nodes of the RFC's example", () => {
  const names = {
    "0,1": "a",
    "1,2": "b",
    "2,3": "c",
    "3,4": "d",
    "4,5": "e",
    "5,6": "f",
    "0,2": "g",
    "2,4": "h",
    "4,6": "i",
    "6,7": "j",
    "0,4": "k",
    "4,7": "l",
  };
  const named = (ranges) => ranges.map((range) => names[range]).join("");
  expect([0, 3, 4, 6].map((index) => named(inclusionRanges(index, 7)))).toEqual(["bhl", "cgl", "fjk", "ik"]);
  expect([3, 4, 6].map((from) => named(consistencyRanges(from, 7)))).toEqual(["cdgl", "l", "ijk"]);
});

test("a tree resumed at any size reaches the same root", () => {
  fc.assert(
    fc.property(placeAndSize, ([from, size]) => {
      const tree = new Frontier(nodeHash, from, frontierRanges(from).map(hashOf));
      for (const input of inputs.slice(from, size)) tree.add(leafHash(input));
      expect(tree.root).toBe(headAt(size).root);
    }),
  );
});

test("an inclusion proof holds for its own leaf and place only", () => {
  fc.assert(
    fc.property(placeAndSize, ([index, size]) => {
      const [head, leaf, proof] = [headAt(size), leafHash(inputs[index]), inclusionRanges(index, size).map(hashOf)];
      expect(provesInclusion(nodeHash, head, index, leaf, proof)).toBe(true);
      expect(provesInclusion(nodeHash, head, index, other, proof)).toBe(false);
      for (const wrong of [index - 1, index + 1, index + 0.5, size])
        expect(provesInclusion(nodeHash, head, wrong, leaf, proof)).toBe(false);
      for (const wrong of spoiled(proof)) expect(provesInclusion(nodeHash, head, index, leaf, wrong)).toBe(false);
    }),
  );
});

test("a consistency proof holds between its own two heads only", () => {
  fc.assert(
    fc.property(placeAndSize, ([before, size]) => {
      const [older, newer] = [headAt(before + 1), headAt(size)];
      const proof = consistencyRanges(older.size, size).map(hashOf);
      expect(provesConsistency(nodeHash, older, newer, proof)).toBe(true);
      expect(provesConsistency(nodeHash, { ...older, root: other }, newer, proof)).toBe(false);
      expect(provesConsistency(nodeHash, older, { ...newer, root: other }, proof)).toBe(false);
      expect(provesConsistency(nodeHash, newer, older, proof)).toBe(older.size === size);
      for (const wrong of spoiled(proof)) expect(provesConsistency(nodeHash, older, newer, wrong)).toBe(false);
    }),
  );
});

test("every tree extends the empty one, and sizes may pass 2^32", () => {
  expect(provesConsistency(nodeHash, headAt(0), headAt(5), [])).toBe(true);
  expect(provesConsistency(nodeHash, { size: 0, root: other }, headAt(5), [])).toBe(false);
  expect(inclusionRanges(2 ** 40, 2 ** 40 + 1)).toEqual([[0, 2 ** 40]]);
});
