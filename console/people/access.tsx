import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { useNavigate } from "react-router";
import { api, at } from "../api/client.ts";
import { useMe } from "../shell/session.tsx";
import { Field, submitting } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Who } from "../ui/who.tsx";
import { HowToSignIn, newPassword } from "./credential.tsx";
import { Effects } from "./effects.tsx";
import { type Person, refreshPeople, unlessGone } from "./reads.ts";

/** The dialogs that end a person's sign-ins: a new password, disabling and removal. */

interface Props {
  person: Person;
  onClose(): void;
}

/** A new password signs its user out at once, so your own is typed twice and is never one that you have yet to see. */
export function SetPassword({ person, onClose }: Props): ReactNode {
  const own = useMe().id === person.id;
  const saving = useMutation({
    async mutationFn(fields: FormData) {
      const password = String(fields.get("password")) || newPassword();
      if (own && fields.get("again") !== password) throw new Error("the two passwords differ, so nothing was changed");
      await api.PATCH("/api/v1/users/{id}", { ...at(person.id), body: { password } });
      return { password };
    },
    onSettled: refreshPeople,
    gcTime: 0,
  });
  const input = { type: "password", minLength: 12, maxLength: 512, required: own, autoComplete: "new-password" };
  if (saving.data && !own)
    return (
      <Modal title="The password was set" shownOnce onClose={onClose}>
        <HowToSignIn id={person.id} credential={saving.data} />
      </Modal>
    );
  return (
    <Modal title={`Set a password for ${person.id}`} onClose={onClose}>
      <form className="stack" onSubmit={submitting((fields) => saving.mutate(fields))}>
        <Field
          label="New password"
          hint={`It needs at least 12 characters.${own ? "" : " Leave it empty to have one made."}`}
        >
          <input name="password" {...input} />
        </Field>
        {own && (
          <Field label="The same again">
            <input name="again" {...input} />
          </Field>
        )}
        <p>{own ? "You will be signed out everywhere, here too." : "They will be signed out everywhere."}</p>
        <Effects
          person={person}
          change={{ newPassword: true }}
          action="Set the password"
          sending={saving}
          cancel={{ label: "Cancel", onClick: onClose }}
        />
      </form>
    </Modal>
  );
}

export function Disable({ person, onClose }: Props): ReactNode {
  const disabling = useMutation({
    mutationFn: () => api.PATCH("/api/v1/users/{id}", { ...at(person.id), body: { disabled: true } }),
    onSuccess: onClose,
    onSettled: refreshPeople,
  });
  return (
    <Modal title={`Disable ${person.id}?`} onClose={onClose}>
      <form className="stack" onSubmit={submitting(() => disabling.mutate())}>
        <p>
          <Who id={person.id} /> will be signed out everywhere, and cannot sign in until an admin enables them. Enabling
          them brings back nothing that ends now.
        </p>
        <Effects
          person={person}
          change={{ disabled: true }}
          action="Disable"
          sending={disabling}
          cancel={{ label: "Cancel", onClick: onClose }}
        />
      </form>
    </Modal>
  );
}

export function Remove({ person, onClose }: Props): ReactNode {
  const navigate = useNavigate();
  const removing = useMutation({
    mutationFn: () => api.DELETE("/api/v1/users/{id}", at(person.id)).catch(unlessGone),
    async onSuccess() {
      await navigate("/people", { replace: true });
      refreshPeople();
    },
  });
  return (
    <Modal title={`Remove ${person.id}?`} onClose={onClose}>
      <form className="stack" onSubmit={submitting(() => removing.mutate())}>
        <p>
          <Who id={person.id} /> will be signed out, and lose their API keys and connected accounts. The journal keeps
          what they did. This cannot be undone:{" "}
          {person.origin === "provider"
            ? "their account at the provider can never sign in here again."
            : "their user name can never be used again."}{" "}
          To keep them out only for a while, disable them.
        </p>
        <Effects
          person={person}
          change={{ disabled: true }}
          action="Remove for good"
          sending={removing}
          cancel={{ label: "Cancel", onClick: onClose }}
        />
      </form>
    </Modal>
  );
}
