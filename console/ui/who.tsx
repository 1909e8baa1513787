import type { ReactNode } from "react";

/** What to call a principal on screen. */
export function useName(id: string): string {
  return id;
}

export function Who({ id }: { id: string }): ReactNode {
  return <span title={id}>{useName(id)}</span>;
}
