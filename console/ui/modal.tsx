import { lazy, type ReactNode, Suspense } from "react";
import type { ModalProps } from "./dialog.tsx";

const Dialog = lazy(() => import("./dialog.tsx"));

/** A dialog. Its library is fetched when the first one opens, which keeps it out of the first load. */
export function Modal(props: ModalProps): ReactNode {
  return (
    <Suspense>
      <Dialog {...props} />
    </Suspense>
  );
}
