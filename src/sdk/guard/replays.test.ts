import { expect, test } from "vitest";
import { PROOF_MEMORY_MS } from "../../authority/dpop.ts";
import { Replays } from "./replays.ts";

test("refuses rather than forgets, and one owner cannot take all the room", () => {
  const replays = new Replays({ all: 3, each: 2 });
  const spend = (owner: string, jti: string, now = 0) => replays.spend(owner, { jkt: owner, jti, nonce: "" }, now);
  expect(["1", "2", "3", "1"].map((jti) => spend("a", jti))).toEqual(["first", "first", "full", "replayed"]);
  expect(["1", "2"].map((jti) => spend("b", jti))).toEqual(["first", "full"]);
  expect(spend("a", "1", PROOF_MEMORY_MS - 1_000)).toBe("replayed");
  expect(["3", "4", "5"].map((jti) => spend("a", jti, PROOF_MEMORY_MS))).toEqual(["first", "first", "full"]);
});
