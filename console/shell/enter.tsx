import { useMutation, useQuery } from "@tanstack/react-query";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { useNavigate } from "react-router";
import { ApiError, api, BASE_PATH, body, isTransient } from "../api/client.ts";
import { queries } from "../api/queries.ts";
import { Failed, Loading, Refusal } from "../ui/states.tsx";
import { readSession } from "./session.tsx";

const NO_COOKIE =
  "Your browser did not keep the cookie that signs you in. Allow cookies for this site, then use a new link";
const SPENT = "This link has been used already, has expired, or belongs to an account that can no longer sign in";

async function signInByLink(code: string): Promise<{ next: string }> {
  const entered = await body(api.POST("/api/v1/session", { body: { code } })).catch((error: unknown) => {
    throw error instanceof ApiError && error.rule === "invalid_link" ? new ApiError(error.status, SPENT) : error;
  });
  // If this read fails, the console's own shows that, with a way to try again.
  if ((await readSession().catch(() => undefined)) === null) throw new ApiError(401, NO_COOKIE);
  return entered;
}

/** Consumes a one-time link. Its code is in the fragment, which no server or link preview sees. */
export function Enter(): ReactNode {
  const navigate = useNavigate();
  const [code] = useState(location.hash.slice(1));
  const current = useQuery({ queryKey: ["session"], queryFn: readSession });
  const { mutate, isIdle, error } = useMutation({
    mutationFn: () => signInByLink(code),
    onSuccess({ next }) {
      queries.clear();
      navigate(next, { replace: true });
    },
  });
  const consumed = useRef(false);
  useEffect(() => {
    if (current.data !== null || consumed.current) return;
    consumed.current = true;
    mutate();
  }, [current.data, mutate]);
  useEffect(() => {
    // Once only: later, the address may already be that of the link's page.
    history.replaceState(history.state, "", location.pathname);
    // A link that is pasted over this one differs only in its fragment, for which a browser loads nothing.
    const reload = (): void => location.reload();
    addEventListener("hashchange", reload);
    return () => removeEventListener("hashchange", reload);
  }, []);

  function content(): ReactNode {
    if (error)
      return (
        <div className="card stack">
          <h1>This link did not sign you in</h1>
          <Refusal error={error} />
          <p>
            A link works once, for 15 minutes. Run <code>legate console</code> to get a new one.
          </p>
          <div className="row">
            {isTransient(error) && (
              <button type="button" className="button" onClick={() => mutate()}>
                Try again
              </button>
            )}
            <a className="button primary" href={`${BASE_PATH}/`}>
              {current.data ? "Open the console" : "Sign in another way"}
            </a>
          </div>
        </div>
      );
    if (current.error) return <Failed error={current.error} retry={current.refetch} />;
    if (!current.data || !isIdle) return <Loading what="your session" />;
    // Anyone can send a link of their own, so it replaces a session only when asked to.
    return (
      <div className="card stack">
        <h1>You are already signed in</h1>
        <p>
          You are signed in as <b>{current.data.name ?? current.data.id}</b>. This link signs you in as whoever made it.
          Use it only if that was you.
        </p>
        <div className="row">
          <button type="button" className="button primary" onClick={() => mutate()}>
            Use the link
          </button>
          <a className="button" href={`${BASE_PATH}/`}>
            Stay as {current.data.name ?? current.data.id}
          </a>
        </div>
      </div>
    );
  }
  return <main className="alone">{content()}</main>;
}
