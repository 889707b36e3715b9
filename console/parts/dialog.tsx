import { X } from "lucide-react";
import { type ReactNode, useEffect, useRef } from "react";
import { IconButton } from "./controls/button.tsx";

interface Props {
  title: string;
  onClose(): void;
  /** The one with `data-autofocus` gets the focus. */
  children: ReactNode;
}

/** It is open for as long as it is mounted. */
export function Dialog({ title, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>("[data-autofocus]")?.focus();
  }, []);
  return (
    <dialog ref={dialog} className="card stack" aria-label={title} onClose={onClose}>
      <header className="row">
        <h2 className="grow">{title}</h2>
        <IconButton icon={X} label="Close" onClick={() => dialog.current?.close()} />
      </header>
      {children}
    </dialog>
  );
}
