/** What a guard tells the hub of the requests that it has checked. */

/**
 * @limit Library and CLI: One request to the hub has at most {REPORTS_A_REQUEST} reports of single accesses and as many
 * groups. A group lists at most {ACCESSES_A_GROUP} accesses.
 */
export const REPORTS_A_REQUEST = 200;
export const ACCESSES_A_GROUP = 100;

export interface ReportedAccess {
  method: string;
  path: string;
  scope: string[];
  count: number;
  refused?: string;
}

interface ReportHead {
  id: string;
  delegation: string;
  kind: "handoff" | "held";
  at: string;
}

export type AccessReport = ReportHead & ReportedAccess;

/** Accesses under one delegation, either all allowed or all refused. Each first happened `afterMs` after `at`. */
export type AccessGroup = ReportHead & { accesses: (ReportedAccess & { afterMs: number })[] };
