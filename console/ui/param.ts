import { useSearchParams } from "react-router";

/** A piece of a view's state that is kept in its URL. The default is left out of it. */
export function useParam(name: string, byDefault: string = ""): [string, (value: string) => void] {
  const [params, setParams] = useSearchParams();
  function set(value: string): void {
    const next = new URLSearchParams(location.search);
    if (value === byDefault) next.delete(name);
    else next.set(name, value);
    setParams(next, { replace: true });
  }
  return [params.get(name) ?? byDefault, set];
}
