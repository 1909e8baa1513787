import { Lock } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { useMe } from "../shell/session.tsx";
import { Page } from "../ui/page.tsx";
import { Empty } from "../ui/states.tsx";

export function AdminsOnly({ children }: { children: ReactNode }): ReactNode {
  if (useMe().isAdmin) return children;
  return (
    <Page title="People">
      <Empty icon={Lock} title="Only an admin can see and change the hub's people">
        <Link to="/rooms">Go to your rooms</Link>
      </Empty>
    </Page>
  );
}
