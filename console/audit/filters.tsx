import { useQuery } from "@tanstack/react-query";
import { SlidersHorizontal } from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";
import { useSearchParams } from "react-router";
import { api, body, type Entry, type Schemas } from "../api/client.ts";
import { roomQuery } from "../api/reads.ts";
import { visible } from "../content/visible.ts";
import { titleOf } from "../rooms/title.ts";
import { Field, submitting, typed } from "../ui/fields.tsx";
import { TYPES } from "./types.ts";

const NAMES = ["user", "agent", "resource", "room", "type", "logOnly", "since", "until"] as const;
/**
 * @limit Console: The Audit page offers the latest {ROOMS_OFFERED} rooms. For an older room, use **Verify** in the
 * room.
 */
const ROOMS_OFFERED = 100;

export type Filters = Partial<Record<Exclude<(typeof NAMES)[number], "type">, string>> & { type?: Entry["type"] };

const given = (read: (name: (typeof NAMES)[number]) => string | null | undefined): Record<string, string> =>
  Object.fromEntries(NAMES.map((name) => [name, read(name)]).filter(([, value]) => value));

/** They have the API's names, in the URL too. The hub says what is wrong with one. */
export function useFilters(): [Filters, (filters: Filters) => void] {
  const [params, setParams] = useSearchParams();
  const filters = useMemo(() => given((name) => params.get(name)), [params]);
  return [filters, (wanted) => setParams(given((name) => wanted[name]))];
}

export const useRoom = (id: string | undefined) => useQuery({ ...roomQuery(id ?? ""), enabled: id !== undefined });

export const useLatestRooms = () =>
  useQuery({
    queryKey: ["audit", "rooms"],
    queryFn: () => body(api.GET("/api/v1/rooms", { params: { query: { limit: ROOMS_OFFERED } } })),
  });

/** The room, if the reader can open it. An audit reader reads the entries of rooms that they cannot. */
export function useOpenRoom(id: string | null): Schemas["Room"] | undefined {
  const latest = useLatestRooms().data;
  const listed = latest?.items.find((room) => room.id === id);
  // It asks the list, since a request for the room itself would put a refusal on record.
  const older = useQuery({
    queryKey: ["room", id, "listed"],
    queryFn: () => body(api.GET("/api/v1/rooms", { params: { query: { id: id as string } } })),
    enabled: id !== null && !listed && !!latest?.next,
  });
  return listed ?? older.data?.items[0];
}

/** A time as a `datetime-local` field has it. */
function local(time: string | undefined): string {
  const date = new Date(time ?? Number.NaN);
  if (Number.isNaN(date.getTime())) return "";
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

function read(fields: FormData, before: Filters): Filters {
  const filters: Filters = Object.fromEntries(NAMES.map((name) => [name, typed(fields, name)]));
  for (const name of ["since", "until"] as const) {
    const time = filters[name];
    // The field shows no seconds, so one that was not touched keeps the URL's.
    if (time) filters[name] = time === local(before[name]) ? before[name] : new Date(time).toISOString();
  }
  return filters;
}

export function FilterForm({ anyRoom }: { anyRoom: boolean }): ReactNode {
  const [filters, setFilters] = useFilters();
  const [open, setOpen] = useState(false);
  const [draft, setDraft] = useState<{ over: string; values: Filters }>();
  const over = JSON.stringify(filters);
  const values = {
    ...filters,
    since: local(filters.since),
    until: local(filters.until),
    ...(draft?.over === over && draft.values),
  };
  const bound = (name: keyof Filters) => ({
    name,
    value: values[name] ?? "",
    onChange: ({ target }: { target: { value: string } }) =>
      setDraft({ over, values: { ...values, [name]: target.value } }),
  });
  const text = { placeholder: "Any", maxLength: 128, autoComplete: "off", spellCheck: false };
  const time = { type: "datetime-local", max: "9999-12-31T23:59" };

  const chosen = useRoom(filters.room).data;
  const latest = useLatestRooms();
  const rooms = new Map((latest.data?.items ?? []).map((room) => [room.id, titleOf(room)]));
  if (filters.room) rooms.set(filters.room, chosen ? titleOf(chosen) : visible(filters.room));
  const kept: Filters = anyRoom ? {} : { room: filters.room };
  const count = Object.keys(filters).filter((name) => !(name in kept)).length;

  function apply(wanted: Filters): void {
    setDraft(undefined);
    setFilters(wanted);
  }

  return (
    <search className="filters" aria-label="Filters" data-open={open || undefined}>
      <button type="button" className="button" aria-expanded={open} onClick={() => setOpen(!open)}>
        <SlidersHorizontal />
        Filters{count > 0 && ` (${count})`}
      </button>
      <form className="card" onSubmit={submitting((fields) => apply(read(fields, filters)))}>
        <Field label="User">
          <input {...bound("user")} {...text} />
        </Field>
        <Field label="Agent">
          <input {...bound("agent")} {...text} />
        </Field>
        <Field label="Resource">
          <input {...bound("resource")} {...text} />
        </Field>
        <Field label="Room">
          <select {...bound("room")}>
            {anyRoom && <option value="">Any</option>}
            {[...rooms].map(([id, name]) => (
              <option key={id} value={id}>
                {name}
              </option>
            ))}
          </select>
        </Field>
        <Field label="Type">
          <select {...bound("type")}>
            <option value="">Any</option>
            {Object.keys(TYPES).map((type) => (
              <option key={type}>{type}</option>
            ))}
          </select>
        </Field>
        <Field label="Log-only policy">
          <input {...bound("logOnly")} {...text} placeholder="An id, or *" />
        </Field>
        <Field label="Since">
          <input {...bound("since")} {...time} />
        </Field>
        <Field label="Until">
          <input {...bound("until")} {...time} />
        </Field>
        <div className="row end">
          <button type="button" className="button quiet" onClick={() => apply(kept)}>
            Clear
          </button>
          <button type="submit" className="button">
            Apply
          </button>
        </div>
      </form>
    </search>
  );
}
