import {
  Bot,
  ChartColumn,
  Ellipsis,
  Inbox,
  KeyRound,
  type LucideIcon,
  MessagesSquare,
  Plug,
  Scale,
  ScrollText,
  Users,
  Wrench,
} from "lucide-react";
import { type ReactNode, useEffect, useId, useRef, useState } from "react";
import { NavLink, useLocation } from "react-router";
import { useAccounts } from "../accounts/connect.tsx";
import { useWaiting } from "../inbox/waiting.ts";
import { useMe } from "./session.tsx";
import { StopButton } from "./stop.tsx";

interface Section {
  to: string;
  name: string;
  icon: LucideIcon;
  needs?: "admin" | "accounts";
}

/** On a phone these are the tabs, and the others are behind More. */
const TABS: Section[] = [
  { to: "/rooms", name: "Rooms", icon: MessagesSquare },
  { to: "/inbox", name: "Inbox", icon: Inbox },
  { to: "/registry", name: "Agents", icon: Bot },
];

const OTHERS: Record<string, Section[]> = {
  "The hub": [
    { to: "/tools", name: "Tools", icon: Wrench },
    { to: "/people", name: "People", icon: Users, needs: "admin" },
    { to: "/policies", name: "Policies", icon: Scale },
    { to: "/audit", name: "Audit", icon: ScrollText },
    { to: "/usage", name: "Usage", icon: ChartColumn },
  ],
  "Your access": [
    { to: "/grants", name: "My grants", icon: KeyRound },
    { to: "/accounts", name: "Accounts", icon: Plug, needs: "accounts" },
  ],
};

function SectionLink({ section, count = 0 }: { section: Section; count?: number }): ReactNode {
  const { to, name, icon: Icon } = section;
  return (
    <NavLink to={to}>
      <Icon />
      {name}
      {count > 0 && (
        <span className="count">
          {count}
          <span className="unseen"> waiting</span>
        </span>
      )}
    </NavLink>
  );
}

export function Sections(): ReactNode {
  const { isAdmin } = useMe();
  const waiting = useWaiting().data?.items.length ?? 0;
  const accounts = useAccounts();
  // If the list cannot be read, its page says why.
  const has = { admin: isAdmin, accounts: accounts.isError || Boolean(accounts.data?.length) };
  const { pathname } = useLocation();
  const [open, setOpen] = useState(false);
  const [id, more] = [useId(), useRef<HTMLButtonElement>(null)];
  useEffect(() => {
    if (!open) return;
    const listening = new AbortController();
    const { signal } = listening;
    addEventListener("click", ({ target }) => more.current?.contains(target as Node) || setOpen(false), { signal });
    function closeOnEscape({ key }: KeyboardEvent): void {
      if (key !== "Escape") return;
      setOpen(false);
      more.current?.focus();
    }
    addEventListener("keydown", closeOnEscape, { signal });
    return () => listening.abort();
  }, [open, more]);
  const inOthers = Object.values(OTHERS).some((sections) => sections.some(({ to }) => pathname.startsWith(to)));

  return (
    <nav aria-label="Sections">
      {TABS.map((section) => (
        <SectionLink key={section.to} section={section} count={section.to === "/inbox" ? waiting : 0} />
      ))}
      <button
        ref={more}
        type="button"
        className="more-sections"
        aria-expanded={open}
        aria-controls={id}
        aria-current={inOthers || undefined}
        onClick={() => setOpen(!open)}
      >
        <Ellipsis />
        More
      </button>
      <div id={id} className="other-sections">
        {Object.entries(OTHERS).map(([heading, sections]) => (
          <ul key={heading} aria-label={heading}>
            {sections
              .filter(({ needs }) => !needs || has[needs])
              .map((section) => (
                <li key={section.to}>
                  <SectionLink section={section} />
                </li>
              ))}
          </ul>
        ))}
        {isAdmin && <StopButton />}
      </div>
    </nav>
  );
}
