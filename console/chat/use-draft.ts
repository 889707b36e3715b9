import { useMemo, useSyncExternalStore } from "react";
import { uniqueId } from "../../client/wire.ts";
import { useMe } from "../api/queries.ts";
import { BLANK, type Draft, joined, type Outgoing } from "./draft.ts";
import { type Kept, keep, keptAt, subscribeToDrafts } from "./kept-drafts.ts";

export type Written = ReturnType<typeof actionsOn>;

/** What the user has written on a page: the message box, and an outbox from which the page sends. */
export function useDraft(page: string) {
  const user = useMe().data?.name;
  const actions = useMemo(() => actionsOn(user, page), [user, page]);
  return { ...useSyncExternalStore(subscribeToDrafts, actions.read), ...actions };
}

function actionsOn(user: string | undefined, page: string) {
  const place = `${page} ${user}`;
  const read = () => keptAt(place);
  const update = (change: (kept: Kept) => Partial<Kept>) => keep(place, { ...read(), ...change(read()) });
  const without = (id: string) => read().outbox.filter((each) => each.id !== id);
  const find = (id: string) => read().outbox.find((each) => each.id === id);
  return {
    read,
    find,
    update,
    edit: (change: (draft: Draft) => Draft) => update(({ draft }) => ({ draft: change(draft) })),
    /** Moves what is in the message box to the outbox. */
    submit: (details?: Pick<Outgoing, "whenBusy" | "task">) =>
      update(({ draft, outbox }) => ({
        draft: BLANK,
        returned: undefined,
        outbox: [...outbox, { ...outgoing(draft), ...details }],
      })),
    /** Sends a message to a session, from any of its tabs, and leaves the message box alone. */
    post: (text: string) => update(({ outbox }) => ({ outbox: [...outbox, outgoing({ text, images: [] })] })),
    markQueued: (id: string) =>
      update(({ outbox }) => ({
        outbox: outbox.map((each) => (each.id === id ? { ...each, wasQueued: true } : each)),
      })),
    confirm: (id: string) => update(() => ({ outbox: without(id) })),
    /** Puts a message back in the box, in front of what is there. */
    takeBack(id: string) {
      const message = find(id);
      if (!message) return;
      const returned = { id, text: message.text, imageCount: message.images.length };
      update(({ draft }) => ({ draft: joined(message, draft), outbox: without(id), returned }));
    },
    /** The returned message has had its turn after all. It leaves the box, unless it has been edited. */
    dropReturned: () =>
      update(({ draft, returned }) => {
        const start = returned?.text ? `${returned.text}\n` : "";
        const rest = returned &&
          `${draft.text}\n`.startsWith(start) && {
            text: draft.text.slice(start.length),
            images: draft.images.slice(returned.imageCount),
          };
        return { draft: rest || draft, returned: undefined };
      }),
    /** The same user's writing on another page. */
    on: (otherPage: string) => actionsOn(user, otherPage),
  };
}

function outgoing(draft: Draft): Outgoing {
  return { ...draft, id: uniqueId(), sentAt: Date.now() };
}

/** One field's text, which is kept as a draft is. */
export function useKeptText(page: string): [text: string, setText: (text: string) => void] {
  const { draft, edit } = useDraft(page);
  return [draft.text, (text) => edit(() => ({ text, images: [] }))];
}
