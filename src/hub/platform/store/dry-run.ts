import type { Work } from "./batch.ts";
import type { Batches } from "./batches.ts";

/** Runs a change as a real write does, and then takes it back: nothing of it is stored, announced, counted or logged. */
export async function dryRun<T>(store: Pick<Batches, "write">, work: Work<T>): Promise<T> {
  const takeBack = new Error("a dry run is over");
  let result: T | undefined;
  await store
    .write(async (batch) => {
      result = await work(batch);
      throw takeBack;
    })
    .catch((error: unknown) => {
      if (error !== takeBack) throw error;
    });
  return result as T;
}
