import { lazy, type ReactNode, Suspense } from "react";
import { Boundary } from "./boundary.tsx";
import type { ModalProps } from "./dialog.tsx";

const Dialog = lazy(() => import("./dialog.tsx"));

const show = (dialog: HTMLDialogElement | null): void => dialog?.showModal();

/** The browser's own dialog, which needs nothing fetched. */
function Unopened({ title, onClose }: ModalProps): ReactNode {
  return (
    <dialog ref={show} className="modal" aria-label={title} onClose={onClose}>
      <h2>{title}</h2>
      <p className="notice bad" role="alert">
        This could not be opened. Copy anything that you have typed, then reload the page.
      </p>
      <form method="dialog" className="row end">
        <button type="submit" className="button">
          Close
        </button>
      </form>
    </dialog>
  );
}

/**
 * A dialog. Its library is fetched when the first one opens, which keeps it out of the first load. If that fails, the
 * page behind it stays as it is.
 */
export function Modal(props: ModalProps): ReactNode {
  return (
    <Boundary instead={() => <Unopened {...props} />}>
      <Suspense>
        <Dialog {...props} />
      </Suspense>
    </Boundary>
  );
}
