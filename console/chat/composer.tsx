import { useMutation } from "@tanstack/react-query";
import { ArrowUp, ImagePlus, Square, X } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useRef } from "react";
import { Block, IMAGE_TYPES } from "../content/block.tsx";
import { IconButton } from "../parts/icon-button.tsx";
import { Notice } from "../parts/notice.tsx";
import { type Draft, isBlank, MAX_IMAGES, readImage } from "./draft.ts";

/** A phone's keyboard covers half the page, and has no Shift+Enter. */
const HAS_KEYBOARD = !matchMedia("(pointer: coarse)").matches;

interface Props {
  draft: Draft;
  onChange(change: (draft: Draft) => Draft): void;
  onSend(): void;
  /** Present while a turn runs. */
  onStop?(): void;
  placeholder: string;
  isReady: boolean;
  takesImages?: boolean;
  /** Controls for the bottom row. */
  children?: ReactNode;
}

export function Composer({
  draft,
  onChange,
  onSend,
  onStop,
  placeholder,
  isReady,
  takesImages = true,
  children,
}: Props) {
  const picker = useRef<HTMLInputElement>(null);
  const attach = useMutation({
    mutationFn: async (files: File[]) => {
      if (draft.images.length + files.length > MAX_IMAGES)
        throw new Error(`A message can have up to ${MAX_IMAGES} images.`);
      const added = await Promise.all(files.map(readImage));
      onChange((now) => ({ ...now, images: [...now.images, ...added] }));
    },
  });
  const canSend = isReady && !onStop && !isBlank(draft);

  function send() {
    attach.reset();
    if (canSend) onSend();
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.nativeEvent.isComposing) return;
    if (event.key === "Escape") onStop?.();
    if (event.key !== "Enter" || event.shiftKey || !HAS_KEYBOARD) return;
    event.preventDefault();
    send();
  }

  return (
    <div className="card composer">
      <Notice error={attach.error} />
      <div className="attached">
        {draft.images.map((image, index) => (
          <div key={index}>
            <Block content={image} />
            <IconButton
              icon={X}
              label="Remove the image"
              onClick={() => onChange((now) => ({ ...now, images: now.images.toSpliced(index, 1) }))}
            />
          </div>
        ))}
      </div>
      <textarea
        aria-label="Message"
        placeholder={placeholder}
        // biome-ignore lint/a11y/noAutofocus: writing is what the page is for
        autoFocus={HAS_KEYBOARD}
        value={draft.text}
        onChange={({ target: { value } }) => onChange((now) => ({ ...now, text: value }))}
        onKeyDown={onKeyDown}
        onPaste={({ clipboardData: { files } }) =>
          takesImages && files.length > 0 && attach.mutate([...files])
        }
      />
      <footer>
        <div className="row wrap grow">
          {takesImages && (
            <IconButton icon={ImagePlus} label="Attach images" onClick={() => picker.current?.click()} />
          )}
          {children}
        </div>
        {onStop ? (
          <IconButton icon={Square} label="Stop" className="stop" onClick={() => onStop()} />
        ) : (
          <IconButton icon={ArrowUp} label="Send" className="primary" disabled={!canSend} onClick={send} />
        )}
      </footer>
      <input
        ref={picker}
        type="file"
        accept={IMAGE_TYPES.join()}
        multiple
        hidden
        onChange={({ target }) => {
          attach.mutate([...(target.files ?? [])]);
          target.value = "";
        }}
      />
    </div>
  );
}
