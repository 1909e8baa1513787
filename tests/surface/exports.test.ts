import { expect, test } from "vitest";
import { describeExports } from "./declarations.ts";

// After a change that is meant: npm test -- tests/surface --update

test("exports.txt lists what each entry point exports, and every type that it leads to", async () => {
  await expect(describeExports()).toMatchFileSnapshot("exports.txt");
});
