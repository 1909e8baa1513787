import { useQuery } from "@tanstack/react-query";
import { createContext, type ReactNode, use, useEffect, useState } from "react";
import { ApiError, api, BASE_PATH, body, rememberCsrf, type Schemas } from "../api/client.ts";
import { keepDraftsFor } from "../ui/draft.ts";
import { Failed, Loading } from "../ui/states.tsx";

type Me = Schemas["Principal"] & { isAdmin: boolean; readsJournal: boolean };

const MeContext = createContext<Me | undefined>(undefined);

/** Whoever is signed in. */
export const useMe = (): Me => use(MeContext) as Me;

export async function readSession(): Promise<Me | null> {
  try {
    const { user, csrf, readsJournal } = await body(api.GET("/api/v1/session"));
    rememberCsrf(csrf);
    // Enough of the token to tell sessions apart, and too little to be of use.
    keepDraftsFor({ user: user.id, session: csrf.slice(0, 12) });
    return { ...user, readsJournal, isAdmin: user.groups?.includes("admin") ?? false };
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 401)) throw error;
    keepDraftsFor(undefined);
    return null;
  }
}

/** Another request may learn of the session's end before the sign-out has its reply. */
let isSigningOut = false;

export async function signOut(): Promise<void> {
  isSigningOut = true;
  await api.DELETE("/api/v1/session").catch((error: unknown) => {
    // A session that is over already, as after a lost reply, is what was wanted.
    isSigningOut = error instanceof ApiError && error.status === 401;
    if (!isSigningOut) throw error;
  });
  keepDraftsFor(undefined);
  location.assign(`${BASE_PATH}/sign-in`);
}

function ToSignIn(): ReactNode {
  useEffect(() => {
    // Whoever signs in next must not be taken to the page of the person who left.
    const next = location.pathname.slice(BASE_PATH.length) + location.search;
    location.replace(`${BASE_PATH}/sign-in${isSigningOut ? "" : `?${new URLSearchParams({ next })}`}`);
  }, []);
  return <Loading what="the sign-in page" />;
}

/** A page serves one user. It is loaded anew for another, who must find nothing that the first one read or typed. */
function OneUser({ me, children }: { me: Me; children: ReactNode }): ReactNode {
  const [first] = useState(me.id);
  const replaced = me.id !== first;
  useEffect(() => {
    if (replaced) location.reload();
  }, [replaced]);
  return replaced ? <Loading what="the console" /> : <MeContext value={me}>{children}</MeContext>;
}

export function SignedIn({ children }: { children: ReactNode }): ReactNode {
  const session = useQuery({ queryKey: ["session"], queryFn: readSession });
  if (session.data === null) return <ToSignIn />;
  if (session.data) return <OneUser me={session.data}>{children}</OneUser>;
  return (
    <main className="alone">
      {session.error ? <Failed error={session.error} retry={session.refetch} /> : <Loading what="the console" />}
    </main>
  );
}
