import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { api } from "../api/client.ts";
import { EXACT } from "../registry/form.tsx";
import { newSecret } from "../registry/secret.tsx";
import { Choice, Field, submitting, typed } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import { type Credential, HowToSignIn, newPassword } from "./credential.tsx";
import { DetailFields, detailsIn } from "./fields.tsx";
import { refreshPeople } from "./reads.ts";

export function AddPerson({ onClose }: { onClose(): void }): ReactNode {
  const [method, setMethod] = useState("password");
  // A second try must be the same request, for the hub to know it as a repeat. Two people never share a credential.
  const [made] = useState(() => new Map<string, Credential>());
  const adding = useMutation({
    async mutationFn(fields: FormData) {
      const id = typed(fields, "id") ?? "";
      const fresh = method === "password" ? { password: newPassword() } : { apiKey: newSecret() };
      const credential = made.get(`${method} ${id}`) ?? fresh;
      made.set(`${method} ${id}`, credential);
      await api.POST("/api/v1/users", { body: { id, ...detailsIn(fields), ...credential } });
      return { id, credential };
    },
    onSettled: refreshPeople,
    gcTime: 0,
  });

  if (adding.data)
    return (
      <Modal title={`${adding.data.id} was added`} shownOnce onClose={onClose}>
        <HowToSignIn {...adding.data} />
        <div className="row end">
          <button type="button" className="button primary" onClick={onClose}>
            Done
          </button>
        </div>
      </Modal>
    );
  return (
    <Modal title="Add a person" onClose={onClose}>
      <form className="stack long-form" onSubmit={submitting((fields) => adding.mutate(fields))}>
        <Field
          label="User name"
          hint="It can hold letters, digits and . _ @ + -, and can never be changed. People who sign in through an identity provider need not be added."
        >
          <input
            name="id"
            required
            maxLength={128}
            pattern="[A-Za-z0-9][A-Za-z0-9._@+\-]*"
            title="Letters, digits and . _ @ + -, with no spaces"
            {...EXACT}
          />
        </Field>
        <DetailFields />
        <div className="row">
          They sign in with
          <Choice
            label="They sign in with"
            options={{ password: "A password", apiKey: "An API key" }}
            value={method}
            onChoose={setMethod}
          />
        </div>
        <div className="row end">
          <Refusal error={adding.error} />
          <button type="submit" className="button primary" disabled={adding.isPending}>
            Add
          </button>
        </div>
      </form>
    </Modal>
  );
}
