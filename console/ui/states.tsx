import { CircleAlert, LoaderCircle, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import { isTransient } from "../api/client.ts";
import type { List } from "../api/queries.ts";
import { visible } from "../content/visible.ts";

const sentence = ({ message }: Error): string =>
  `${visible(message).replace(/\.$/, "")}.`.replace(/^t(?=he |here )/, "T");

export function Loading({ what }: { what: string }): ReactNode {
  return (
    <div className="state loading" role="status">
      <LoaderCircle className="spin" />
      Loading {what}…
    </div>
  );
}

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  children?: ReactNode;
}

export function Empty({ icon: Icon, title, children }: EmptyProps): ReactNode {
  return (
    <div className="state">
      <Icon />
      <b>{title}</b>
      {children && <p>{children}</p>}
    </div>
  );
}

/** In place of a view that could not be read. */
export function Failed({ error, retry }: { error: Error; retry?: () => unknown }): ReactNode {
  return (
    <div className="state failed" role="alert">
      <CircleAlert />
      <b>This could not be shown</b>
      <p>{sentence(error)}</p>
      {retry && isTransient(error) && (
        <button type="button" className="button" onClick={() => retry()}>
          Try again
        </button>
      )}
    </div>
  );
}

/** Beside a form whose call failed. */
export function Refusal({ error }: { error: Error | null }): ReactNode {
  return (
    error && (
      <p className="notice bad" role="alert">
        {sentence(error)}
      </p>
    )
  );
}

interface LoadedProps<Data> {
  query: { data: Data | undefined; error: Error | null; refetch(): unknown };
  what: string;
  children(data: Data): ReactNode;
}

/** A query's data, or why there is none. Data that could not be read again stays, marked as out of date. */
export function Loaded<Data>({ query: { data, error, refetch }, what, children }: LoadedProps<Data>): ReactNode {
  if (error && (data === undefined || !isTransient(error))) return <Failed error={error} retry={refetch} />;
  if (data === undefined) return <Loading what={what} />;
  return (
    <>
      {error && (
        <p className="notice warn" role="status">
          This may be out of date. {sentence(error)}
        </p>
      )}
      {children(data)}
    </>
  );
}

export function More({ list }: { list: List<unknown> }): ReactNode {
  return (
    list.hasNextPage && (
      <button
        type="button"
        className="button more"
        disabled={list.isFetchingNextPage}
        onClick={() => list.fetchNextPage()}
      >
        Show more
      </button>
    )
  );
}
