import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { useNavigate } from "react-router";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import { Confirm } from "./confirm.tsx";
import { Edit, type Managed } from "./edit.tsx";
import { newSecret, SecretShown } from "./secret.tsx";
import { change, type Kind, listPath, remove } from "./writes.ts";

/** What an admin can do to an agent or a resource, and why not more where the config file owns it. */

function Owner({ of: { id, origin, disabledBy = [] } }: { of: Managed }): ReactNode {
  return (
    <>
      {origin === "config" && (
        <p className="soft">
          The hub's config file defines {id}. To change its settings or its secret, or to remove it, edit that file.
          Here you can only disable it, and undo that.
        </p>
      )}
      {origin === "peer" && (
        <p className="soft">
          {id} belongs to another hub. What it may be handed is set under <code>peers</code> in this hub's config file.
          Here you can only disable it, and undo that.
        </p>
      )}
      {disabledBy.includes("config") && (
        <p className="notice warn">The config file disables {id}, so it stays disabled until you change that file.</p>
      )}
    </>
  );
}

const stops = ({ id, kind, protocol }: Managed): string =>
  kind === "agent"
    ? `${id} will be signed out, and nobody will be able to hand it work. Work that ends now does not start again.`
    : protocol
      ? `The hub will refuse new calls to ${id}, and stop those that are under way.`
      : `${id} will be signed out, and the hub will issue no more tokens for it.`;

interface ReplaceProps {
  of: Managed;
  /** Called even if the dialog was closed before the hub answered. */
  onReplaced(secret: string): void;
  onClose(): void;
}

function ReplaceSecret({ of: { id, kind, connect }, onReplaced, onClose }: ReplaceProps): ReactNode {
  const [secret] = useState(newSecret);
  return (
    <Modal title={`Replace the secret of ${id}?`} onClose={onClose}>
      <Confirm
        id={id}
        effects={[
          `The old secret will stop working at once, and ${id} will be signed out. It cannot ${connect ? "connect" : "sign in with a secret"} again until you give it the new one.`,
        ]}
        verb="Replace the secret"
        act={() =>
          change(kind as Kind, id, { secret })
            .then(() => onReplaced(secret))
            .then(onClose)
        }
        back="Cancel"
        onBack={onClose}
      />
    </Modal>
  );
}

export function Manage({ of }: { of: Managed }): ReactNode {
  const { id, origin, protocol, connect, disabled, disabledBy = [] } = of;
  const kind = of.kind as Kind;
  const navigate = useNavigate();
  const [open, setOpen] = useState<"edit" | "disable" | "secret" | "remove">();
  const [secret, setSecret] = useState<string>();
  const close = (): void => setOpen(undefined);
  const enabling = useMutation({ mutationFn: () => change(kind, id, { disabled: false }) });
  const ending = { id, bounds: kind === "agent" ? { disabled: true } : undefined, back: "Cancel", onBack: close };
  const button = (what: typeof open, text: string, tone = ""): ReactNode => (
    <button type="button" className={`button ${tone}`} onClick={() => setOpen(what)}>
      {text}
    </button>
  );
  return (
    <section className="card stack" aria-label="Administration">
      <Owner of={of} />
      <Refusal error={enabling.error} />
      <div className="row">
        {origin === "api" && button("edit", "Edit")}
        {origin === "api" && (connect || !protocol) && button("secret", "Replace its secret")}
        {!disabled && button("disable", "Disable")}
        {disabledBy.includes("api") && (
          <button type="button" className="button" disabled={enabling.isPending} onClick={() => enabling.mutate()}>
            {disabledBy.includes("config") ? "Undo the admin's disabling" : "Enable"}
          </button>
        )}
        {origin === "api" && button("remove", "Remove", "bad")}
      </div>
      {open === "edit" && <Edit of={of} onClose={close} />}
      {open === "secret" && <ReplaceSecret of={of} onReplaced={setSecret} onClose={close} />}
      {secret && (
        <SecretShown
          title={`${id} has a new secret`}
          issued={{ kind, id, secret, connect }}
          onClose={() => setSecret(undefined)}
        >
          <div className="row end">
            <button type="button" className="button primary" onClick={() => setSecret(undefined)}>
              Done
            </button>
          </div>
        </SecretShown>
      )}
      {open === "disable" && (
        <Modal title={`Disable ${id}?`} onClose={close}>
          <Confirm
            {...ending}
            effects={[stops(of), "Its settings are kept, and you can enable it again."]}
            verb={`Disable ${id}`}
            act={() => change(kind, id, { disabled: true }).then(close)}
          />
        </Modal>
      )}
      {open === "remove" && (
        <Modal title={`Remove ${id}?`} onClose={close}>
          <Confirm
            {...ending}
            effects={[
              stops(of),
              ...(of.credentials?.includes("perUser") ? [`Every user's account at ${id} will be disconnected.`] : []),
              `You cannot undo this, and the id ${id} cannot be used again. The journal keeps its entries.`,
            ]}
            verb={`Remove ${id}`}
            act={() => remove(kind, id).then(() => navigate(listPath(kind), { replace: true }))}
          />
        </Modal>
      )}
    </section>
  );
}
