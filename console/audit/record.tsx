import { type ReactNode, useMemo } from "react";
import type { Entry } from "../api/client.ts";
import { queries, useList } from "../api/queries.ts";
import { compare, type Proof } from "./compare.ts";
import { Entries, readEntries } from "./entries.tsx";
import { exportUrl } from "./exports.tsx";
import { FilterForm, type Filters } from "./filters.tsx";
import { useLongRead } from "./long-read.ts";
import { type Checked, KEYS_URL, Proofs } from "./proofs.tsx";

const ENTRIES = ["audit", "entries"];

async function check(room: string, rows: Entry[], signal: AbortSignal, progress: (count: number) => void) {
  const [{ verifyRoom }, { inBrowser }] = await Promise.all([import("./verify-room.ts"), import("./in-browser.ts")]);
  const verdict = await verifyRoom({ room, exportUrl: exportUrl(room), keysUrl: KEYS_URL, signal, progress });
  if (!("verified" in verdict)) return verdict;
  // Only a table that was read after the export can be said to lack an entry of it.
  await queries.cancelQueries({ queryKey: ENTRIES });
  queries.removeQueries({ queryKey: ENTRIES, type: "inactive" });
  await queries.refetchQueries({ queryKey: ENTRIES }, { throwOnError: true });
  const { verified, proven } = verdict;
  const earlier = new Map(rows.map((row) => [row.id, row]));
  const proof: Proof = { proven, size: verified.size, earlier, digest: inBrowser.digest };
  return { verified, proof } satisfies Checked;
}

/** The entries that the filters choose and, for one room, the verdict on exactly those rows. */
export function Record({ filters, anyRoom }: { filters: Filters; anyRoom: boolean }): ReactNode {
  const entries = useList([...ENTRIES, filters], (cursor) => readEntries(filters, 100, cursor));
  const { data: rows, hasNextPage, isPlaceholderData, isError } = entries;
  const verifying = useLongRead((signal, progress) => check(filters.room as string, rows ?? [], signal, progress));
  const proof = verifying.data && "proof" in verifying.data ? verifying.data.proof : undefined;
  const comparison = useMemo(
    () => (proof && rows && !isPlaceholderData && !isError ? compare(rows, hasNextPage, filters, proof) : undefined),
    [proof, rows, isPlaceholderData, isError, hasNextPage, filters],
  );
  return (
    <>
      {filters.room && <Proofs room={filters.room} verifying={verifying} rows={rows ?? []} comparison={comparison} />}
      <FilterForm anyRoom={anyRoom} />
      <Entries entries={entries} marks={comparison?.marks} />
    </>
  );
}
