import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useRef, useState } from "react";
import { Link } from "react-router";
import { skillIds } from "../api/agents.ts";
import { api, body } from "../api/client.ts";
import type { Loose } from "../content/shapes.ts";
import { Choice, Field, submitting } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Chips } from "../ui/names.tsx";
import { Refusal } from "../ui/states.tsx";
import { About, CardJson, interfacesOf } from "./card.tsx";
import { authIn, CredentialFields } from "./credentials.tsx";
import { DelegatesField, IdField, namesIn, ScopeField, textIn } from "./form.tsx";
import { type Issued, newSecret, SecretShown } from "./secret.tsx";
import { Health, Problems, Signature, Untried, useAgent } from "./status.tsx";
import { pagePath, reread } from "./writes.ts";

function Previewed({ card }: { card: Loose }): ReactNode {
  return (
    <>
      <About card={card} more={{ Skills: <Chips of={skillIds(card)} />, Interfaces: interfacesOf(card) }} />
      <CardJson card={card} />
    </>
  );
}

export function Registered({ added, onClose }: { added: Issued; onClose(): void }): ReactNode {
  const { data: agent } = useAgent(added.id);
  const awaited = agent?.presence?.connected === false;
  const problems = awaited ? [] : (agent?.health.problems ?? []);
  return (
    <SecretShown title={`${added.id} is registered`} issued={added} onClose={onClose}>
      <Problems title="It may not be able to take work yet. You can edit it on its page." tone="bad" of={problems} />
      {agent && <Untried of={agent} />}
      <div className="row apart">
        <span role="status">{awaited ? "It is not connected yet." : agent && <Health of={agent} />}</span>
        <Link className="button primary" to={pagePath("agent", added.id)}>
          Done
        </Link>
      </div>
    </SecretShown>
  );
}

interface Props {
  /** Called even if the dialog was closed before the hub answered. */
  onAdded(added: Issued): void;
  onClose(): void;
}

const previewOf = (url: string, auth: ReturnType<typeof authIn>) =>
  body(api.POST("/api/v1/cards/preview", { body: { url, auth } }));

const WAYS = { url: "It has a URL", connect: "It connects to the hub" };

/** The card fills in neither the id nor the scope: an agent does not choose its own name or its own authority. */
export function Register({ onAdded, onClose }: Props): ReactNode {
  const [way, setWay] = useState("url");
  const [secret] = useState(newSecret);
  const [locked, setLocked] = useState(false);
  // The last answer stays while the card is read again, and so do the fields below it.
  const [answer, setAnswer] = useState<Awaited<ReturnType<typeof previewOf>>>();
  const [wasReady, setWasReady] = useState(false);
  const form = useRef<HTMLFormElement>(null);
  const connect = way === "connect";
  const preview = useMutation({
    gcTime: 0,
    mutationFn: (fields: FormData) => previewOf(textIn(fields, "url"), locked ? authIn(fields) : undefined),
    onSuccess: ({ unauthorized }) => unauthorized && setLocked(true),
  });
  const adding = useMutation({
    // The fields hold credentials, which are not to outlive the dialog.
    gcTime: 0,
    async mutationFn(fields: FormData) {
      const id = textIn(fields, "id");
      const [scope, delegatesTo] = [namesIn(fields, "scope"), namesIn(fields, "delegatesTo")];
      const reach = connect ? { connect } : { url: textIn(fields, "url") };
      await api.POST("/api/v1/agents", { body: { id, ...reach, scope, delegatesTo, secret, auth: authIn(fields) } });
      void reread("agent");
      onAdded({ kind: "agent", id, secret, connect });
    },
  });
  const found = connect ? undefined : answer;
  const acceptable = found?.usable && found.signature !== "invalid";
  const ready = connect || acceptable;
  if (ready && !wasReady) setWasReady(true);
  const ask = (fields: FormData): void => preview.mutate(fields, { onSuccess: setAnswer });
  function read(): void {
    const url = form.current?.elements.namedItem("url") as HTMLInputElement;
    if (url.reportValidity()) ask(new FormData(form.current as HTMLFormElement));
  }
  /** A credential that was typed for one address is not sent to another. */
  function forget(): void {
    preview.reset();
    setAnswer(undefined);
    setLocked(false);
  }
  return (
    <Modal title="Register an agent" onClose={onClose}>
      <form
        ref={form}
        className="stack long-form"
        onSubmit={submitting((fields) => (ready ? adding.mutate(fields) : ask(fields)))}
      >
        <Choice
          label="How the hub reaches it"
          options={WAYS}
          value={way}
          onChoose={(to) => {
            forget();
            setWay(to);
          }}
        />
        {connect ? (
          <p className="soft">
            The agent needs no inbound port. Once it is registered, you get a command to run on its machine.
          </p>
        ) : (
          <div className="ask-card">
            <Field label="URL of the agent, or of its card">
              <input name="url" type="url" required placeholder="https://agent.example.com" onInput={forget} />
            </Field>
            <button
              type={ready ? "button" : "submit"}
              className={found ? "button" : "button primary"}
              disabled={preview.isPending}
              onClick={ready ? read : undefined}
            >
              {preview.isPending ? "Reading…" : "Preview"}
            </button>
          </div>
        )}
        <Refusal error={preview.error} />
        {found && (
          <>
            <div className={`row apart notice ${acceptable ? "good" : "bad"}`} role="status">
              {acceptable
                ? "The hub can use this card."
                : found.unauthorized
                  ? "The agent shows its card only with a credential that it accepts. Enter one below, and read the card again."
                  : "The hub cannot use what is at this URL."}
              {found.card && <Signature is={found.signature} />}
            </div>
            <Problems title="Errors" tone="bad" of={found.errors} />
            <Problems title="Warnings" tone="warn" of={found.warnings} />
            {found.card && <Previewed card={found.card} />}
            {acceptable && found.missing && (
              <p className="notice warn">
                Enter a credential below, or the agent may refuse every task: {found.missing}.
              </p>
            )}
          </>
        )}
        {found && !found.card && !locked && (
          <button type="button" className="button more" onClick={() => setLocked(true)}>
            Try with a credential
          </button>
        )}
        {(ready || locked) && <CredentialFields of="agent" requires={found?.requires} />}
        {wasReady && (
          <fieldset className="stack" hidden={!ready} disabled={!ready}>
            <IdField />
            <ScopeField example="security-scan:*" />
            <DelegatesField />
          </fieldset>
        )}
        {(ready || locked) && (
          <div className="row end">
            <Refusal error={adding.error} />
            <button type="submit" className="button primary" disabled={adding.isPending || preview.isPending}>
              {ready ? "Register" : "Read the card again"}
            </button>
          </div>
        )}
      </form>
    </Modal>
  );
}
