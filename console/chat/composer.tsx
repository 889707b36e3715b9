import { useMutation } from "@tanstack/react-query";
import { ArrowUp, ImagePlus, Square, X } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useRef } from "react";
import { Block, IMAGE_TYPES } from "../content/block.tsx";
import { directionOf } from "../content/direction.ts";
import { IconButton } from "../parts/controls/button.tsx";
import { FileInput } from "../parts/controls/file-input.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Notice } from "../parts/notice.tsx";
import { HAS_KEYBOARD } from "../shell/focus.ts";
import { MAX_IMAGES, readImage } from "./attachment.ts";
import { type Draft, isBlank } from "./draft.ts";

interface Props {
  draft: Draft;
  onChange(change: (draft: Draft) => Draft): void;
  onSend(): void;
  /** Present where a turn can run. */
  turn?: { isRunning: boolean; isStopping: boolean; stop(): void };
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
  turn,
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
  const canSend = isReady && !attach.isPending && !isBlank(draft);

  function send() {
    if (!canSend) return;
    attach.reset();
    onSend();
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.nativeEvent.isComposing) return;
    if (event.key === "Escape" && turn?.isRunning) turn.stop();
    if (event.key !== "Enter" || event.shiftKey || !HAS_KEYBOARD) return;
    event.preventDefault();
    send();
  }

  return (
    <div className="card composer">
      <Notice error={attach.error} />
      <div className="attached">
        {draft.images.map((image, index) => (
          <div key={image.id}>
            <Block content={image.content} />
            <IconButton
              icon={X}
              label="Remove the image"
              onClick={singleClick(() =>
                onChange((now) => ({ ...now, images: now.images.toSpliced(index, 1) })),
              )}
            />
          </div>
        ))}
      </div>
      <textarea
        aria-label="Message"
        placeholder={placeholder}
        ref={goOnWriting}
        dir={directionOf(draft.text)}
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
        {/* Each has a place of its own, so that a second click cannot land on the other. */}
        {turn && (
          <IconButton
            icon={Square}
            label="Stop"
            className={turn.isRunning ? "stop" : "stop absent"}
            disabled={!turn.isRunning || turn.isStopping}
            onClick={turn.stop}
          />
        )}
        <IconButton icon={ArrowUp} label="Send" className="primary" disabled={!canSend} onClick={send} />
      </footer>
      <FileInput ref={picker} accept={IMAGE_TYPES.join()} onFiles={attach.mutate} />
    </div>
  );
}

function goOnWriting(box: HTMLTextAreaElement | null): void {
  box?.setSelectionRange(box.value.length, box.value.length);
  if (HAS_KEYBOARD) box?.focus({ preventScroll: true });
}
