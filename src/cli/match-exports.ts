import type { Fields } from "../authority/audit/check-line.ts";
import { linesOf } from "../authority/audit/lines.ts";
import { isReceiptEntry, matchExports, type Side } from "../authority/audit/match.ts";
import { onNode } from "../authority/audit/on-node.ts";
import { BadRecord, jwsReader, statementReader } from "../authority/audit/statement.ts";
import { verifyExport } from "../authority/audit/verify.ts";
import { UsageError } from "./failure.ts";
import { bytesOf, readJsonFile } from "./input.ts";
import { print, printJson } from "./output.ts";

async function sideOf(file: string, jwksFile: string): Promise<Side> {
  const jwks = readJsonFile(jwksFile);
  const receipts: Fields[] = [];
  async function* noting(): AsyncGenerator<string> {
    for await (const line of linesOf(bytesOf(file))) {
      // The verifier has taken the line by the time that it asks for the next.
      yield line;
      const entry = line.includes('"type":"receipt.') && JSON.parse(line);
      if (entry && isReceiptEntry(entry)) receipts.push({ type: entry.type, data: entry.data });
    }
  }
  const verified = await verifyExport(noting(), statementReader(jwks, onNode), onNode).catch((error) => {
    throw error instanceof BadRecord ? new Error(`${file} does not verify: ${error.message}`) : error;
  });
  return { ...verified, receipts, read: jwsReader(jwks, onNode) };
}

/** `legate audit match`. */
export async function match(
  first: string,
  second: string,
  { jwks, json }: { jwks: string[]; json?: boolean },
): Promise<void> {
  if (jwks.length !== 2) throw new UsageError("--jwks takes two files: the first export's keys, then the second's");
  const [a, b] = [await sideOf(first, jwks[0] as string), await sideOf(second, jwks[1] as string)];
  if (a.issuer === b.issuer) throw new Error(`both exports are of ${a.issuer}; pass one export from each hub`);
  const items = matchExports(a, b);
  const count = (outcome: string): number => items.filter((item) => item.outcome === outcome).length;
  const counts = { matched: count("matched"), open: count("open"), differs: count("differs") };
  if (json) printJson({ ...counts, items });
  else {
    for (const { handoff, outcome, notes } of items)
      if (outcome !== "matched") print(`${handoff} ${outcome}: ${notes.join("; ")}`);
    print(
      `Handoffs between ${a.issuer} and ${b.issuer}: ${counts.matched} matched, ${counts.open} open, ${counts.differs} differ.`,
    );
  }
  if (items.length === 0)
    throw new Error(
      "the two exports have no handoff in common; export the whole journals, or the two rooms of one handoff",
    );
  if (counts.differs > 0)
    throw new Error("the two records differ; take up each handoff that differs with the other hub's operator");
}
