import "./policies.css";
import { useMutation, useQuery } from "@tanstack/react-query";
import { RefreshCw } from "lucide-react";
import { type ReactNode, useEffect, useRef } from "react";
import { useLocation } from "react-router";
import { api, body, isTransient, type Schemas } from "../api/client.ts";
import { queries, refresh } from "../api/queries.ts";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { Badge } from "../ui/badge.tsx";
import { Copyable } from "../ui/copy.tsx";
import { counted } from "../ui/names.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { Loaded } from "../ui/states.tsx";
import { approvers, Explain } from "./explain.tsx";

type PolicySet = Omit<Schemas["PolicySet"], "next">;
type Policy = PolicySet["items"][number];

/** The id of the `permit` that the hub supplies. */
const BASE = "base";

/** A warning starts with its file and line. */
function isAbout({ file, line, text }: Policy, warning: string): boolean {
  const at = warning.startsWith(`${file}:`) ? Number.parseInt(warning.slice(file.length + 1), 10) : 0;
  return at >= line && at < line + text.split("\n").length;
}

function useAnchor(): string {
  const hash = useLocation().hash.slice(1);
  try {
    return decodeURIComponent(hash);
  } catch {
    return hash;
  }
}

function Anchored({ id, aside, children }: { id: string; aside?: ReactNode; children: ReactNode }): ReactNode {
  const section = useRef<HTMLElement>(null);
  const chosen = useAnchor() === id;
  const visit = useLocation().key;
  useEffect(() => {
    if (!chosen || !visit) return;
    // After the shell has put a new page at its top.
    const frame = requestAnimationFrame(() => {
      section.current?.scrollIntoView({ block: "center" });
      section.current?.focus({ preventScroll: true });
    });
    return () => cancelAnimationFrame(frame);
  }, [chosen, visit]);
  return (
    <article
      ref={section}
      className="card stack policy"
      tabIndex={-1}
      aria-label={visible(id)}
      aria-current={chosen || undefined}
    >
      <div className="row apart">
        <h3>{visible(id)}</h3>
        {aside}
      </div>
      {children}
    </article>
  );
}

const warned = (warnings: string[]): ReactNode =>
  [...new Set(warnings)].map((warning) => (
    <p key={warning} className="notice warn">
      {visible(warning)}
    </p>
  ));

const EXAMPLE = `@id("ask-first") @approval("reviewers")
forbid (principal, action == Action::"delegate", resource == Agent::"assistant");`;

function HowToWrite({ open }: { open: boolean }): ReactNode {
  return (
    <details open={open}>
      <summary>How to write a policy</summary>
      <div className="stack">
        <p>
          Put a <code>.cedar</code> file in the folder that <code>policies</code> names in the hub's config file, and
          then choose <b>Reload the files</b>. This policy holds every handoff to the agent assistant until a member of
          reviewers approves it. Without <code>@approval</code>, it would deny them.
        </p>
        <pre className="cedar">{EXAMPLE}</pre>
      </div>
    </details>
  );
}

