import "./registry.css";
import { Bot, Plus, SearchX } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { skillIds, useAgents } from "../api/agents.ts";
import { api, body } from "../api/client.ts";
import { useList } from "../api/queries.ts";
import { Quoted } from "../content/quoted.tsx";
import { asText } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { SearchBox } from "../ui/fields.tsx";
import { Chips } from "../ui/names.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { useParam } from "../ui/param.ts";
import { Empty, Loaded, More } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { Register, Registered } from "./register.tsx";
import type { Issued } from "./secret.tsx";
import { type Agent, Health, Presence, Problems, Signature } from "./status.tsx";
import { Theirs } from "./theirs.tsx";

const MAX_CHIPS = 4;

function Some({ of }: { of: string[] }): ReactNode {
  return (
    <>
      <Chips of={of.slice(0, MAX_CHIPS)} />
      {of.length > MAX_CHIPS && <span className="soft small"> and {of.length - MAX_CHIPS} more</span>}
    </>
  );
}

function Tile({ agent }: { agent: Agent }): ReactNode {
  const { id, card, health, presence } = agent;
  return (
    <li className="card stack">
      <div className="row apart">
        <h2>
          <Link to={`/registry/${encodeURIComponent(id)}`}>{id}</Link>
        </h2>
        <Health of={agent} />
      </div>
      {card ? (
        <Quoted>
          <p className="gist">
            <b>{visible(asText(card.name))}</b>
            <span>{visible(asText(card.description))}</span>
          </p>
        </Quoted>
      ) : (
        <p className="soft">The hub has no card for it.</p>
      )}
      <Facts
        of={{
          Partner: agent.peer && <Theirs peer={agent.peer} />,
          Presence: presence && <Presence of={presence} />,
          Skills: card && <Some of={skillIds(card)} />,
          Scope: <Some of={agent.scope} />,
        }}
      />
      {!agent.disabled && presence?.connected !== false && (
        <Problems title="Problems" tone="bad" of={health.problems} />
      )}
      <div className="row apart small">
        {card && <Signature is={agent.signature} />}
        {agent.cardChangedAt && (
          <span className="soft">
            Its card changed <Relative at={agent.cardChangedAt} />
          </span>
        )}
      </div>
    </li>
  );
}

export default function Registry(): ReactNode {
  const { isAdmin } = useMe();
  const [q, setQ] = useParam("q");
  const [skill, setSkill] = useParam("skill");
  const [registering, setRegistering] = useState(false);
  const [added, setAdded] = useState<Issued>();
  function showSecret(agent: Issued): void {
    setRegistering(false);
    setAdded(agent);
  }
  const agents = useList(
    ["agents", q, skill],
    (cursor) =>
      body(
        api.GET("/api/v1/agents", {
          params: { query: { q: q || undefined, skill: skill || undefined, cursor, limit: 48, watch: "true" } },
        }),
      ),
    { live: true },
  );
  const known = (useAgents().data ?? []).flatMap(({ card }) => skillIds(card));
  const nothing =
    q || skill ? (
      <Empty icon={SearchX} title="No agent matches">
        The search covers the names, skills, tags and descriptions of enabled agents.
      </Empty>
    ) : (
      <Empty icon={Bot} title="No agents yet">
        {isAdmin ? "Register one here, or list it in the hub's config file." : "An admin can register one."}
      </Empty>
    );

  return (
    <Page
      title="Agents"
      lead="You can hand work to these agents. Each can be given at most its scope."
      actions={
        isAdmin && (
          <button type="button" className="button primary" onClick={() => setRegistering(true)}>
            <Plus />
            Register an agent
          </button>
        )
      }
    >
      <div className="row">
        <SearchBox label="Search by skill or words" value={q} onSearch={setQ} />
        <select className="by-skill" aria-label="Skill" value={skill} onChange={({ target }) => setSkill(target.value)}>
          <option value="">Any skill</option>
          {[...new Set([...known, skill])]
            .filter(Boolean)
            .sort()
            .map((id) => (
              <option key={id} value={id}>
                {visible(id)}
              </option>
            ))}
        </select>
      </div>
      <Loaded query={agents} what="agents">
        {(items) =>
          items.length === 0 ? (
            nothing
          ) : (
            <ul className="agents" aria-label="Agents" aria-busy={agents.isPlaceholderData}>
              {items.map((agent) => (
                <Tile key={agent.id} agent={agent} />
              ))}
            </ul>
          )
        }
      </Loaded>
      <More list={agents} />
      {registering && <Register onAdded={showSecret} onClose={() => setRegistering(false)} />}
      {added && <Registered added={added} onClose={() => setAdded(undefined)} />}
    </Page>
  );
}
