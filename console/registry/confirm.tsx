import { queryOptions, useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api, at, body } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { EndingWork } from "../people/ending-work.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import type { Patch } from "./form.tsx";

/** Saying what a change will end, before it is made. */

/** The part of a change that can end an agent's delegations. */
export function boundsIn({ disabled, scope, ownScope, delegatesTo }: Patch): Patch | undefined {
  return (disabled ?? scope ?? ownScope ?? delegatesTo) ? { disabled, scope, ownScope, delegatesTo } : undefined;
}

export const endingQuery = (id: string, bounds: Patch) =>
  queryOptions({
    queryKey: ["ending", id, bounds],
    queryFn: () => body(api.POST("/api/v1/agents/{id}/preview", { ...at(id), body: bounds })),
    gcTime: 0,
  });

interface Props {
  id: string;
  /** Of a change to an agent. The button waits until the hub has said what they would end. */
  bounds?: Patch;
  effects: string[];
  verb: string;
  act(): Promise<unknown>;
  back: string;
  onBack(): void;
}

export function Confirm({ id, bounds, effects, verb, act, back, onBack }: Props): ReactNode {
  const ending = useQuery({ ...endingQuery(id, bounds ?? {}), enabled: Boolean(bounds), refetchInterval: POLL_MS });
  const acting = useMutation({ mutationFn: act, gcTime: 0 });
  return (
    <div className="stack">
      {effects.map((effect) => (
        <p key={effect}>{effect}</p>
      ))}
      {bounds && (
        <Loaded query={ending} what="what will end">
          {(work) => <EndingWork work={work} />}
        </Loaded>
      )}
      <Refusal error={acting.error} />
      <div className="row end">
        <button type="button" className="button" ref={focus} onClick={onBack}>
          {back}
        </button>
        <button
          type="button"
          className="button primary bad"
          disabled={acting.isPending || ending.isLoading}
          onClick={() => acting.mutate()}
        >
          {verb}
        </button>
      </div>
    </div>
  );
}

const focus = (button: HTMLButtonElement | null): void => button?.focus();
