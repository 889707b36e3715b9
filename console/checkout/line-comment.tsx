import type { KeyboardEvent } from "react";
import type { DiffLine } from "../../client/index.ts";
import { BLANK, type Draft, isBlank } from "../chat/draft.ts";
import { useDraft } from "../chat/use-draft.ts";
import type { LineComments } from "../content/diff.tsx";
import { directionOf } from "../content/direction.ts";
import { Button } from "../parts/controls/button.tsx";
import { sessionLink, useParameters } from "../shell/route.ts";

const MAX_QUOTED = 300;

/** Lets the reader of one file's diff comment on a line. The page's address says which, so a reload keeps it. */
export function useLineComments(sessionId: string, path: string, turn: number | undefined): LineComments {
  const [{ comment }, set] = useParameters();
  const placeOf = (line: DiffLine) => `${nameOf(line)} of ${path}`;
  return {
    labelOf: (line) => `Comment on ${placeOf(line)}`,
    open: (line) => set({ comment: placeOf(line) }),
    formFor: (line) =>
      comment === placeOf(line) && (
        <CommentForm
          sessionId={sessionId}
          about={`On ${placeOf(line)}${turn ? `, in the changes of turn ${turn}` : ""}:\n> ${line.text.slice(0, MAX_QUOTED)}`}
          onDone={() => set({ comment: "" })}
        />
      ),
  };
}

interface Props {
  sessionId: string;
  /** Tells the agent which line is meant. */
  about: string;
  onDone(): void;
}

/** A session has one unfinished comment, which moves along to whichever line is chosen next. */
function CommentForm({ sessionId, about, onDone }: Props) {
  const { draft, edit } = useDraft(`comment ${sessionId}`);
  const message = useDraft(sessionId);
  const prompt = `${about}\n\n${draft.text}`;

  function close() {
    edit(() => BLANK);
    onDone();
  }

  function send() {
    message.post(prompt);
    close();
    location.assign(sessionLink(sessionId));
  }

  function addToMessage() {
    message.edit((now: Draft) => ({
      ...now,
      text: [now.text.trimEnd(), prompt].filter(Boolean).join("\n\n"),
    }));
    close();
  }

  function onKeyDown({ key, ctrlKey, metaKey }: KeyboardEvent) {
    if (key === "Enter" && (ctrlKey || metaKey) && !isBlank(draft)) send();
  }

  return (
    <div className="comment">
      <textarea
        aria-label="Comment"
        placeholder="Tell the agent what to change here"
        // biome-ignore lint/a11y/noAutofocus: the reader has just asked for it
        autoFocus
        dir={directionOf(draft.text)}
        value={draft.text}
        onChange={({ target: { value } }) => edit((now) => ({ ...now, text: value }))}
        onKeyDown={onKeyDown}
      />
      <div className="row wrap">
        <Button className="primary" disabled={isBlank(draft)} onClick={send}>
          Send to the agent
        </Button>
        <Button
          disabled={isBlank(draft)}
          title="To send several comments as one prompt"
          onClick={addToMessage}
        >
          Add to my message
        </Button>
        <Button onClick={close}>Discard</Button>
      </div>
    </div>
  );
}

/** Says where added comments have gone. */
export function UnsentMessage({ sessionId }: { sessionId: string }) {
  if (isBlank(useDraft(sessionId).draft)) return null;
  return (
    <p className="card row unsent">
      <span className="grow">Your message has not been sent yet.</span>
      <a className="button" href={sessionLink(sessionId)}>
        Read and send it
      </a>
    </p>
  );
}

function nameOf({ oldNumber, newNumber }: DiffLine): string {
  return newNumber === undefined ? `the removed line ${oldNumber}` : `line ${newNumber}`;
}
