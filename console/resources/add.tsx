import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { useNavigate } from "react-router";
import { api } from "../api/client.ts";
import { authIn, CredentialFields } from "../registry/credentials.tsx";
import { IdField, namesIn, ScopeField, textIn } from "../registry/form.tsx";
import { type Issued, newSecret } from "../registry/secret.tsx";
import { pagePath, reread } from "../registry/writes.ts";
import { Choice, Field, submitting } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import { TYPES } from "./reads.ts";

const MEANINGS = {
  mcp: "The hub stands in front of the server and checks each call. Next, you choose which of its tools agents may call.",
  http: "The hub stands in front of the API and checks each call. Next, you list the routes that agents may call.",
  guarded: "Agents call this service directly, and it checks the hub's tokens itself with legate/guard.",
};

interface Props {
  /** For a resource that signs in to the hub, and so needs its secret. */
  onIssued(issued: Issued): void;
  onClose(): void;
}

export function Add({ onIssued, onClose }: Props): ReactNode {
  const navigate = useNavigate();
  const [type, setType] = useState<keyof typeof TYPES>("mcp");
  const [stdio, setStdio] = useState(false);
  const [secret] = useState(newSecret);
  const protocol = type === "guarded" ? undefined : type;
  const connect = (type === "mcp" && stdio) || undefined;
  const adding = useMutation({
    gcTime: 0,
    async mutationFn(fields: FormData) {
      const [id, url] = [textIn(fields, "id"), textIn(fields, "url") || undefined];
      const scope = namesIn(fields, "scope");
      await api.POST("/api/v1/resources", {
        body: { id, protocol, connect, url, scope, secret, auth: authIn(fields) },
      });
      void reread("resource");
      if (connect || !protocol) onIssued({ kind: "resource", id, secret, connect });
      else navigate(pagePath("resource", id));
    },
  });
  return (
    <Modal title="Add a resource" onClose={onClose}>
      <form className="stack long-form" onSubmit={submitting((fields) => adding.mutate(fields))}>
        <Choice label="Type" options={TYPES} value={type} onChoose={(to) => setType(to as typeof type)} />
        <p className="soft">{MEANINGS[type]}</p>
        <IdField />
        {type === "mcp" && (
          <label className="check">
            <input type="checkbox" checked={stdio} onChange={({ target }) => setStdio(target.checked)} />
            It is a stdio server, which connects to the hub
          </label>
        )}
        {!connect && (
          <Field label={protocol ? "URL" : "URL (optional)"}>
            <input
              name="url"
              type="url"
              required={Boolean(protocol)}
              placeholder={`https://tools.example.com${type === "mcp" ? "/mcp" : ""}`}
            />
          </Field>
        )}
        <ScopeField example="its-id:*" />
        {protocol && !connect && <CredentialFields of="resource" />}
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
