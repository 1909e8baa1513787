import type { Plant } from "./faults.ts";

export interface Settings {
  seed: number;
  database: "sqlite" | "postgres";
  nodes: number;
  kills: number;
  plants: Plant[];
  /** A folder for the history and the logs. */
  keep?: string;
}
