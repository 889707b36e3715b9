import { type KeyboardEvent, useLayoutEffect, useState } from "react";
import type { DiffLine } from "../../client/index.ts";
import { isBlank } from "../chat/draft.ts";
import { useDraft, useKeptText } from "../chat/use-draft.ts";
import type { LineComments } from "../content/diff.tsx";
import { directionOf } from "../content/direction.ts";
import { Button } from "../parts/controls/button.tsx";
import { sessionLink } from "../shell/route.ts";

const MAX_QUOTED = 300;

export type Commenting = ReturnType<typeof useCommenting>;

/** A session has one unfinished comment. `about` names and quotes its line as that was when it was chosen. */
export function useCommenting(sessionId: string) {
  const [about, setAbout] = useKeptText(`commented line ${sessionId}`);
  const [isAtItsLine, setAtItsLine] = useState(false);
  return { sessionId, about, setAbout, isAtItsLine, setAtItsLine };
}

/** For one file's diff. */
export function commentsOn(commenting: Commenting, path: string, turn: number | undefined): LineComments {
  const placeOf = ({ oldNumber, newNumber }: DiffLine) =>
    `${newNumber === undefined ? `the removed line ${oldNumber}` : `line ${newNumber}`} of ${path}`;
  const aboutOf = (line: DiffLine) =>
    `On ${placeOf(line)}${turn ? `, in the changes of turn ${turn}` : ""}:\n> ${line.text.slice(0, MAX_QUOTED)}`;
  return {
    labelOf: (line) => `Comment on ${placeOf(line)}`,
    open: (line) => commenting.setAbout(aboutOf(line)),
    formFor: (line) => commenting.about === aboutOf(line) && <AtItsLine {...commenting} />,
  };
}

/** What has been written and is not at a line of the page: a comment whose line has changed, and the chat's message. */
export function Unsent(commenting: Commenting) {
  const { sessionId, about, isAtItsLine } = commenting;
  const hasMessage = !isBlank(useDraft(sessionId).draft);
  if (about && !isAtItsLine) {
    return (
      <section className="card unsent" aria-label="Unfinished comment">
        <p className="plain muted">{about}</p>
        <CommentForm {...commenting} />
      </section>
    );
  }
  return (
    hasMessage && (
      <p className="card row unsent">
        <span className="grow">Your message has not been sent yet.</span>
        <a className="button" href={sessionLink(sessionId)}>
          Read and send it
        </a>
      </p>
    )
  );
}

function AtItsLine(commenting: Commenting) {
  const { setAtItsLine } = commenting;
  useLayoutEffect(() => {
    setAtItsLine(true);
    return () => setAtItsLine(false);
  }, [setAtItsLine]);
  return <CommentForm {...commenting} takesFocus />;
}

function CommentForm({ sessionId, about, setAbout, takesFocus }: Commenting & { takesFocus?: boolean }) {
  const [text, setText] = useKeptText(`comment ${sessionId}`);
  const message = useDraft(sessionId);
  const prompt = `${about}\n\n${text}`;
  const isEmpty = text.trim() === "";

  function close() {
    setText("");
    setAbout("");
  }

  function send() {
    message.post(prompt);
    close();
    location.assign(sessionLink(sessionId));
  }

  function addToMessage() {
    message.edit((now) => ({ ...now, text: [now.text.trimEnd(), prompt].filter(Boolean).join("\n\n") }));
    close();
  }

  function onKeyDown({ key, ctrlKey, metaKey }: KeyboardEvent) {
    if (key === "Enter" && (ctrlKey || metaKey) && !isEmpty) send();
  }

  return (
    <div className="comment">
      <textarea
        aria-label="Comment"
        placeholder="Tell the agent what to change here"
        ref={takesFocus ? goOnWriting : undefined}
        dir={directionOf(text)}
        value={text}
        onChange={({ target }) => setText(target.value)}
        onKeyDown={onKeyDown}
      />
      <div className="row wrap">
        <Button className="primary" disabled={isEmpty} onClick={send}>
          Send to the agent
        </Button>
        <Button disabled={isEmpty} title="To send several comments as one prompt" onClick={addToMessage}>
          Add to my message
        </Button>
        <Button onClick={close}>Discard</Button>
      </div>
    </div>
  );
}

function goOnWriting(box: HTMLTextAreaElement | null): void {
  box?.setSelectionRange(box.value.length, box.value.length);
  box?.focus({ preventScroll: true });
  // With its buttons, which a small screen would leave below its edge.
  box?.parentElement?.scrollIntoView({ block: "nearest" });
}
