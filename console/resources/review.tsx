import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { ApiError, api } from "../api/client.ts";
import { ExactJson } from "../content/quoted.tsx";
import { Changes } from "../registry/changes.tsx";
import { reread } from "../registry/writes.ts";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import type { Operation } from "./reads.ts";

export const isInstructions = ({ name }: Operation): boolean => name === ":instructions";

const OVERTAKEN =
  "the server has changed this definition again, so nothing was accepted. Close this dialog and read the new definition";

/** Accepts the definition that `operation` holds, and no other. */
export async function accept(id: string, { name, offered }: Operation): Promise<void> {
  try {
    const request = { params: { path: { id, name } }, body: { digest: offered?.digest ?? "" } };
    await api.POST("/api/v1/resources/{id}/operations/{name}/accept", request);
  } catch (error) {
    if (!(error instanceof ApiError && error.rule === "definition_changed")) throw error;
    await reread("resource");
    throw new ApiError(error.status, OVERTAKEN, error.rule);
  }
}

interface Props {
  resource: string;
  operation: Operation;
  onClose(): void;
}

export function Review({ resource, operation, onClose }: Props): ReactNode {
  const { name, pinned, offered } = operation;
  const accepting = useMutation({
    mutationFn: () =>
      accept(resource, operation)
        .then(() => reread("resource"))
        .then(onClose),
  });
  return (
    <Modal
      title={`Review the change to ${isInstructions(operation) ? "the server's instructions" : name}`}
      onClose={onClose}
    >
      <p className="soft">An agent's model reads this text and may act on it. Accept it only if you trust all of it.</p>
      <Changes before={pinned?.definition} after={offered?.definition} />
      <ExactJson noun="new definition" value={offered?.definition} />
      <Refusal error={accepting.error} />
      <div className="row end">
        <button
          type="button"
          className="button primary"
          disabled={accepting.isPending}
          onClick={() => accepting.mutate()}
        >
          Accept
        </button>
      </div>
    </Modal>
  );
}
