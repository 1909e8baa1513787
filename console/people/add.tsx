import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useRef, useState } from "react";
import { ApiError, api, at, body, isTransient } from "../api/client.ts";
import { Choice, Field, submitting, typed } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import { type Credential, HowToSignIn, newApiKey, newPassword } from "./credential.tsx";
import { DetailFields, detailsIn, VERBATIM } from "./fields.tsx";
import { refreshPeople, unlessGone } from "./reads.ts";

export function AddPerson({ onClose }: { onClose(): void }): ReactNode {
  const [method, setMethod] = useState("password");
  /** The id that was free, and whose adding was sent but never answered. */
  const inDoubt = useRef<string>(undefined);
  const adding = useMutation({
    async mutationFn(fields: FormData) {
      const [id, details] = [typed(fields, "id") ?? "", detailsIn(fields)];
      const credential: Credential = method === "password" ? { password: newPassword() } : { apiKey: newApiKey() };
      const existing = await body(api.GET("/api/v1/users/{id}", at(id))).catch(unlessGone);
      if (existing && inDoubt.current !== id) throw new ApiError(409, `the user name ${id} is taken. Choose another`);
      if (existing) {
        // Every key is set anew, so that nothing of the first try, which nobody has seen, still signs them in.
        const { name = null, email = null } = details;
        const all = { ...details, name, email, password: null, apiKey: newApiKey(), ...credential };
        await api.PATCH("/api/v1/users/{id}", { ...at(id), body: all });
      } else {
        await api.POST("/api/v1/users", { body: { id, ...details, ...credential } }).catch((error: unknown) => {
          if (isTransient(error)) inDoubt.current = id;
          throw error;
        });
      }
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
      <form className="stack" onSubmit={submitting((fields) => adding.mutate(fields))}>
        <Field
          label="User name"
          hint="It can hold letters, digits and . _ @ + -, and can never be changed. People who sign in through an identity provider need not be added."
        >
          <input name="id" required maxLength={128} pattern="[A-Za-z0-9][A-Za-z0-9._@+\-]*" {...VERBATIM} />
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
        <Refusal error={adding.error} />
        <div className="row end">
          <button type="submit" className="button primary" disabled={adding.isPending}>
            Add
          </button>
        </div>
      </form>
    </Modal>
  );
}
