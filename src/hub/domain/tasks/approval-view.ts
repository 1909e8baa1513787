import { APPROVAL_HEADER, APPROVAL_KEY, FROM_KEY, WAITING_KEY } from "../../../a2a/extension.ts";
import type { StreamEvent, Task, TaskStatus } from "../../../a2a/model.ts";
import type { Call } from "../../../a2a/operations.ts";
import type { Caller } from "../access/caller.ts";

/**
 * A stock orchestrator takes `auth-required` for its delegate's answer, and goes on as if the work were done. So to a
 * calling agent, a task that waits for approval is `working`. An agent's own request for credentials is passed on.
 */

/** Another hub knows what the state means, and so does a client that asks for it. */
export const seesApprovalsAsWork = ({ principal, authority }: Caller, { headers }: Pick<Call, "headers">): boolean =>
  principal.kind === "agent" && !authority.federated && headers[APPROVAL_HEADER] !== "auth-required";

export interface ApprovalView {
  hides(status: TaskStatus): boolean;
  task(task: Task): Task;
  event(event: StreamEvent): StreamEvent;
}

/** This hub names the approval that a task waits for. A library agent and another hub only mark their waits. */
export const waitsForPerson = ({ state, message }: TaskStatus): boolean =>
  state === "TASK_STATE_AUTH_REQUIRED" &&
  (message?.metadata?.[APPROVAL_KEY] !== undefined || message?.metadata?.[WAITING_KEY] === true);

export const asksForCredentials = (status: TaskStatus): boolean =>
  status.state === "TASK_STATE_AUTH_REQUIRED" && !waitsForPerson(status);

// Google ADK joins the text of each `working` status to its delegate's answer, so words about the wait are left out.
function shown<T extends { status: TaskStatus }>(it: T): T {
  const { state, message, timestamp } = it.status;
  if (!waitsForPerson(it.status) && state !== "TASK_STATE_WORKING") return it;
  const aboutWait = message?.metadata?.[WAITING_KEY] === true || message?.metadata?.[FROM_KEY] === "hub";
  return { ...it, status: { state: "TASK_STATE_WORKING", message: aboutWait ? undefined : message, timestamp } };
}

export const approvalsAsWork: ApprovalView = {
  hides: waitsForPerson,
  task: shown,
  event: (event) =>
    event.task ? { task: shown(event.task) } : event.statusUpdate ? { statusUpdate: shown(event.statusUpdate) } : event,
};
