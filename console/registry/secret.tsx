import type { ReactNode } from "react";
import { BASE_PATH } from "../api/client.ts";
import { Copyable } from "../ui/copy.tsx";
import { Modal } from "../ui/modal.tsx";
import { Facts } from "../ui/page.tsx";
import type { Kind } from "./writes.ts";

/** It is made here, so that an answer which is lost on its way does not take the secret with it. */
export function newSecret(): string {
  const text = btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(32))));
  return `lgs_${text.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

const quoted = (word: string): string => (/^[\w.@+:/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** The secret stays out of the command, and so out of a shell's history. */
export function ConnectCommand({ kind, id }: { kind: Kind; id: string }): ReactNode {
  const start = `legate connect --hub ${quoted(location.origin + BASE_PATH)} --id ${quoted(id)}`;
  return (
    <div className="stack command">
      <p>
        Put its secret in the environment variable <code>LEGATE_SECRET</code>, and run this on its machine, with{" "}
        {kind === "agent" ? "the agent's own address" : "the command that starts the server"} at the end.
      </p>
      <Copyable what="the command" text={`${start} ${kind === "agent" ? "http://127.0.0.1:9999" : "-- COMMAND"}`} />
      {kind === "agent" && (
        <p className="soft small">
          For a coding agent, end with <code>--</code> and the command that starts it.
        </p>
      )}
    </div>
  );
}

export interface Issued {
  kind: Kind;
  id: string;
  secret: string;
  connect?: boolean;
}

interface Props {
  title: string;
  issued: Issued;
  onClose(): void;
  /** What follows the secret, with the way on. */
  children: ReactNode;
}

export function SecretShown({ title, issued: { kind, id, secret, connect }, onClose, children }: Props): ReactNode {
  return (
    <Modal title={title} shownOnce onClose={onClose}>
      <p className="notice warn" role="alert">
        Copy the secret now. The hub keeps only a digest of it, and cannot show it again.
      </p>
      <Facts of={{ Id: <code>{id}</code>, Secret: <Copyable what="the secret" text={secret} /> }} />
      {connect ? (
        <ConnectCommand kind={kind} id={id} />
      ) : (
        <p className="soft">The {kind} signs in to the hub with these. It needs neither if it never calls the hub.</p>
      )}
      {children}
    </Modal>
  );
}
