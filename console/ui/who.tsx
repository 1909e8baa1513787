import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { nameQuery } from "../api/names.ts";
import { visible } from "../content/visible.ts";
import { shownName } from "./shown-name.ts";

/** Anyone can choose any name, so a name is never shown without the handle, which is one principal's alone. */
export function useNameAndHandle(id: string): { name: string; handle: string } {
  const { name = "", handle = id } = useQuery(nameQuery(id)).data ?? {};
  return { name: name === handle ? "" : shownName(name), handle: visible(handle) };
}

/** What to call a principal on screen. */
export function useName(id: string): string {
  const { name, handle } = useNameAndHandle(id);
  return name ? `${name} (${handle})` : handle;
}

export function Who({ id }: { id: string }): ReactNode {
  const { name, handle } = useNameAndHandle(id);
  if (!name) return <span title={id}>{handle}</span>;
  return (
    <span className="named" title={id}>
      <bdi>{name}</bdi> <span className="handle">({handle})</span>
    </span>
  );
}
