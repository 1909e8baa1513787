import { useMutation } from "@tanstack/react-query";
import { LogOut } from "lucide-react";
import { type ReactNode, Suspense, useEffect, useRef } from "react";
import { Link, Outlet, useLocation } from "react-router";
import { Boundary } from "../ui/boundary.tsx";
import { Failed, Loading, Refusal } from "../ui/states.tsx";
import { Who } from "../ui/who.tsx";
import mark from "./mark.svg";
import { Sections } from "./sections.tsx";
import { signOut, useMe } from "./session.tsx";
import { StopBanner } from "./stop.tsx";
import { ThemeButton } from "./theme.tsx";

export function Shell(): ReactNode {
  const me = useMe();
  const leaving = useMutation({ mutationFn: signOut });
  const main = useRef<HTMLElement>(null);
  const { pathname } = useLocation();
  const shown = useRef(pathname);
  // A new page starts at its top, for the eye and for the keyboard.
  useEffect(() => {
    if (shown.current === pathname) return;
    shown.current = pathname;
    main.current?.scrollTo(0, 0);
    main.current?.focus();
  }, [pathname]);

  return (
    <div className="shell">
      <header className="brand">
        <button type="button" className="button skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <Link to="/rooms">
          <img src={mark} alt="" width={24} height={24} />
          Legate
        </Link>
      </header>
      <Sections />
      <section className="account" aria-label="Account">
        <span className="who" title={`Signed in as ${me.id}`}>
          <Who id={me.id} />
        </span>
        <ThemeButton />
        <button
          type="button"
          className="button quiet square"
          aria-label="Sign out"
          title="Sign out"
          onClick={() => leaving.mutate()}
        >
          <LogOut />
        </button>
      </section>
      <StopBanner />
      <main ref={main} tabIndex={-1}>
        <Refusal error={leaving.error} />
        <Boundary key={pathname} instead={(error) => <Failed error={error} retry={() => location.reload()} />}>
          <Suspense fallback={<Loading what="the page" />}>
            <Outlet />
          </Suspense>
        </Boundary>
      </main>
    </div>
  );
}
