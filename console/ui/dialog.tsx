import { Dialog } from "@base-ui/react/dialog";
import { X } from "lucide-react";
import { type ReactNode, useRef } from "react";

export interface ModalProps {
  title: string;
  /** It shows what cannot be shown again. */
  shownOnce?: boolean;
  onClose(): void;
  children: ReactNode;
}

function holdsTyping(popup: HTMLElement | null): boolean {
  const fields = popup?.querySelectorAll<HTMLInputElement | HTMLTextAreaElement>("input, textarea") ?? [];
  return [...fields].some(({ type, value }) => type !== "checkbox" && value !== "");
}

/**
 * Open for as long as it is drawn. A stray click never closes it, nor does Escape while something would be lost. Its
 * Close button always does.
 */
export default function OpenDialog({ title, shownOnce, onClose, children }: ModalProps): ReactNode {
  const popup = useRef<HTMLDivElement>(null);
  function change(open: boolean, details: Dialog.Root.ChangeEventDetails): void {
    if (details.reason === "escape-key" && (shownOnce || holdsTyping(popup.current))) details.cancel();
    else if (!open) onClose();
  }
  return (
    <Dialog.Root open disablePointerDismissal onOpenChange={change}>
      <Dialog.Portal>
        <Dialog.Backdrop className="backdrop" />
        <Dialog.Popup ref={popup} className="modal">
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
