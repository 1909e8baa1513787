import { onNode } from "../../src/authority/audit/on-node.ts";
import { statementReader } from "../../src/authority/audit/statement.ts";
import { verifyExport } from "../../src/authority/audit/verify.ts";
import { Frontier } from "../../src/authority/merkle.ts";
import type { History } from "../history.ts";
import type { Journal } from "./journal.ts";

async function* each(lines: string[]): AsyncGenerator<string> {
  yield* lines;
}

/** The log verifies, as `legate audit verify` has it, and extends every checkpoint that was taken during the run. */
export async function faultsOfLog({ journal: lines, jwks, checkpoints }: History, journal: Journal): Promise<string[]> {
  try {
    const read = statementReader(jwks, onNode);
    const heads = await Promise.all(checkpoints.map((jws) => read("checkpoint", jws)));
    const last = heads.at(-1);
    await verifyExport(each(lines), read, onNode, last && { checkpoint: last });
    // The verifier takes one checkpoint a pass. It has vouched for the leaves, so one more pass serves for the others.
    const tree = new Frontier(onNode.nodeHash);
    const faults: string[] = [];
    for (const { size, root } of heads.toSorted((a, b) => a.size - b.size)) {
      for (const { hash } of journal.entries.slice(tree.size, size)) tree.add(hash);
      if (tree.size !== size || tree.root !== root) faults.push(`the log forks from the checkpoint of ${size} entries`);
    }
    return faults;
  } catch (error) {
    return [`the log does not verify: ${(error as Error).message}`];
  }
}