function InForce({ set: { digest, items, warnings, schema } }: { set: PolicySet }): ReactNode {
  const anchor = useAnchor();
  const { isAdmin } = useMe();
  const gates = items.filter(({ gate, logOnly }) => gate && !logOnly).length;
  const logging = items.filter(({ logOnly }) => logOnly).length;
  return (
    <>
      <div className="card stack">
        <h2>The set in force</h2>
        <Facts
          of={{
            Holds:
              items.length === 0
                ? "No policies. Only scopes and ceilings restrict a handoff."
                : [
                    counted(items.length, "policy", "policies"),
                    counted(gates, "approval gate"),
                    ...(logging > 0 ? [`${logging} log-only`] : []),
                    counted(warnings.length, "warning"),
                  ].join(" · "),
            Digest: <Copyable what="the digest" text={digest} />,
          }}
        />
        {warned(warnings.filter((warning) => !items.some((policy) => isAbout(policy, warning))))}
        {isAdmin && <HowToWrite open={items.length === 0} />}
        <details>
          <summary>What a policy can see: the Cedar schema</summary>
          <pre className="cedar">{schema}</pre>
        </details>
      </div>
      {anchor && anchor !== BASE && !items.some(({ id }) => id === anchor) && (
        <p className="notice warn" role="status">
          No policy named <code>{visible(anchor)}</code> is in force now.
        </p>
      )}
      {items.map((policy) => (
        <Anchored
          key={policy.id}
          id={policy.id}
          aside={
            policy.logOnly ? (
              <Badge state="logOnly">log only: would {policy.gate ? `need ${approvers(policy.gate)}` : "deny"}</Badge>
            ) : policy.gate ? (
              <Badge state="wait">needs {approvers(policy.gate)}</Badge>
            ) : (
              <Badge state="deny">denies</Badge>
            )
          }
        >
          <pre className="cedar">{visible(policy.text)}</pre>
          {warned(warnings.filter((warning) => isAbout(policy, warning)))}
          <p className="soft small">
            {visible(policy.file)}, line {policy.line}
          </p>
        </Anchored>
      ))}
      <Anchored id={BASE} aside={<Badge state="allow">allows</Badge>}>
        <p className="soft">
          This is the hub's own policy. It permits whatever no other forbids, so policies only restrict.
        </p>
      </Anchored>
    </>
  );
}

const postReload = () => body(api.POST("/api/v1/policies/reload"));

/** Only the hub knows what a reload changed: the set that this page had `shown` may have been out of date. */
function reloadText(reloaded: Awaited<ReturnType<typeof postReload>>, shown: string | undefined): string {
  const { policiesChanged, digest, principals, needsRestart, warnings } = reloaded;
  const listed = (lead: string, names: string[] = []): string | false =>
    names.length > 0 && `${lead}: ${names.join(", ")}.`;
  const said = [
    policiesChanged
      ? "The new set is in force."
      : "This reload changed no policy, because the set in force already matched the files.",
    !policiesChanged && shown !== undefined && shown !== digest && "The set had changed since this page last read it.",
    warnings.length > 0 && `The set has ${counted(warnings.length, "warning")}, so it may not do what you meant.`,
    listed("These principals were added", principals?.added),
    listed("These principals were changed", principals?.changed),
    listed("These principals were removed", principals?.removed),
    listed("These principals stay disabled, because an admin disabled them", principals?.keptDisabled),
    listed("These settings need a restart", needsRestart),
  ];
  return said.filter(Boolean).join(" ");
}

export default function Policies(): ReactNode {
  const { isAdmin } = useMe();
  const set = useQuery({ queryKey: ["policies"], queryFn: () => body(api.GET("/api/v1/policies")) });
  const reloading = useMutation({
    async mutationFn() {
      const fresh = await postReload();
      const said = reloadText(fresh, set.data?.digest);
      queries.setQueryData(["policies"], fresh);
      return { said, tone: fresh.warnings.length > 0 ? "warn" : "good" };
    },
    // A reload whose answer was lost may have taken place.
    onSettled: (_, error) => refresh("explain", ...(error ? ["policies"] : [])),
  });
  return (
    <Page
      title="Policies"
      lead="These rules judge every handoff, every call, and every token for a resource."
      actions={
        isAdmin && (
          <button type="button" className="button" disabled={reloading.isPending} onClick={() => reloading.mutate()}>
            <RefreshCw className={reloading.isPending ? "spin" : undefined} />
            Reload the files
          </button>
        )
      }
    >
      {reloading.error && (
        <div className="notice bad" role="alert">
          <b>
            {isTransient(reloading.error)
              ? "The hub did not confirm the reload. It is safe to reload again."
              : "The files were not loaded."}
          </b>
          <pre>{visible(reloading.error.message)}</pre>
        </div>
      )}
      {reloading.data && (
        <p className={`notice ${reloading.data.tone}`} role="status">
          {reloading.data.said}
        </p>
      )}
      <div className="columns policies">
        <Explain />
        <div className="stack">
          <Loaded query={set} what="the policies">
            {(found) => <InForce set={found} />}
          </Loaded>
        </div>
      </div>
    </Page>
  );
}
