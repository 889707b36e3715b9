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
      if (message) update(({ draft }) => ({ draft: joined(message, draft), outbox: without(id) }));
    },
    /** The same user's writing on another page. */
    on: (otherPage: string) => actionsOn(user, otherPage),
  };
}

function outgoing(draft: Draft): Outgoing {
  return { ...draft, id: uniqueId(), sentAt: Date.now() };
}
