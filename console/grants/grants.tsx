import "./grants.css";

import type { ReactNode } from "react";
import { api, body } from "../api/client.ts";
import { seqCursor, useList } from "../api/queries.ts";
import { Page } from "../ui/page.tsx";
import { Given } from "./given.tsx";
import { grantRow, keyRow, workRow } from "./rows.tsx";

export default function Grants(): ReactNode {
  const paged = (cursor?: string) => ({ params: { query: { cursor: seqCursor(cursor) } } });
  const live = { live: true };
  const grants = useList(["grants"], (cursor) => body(api.GET("/api/v1/grants", paged(cursor))), live);
  const work = useList(["delegations", "work"], (cursor) => body(api.GET("/api/v1/grants/work", paged(cursor))), live);
  const keys = useList(["api-keys"], () => body(api.GET("/api/v1/api-keys")), live);

  return (
    <Page title="My grants" lead="These agents, programs and keys can act in your name. You can revoke any of them.">
      <Given
        title="Agents and programs"
        holder="Granted to"
        none="You have granted nothing. An agent or a program is listed here once it has asked, and you have allowed it."
        list={grants}
        rowsOf={(items) => items.map(grantRow)}
      />
      <Given
        title="Unfinished work"
        holder="Handed to"
        none="No work of yours is running or waiting for approval."
        list={work}
        rowsOf={(items) => items.map(workRow)}
      />
      <Given
        title="API keys"
        holder="Key"
        none="No key has been issued to you. One that is set with your account, as in the hub's config, is not listed."
        list={keys}
        rowsOf={(items) => items.map(keyRow)}
      />
    </Page>
  );
}
