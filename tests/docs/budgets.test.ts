import { expect, test } from "vitest";
import { readerIn } from "../../scripts/docs/follow.js";
import { closeAfter } from "../support/closing.ts";
import { tempFolder } from "../support/databases.ts";
import { freePorts } from "./pages.ts";

// The page has a hub of its own.

const reader = closeAfter(readerIn(tempFolder(), await freePorts()));

test("docs/how-to/budgets.md", { timeout: 240_000 }, async () => {
  expect(await reader.follow("docs/how-to/budgets.md")).toBeGreaterThan(0);
});
