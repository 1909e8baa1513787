import { useMutation } from "@tanstack/react-query";
import { Bot, ChartColumn, Inbox, KeyRound, LogOut, MessagesSquare, Plug, Scale, ScrollText } from "lucide-react";
import { type ReactNode, Suspense, useEffect, useRef } from "react";
import { Link, NavLink, Outlet, useLocation } from "react-router";
import { useWaiting } from "../inbox/waiting.ts";
import { Boundary } from "../ui/boundary.tsx";
import { Failed, Loading, Refusal } from "../ui/states.tsx";
import mark from "./mark.svg";
import { signOut, useMe } from "./session.tsx";
import { ThemeButton } from "./theme.tsx";

const SECTIONS = [
  { to: "/rooms", name: "Rooms", icon: MessagesSquare },
  { to: "/inbox", name: "Inbox", icon: Inbox },
  { to: "/registry", name: "Agents", icon: Bot },
  { to: "/audit", name: "Audit", icon: ScrollText },
  { to: "/usage", name: "Usage", icon: ChartColumn },
  { to: "/policies", name: "Policies", icon: Scale },
  { to: "/grants", name: "My grants", icon: KeyRound },
  { to: "/accounts", name: "Accounts", icon: Plug },
];

export function Shell(): ReactNode {
  const me = useMe();
  const waiting = useWaiting().data?.items.length ?? 0;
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
      <nav aria-label="Sections">
        {SECTIONS.map(({ to, name, icon: Icon }) => (
          <NavLink key={to} to={to}>
            <Icon />
            {name}
            {to === "/inbox" && waiting > 0 && (
              <span className="count">
                {waiting}
                <span className="unseen"> waiting</span>
              </span>
            )}
          </NavLink>
        ))}
      </nav>
      <section className="account" aria-label="Account">
        <span className="who" title={`Signed in as ${me.id}`}>
          {me.id}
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
