import { Compass } from "lucide-react";
import { lazy, type ReactNode } from "react";
import { Link, Navigate, Route, Routes } from "react-router";
import { Inbox } from "../inbox/inbox.tsx";
import { Rooms } from "../rooms/rooms.tsx";
import { Page } from "../ui/page.tsx";
import { Empty } from "../ui/states.tsx";
import { Enter } from "./enter.tsx";
import { SignedIn } from "./session.tsx";
import { Shell } from "./shell.tsx";

const Room = lazy(() => import("../rooms/room.tsx"));
const Registry = lazy(() => import("../registry/registry.tsx"));
const Agent = lazy(() => import("../registry/agent.tsx"));
const Resources = lazy(() => import("../resources/resources.tsx"));
const Resource = lazy(() => import("../resources/resource.tsx"));
const Audit = lazy(() => import("../audit/audit.tsx"));
const Usage = lazy(() => import("../usage/usage.tsx"));
const Policies = lazy(() => import("../policies/policies.tsx"));
const People = lazy(() => import("../people/people.tsx"));
const Person = lazy(() => import("../people/person.tsx"));
const Grants = lazy(() => import("../grants/grants.tsx"));
const Accounts = lazy(() => import("../accounts/accounts.tsx"));

function NoSuchPage(): ReactNode {
  return (
    <Page title="No such page">
      <Empty icon={Compass} title="There is nothing at this address">
        <Link to="/rooms">Go to your rooms</Link>
      </Empty>
    </Page>
  );
}

/** The hub serves the page at each of these paths. Agents are under /registry, since /agents is the gateway. */
export function Pages(): ReactNode {
  const shell = (
    <SignedIn>
      <Shell />
    </SignedIn>
  );
  return (
    <Routes>
      <Route path="enter" element={<Enter />} />
      <Route element={shell}>
        <Route index element={<Navigate to="/rooms" replace />} />
        <Route path="rooms" element={<Rooms />} />
        <Route path="rooms/:room" element={<Room />} />
        <Route path="inbox/:kind?/:id?" element={<Inbox />} />
        <Route path="registry" element={<Registry />} />
        <Route path="registry/:agent" element={<Agent />} />
        <Route path="tools" element={<Resources />} />
        <Route path="tools/:resource" element={<Resource />} />
        <Route path="audit" element={<Audit />} />
        <Route path="usage" element={<Usage />} />
        <Route path="policies" element={<Policies />} />
        <Route path="people" element={<People />} />
        <Route path="people/:person" element={<Person />} />
        <Route path="grants" element={<Grants />} />
        <Route path="accounts" element={<Accounts />} />
        <Route path="*" element={<NoSuchPage />} />
      </Route>
    </Routes>
  );
}
