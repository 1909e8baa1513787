import { Dialog } from "@base-ui/react/dialog";
import { X } from "lucide-react";
import { type ReactNode, useRef, useState } from "react";

export interface ModalProps {
  title: string;
  /** It shows what cannot be shown again. */
  shownOnce?: boolean;
  onClose(): void;
  children: ReactNode;
}

/** What a form was opened with is not typing. `edited` has the fields that the person has changed since. */
function holdsTyping(popup: HTMLElement | null, edited: WeakSet<EventTarget>): boolean {
  const fields = popup?.querySelectorAll<HTMLInputElement | HTMLTextAreaElement>("input, textarea") ?? [];
  return [...fields].some(
    (field) => edited.has(field) && field.type !== "checkbox" && (field.value !== "" || field.defaultValue !== ""),
  );
}

/**
 * Open for as long as it is drawn. A stray click never closes it, nor does Escape while something would be lost. Its
 * Close button always does.
 */
export default function OpenDialog({ title, shownOnce, onClose, children }: ModalProps): ReactNode {
  const popup = useRef<HTMLDivElement>(null);
  const [edited] = useState(() => new WeakSet<EventTarget>());
  function change(open: boolean, details: Dialog.Root.ChangeEventDetails): void {
    if (details.reason === "escape-key" && (shownOnce || holdsTyping(popup.current, edited))) details.cancel();
    else if (!open) onClose();
  }
  return (
    <Dialog.Root open disablePointerDismissal onOpenChange={change}>
      <Dialog.Portal>
        <Dialog.Backdrop className="backdrop" />
        <Dialog.Popup ref={popup} className="modal" onInput={({ target }) => edited.add(target)}>
          <div className="modal-head">
            <Dialog.Title>{title}</Dialog.Title>
            <Dialog.Close className="button quiet square" aria-label="Close">
              <X />
            </Dialog.Close>
          </div>
          {children}
        </Dialog.Popup>
      </Dialog.Portal>
    </Dialog.Root>
  );
}
