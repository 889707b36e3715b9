import { useSyncExternalStore } from "react";
import type { AgentChatStore, ChatOptions } from "../../client/index.ts";
import { refresh } from "../api/queries.ts";
import { prefetchSession } from "../api/sessions.ts";
import { Delivery } from "./delivery.ts";
import { newChatStore } from "./use-chat.ts";
import type { Written } from "./use-draft.ts";

/* The session that New chat is making. It is kept outside the page, so that it goes on when the user looks elsewhere. */

export interface Opening {
  options: Pick<ChatOptions, "agent" | "cwd" | "repository" | "ref">;
  /** The choices in New chat's address, for a user who comes back to it. */
  parameters: Record<string, string | undefined>;
  /** New chat's. Its outbox has the first message, if there is one. */
  written: Written;
  sends: boolean;
  store: AgentChatStore;
  state:
    | { type: "working" }
    | { type: "failed"; error: Error }
    | { type: "ready"; sessionId: string; error?: Error };
}

let current: Opening | undefined;
let enter: ((sessionId: string) => void) | undefined;
const listeners = new Set<() => void>();

export function useOpening(): Opening | undefined {
  return useSyncExternalStore(subscribe, () => current);
}

/** For New chat while it is on the screen, which then goes to the session. Gives the function to call on leaving. */
export function whenOpened(listener: (sessionId: string) => void): () => void {
  enter = listener;
  return () => {
    enter = undefined;
    // The page has shown it, so it is no news on the next.
    if (current?.state.type === "failed") endOpening();
  };
}

export async function openSession(wish: Omit<Opening, "store" | "state">): Promise<void> {
  endOpening();
  if (wish.sends) wish.written.submit();
  const opening: Opening = { ...wish, store: newChatStore(wish.options), state: { type: "working" } };
  const { client } = opening.store;
  show(opening);
  try {
    await client.connect();
    const sessionId = String(client.snapshot.sessionId);
    // Its page then has a message box at once, and no key that is pressed meanwhile goes astray.
    await prefetchSession(sessionId);
    if (current !== opening) return;
    finish(opening, sessionId);
  } catch (error) {
    if (current !== opening) return;
    takeAllBack(wish.written);
    show({ ...opening, state: { type: "failed", error: error as Error } });
  }
}

/** Cancels it if it is at work, and forgets it. */
export function endOpening(): void {
  if (current?.state.type === "working") takeAllBack(current.written);
  if (current?.state.type !== "ready") current?.store.client.close();
  show(undefined);
}

function takeAllBack(written: Written): void {
  for (const { id } of written.read().outbox) written.takeBack(id);
}

function finish(opening: Opening, sessionId: string): void {
  const { store, written } = opening;
  const inSession = written.on(sessionId);
  inSession.update(() => ({
    outbox: written.read().outbox.map((first) => ({ ...first, sentAt: Date.now() })),
  }));
  written.update(() => ({ outbox: [] }));
  refresh("sessions");
  if (enter) {
    endOpening();
    enter(sessionId);
    return;
  }
  const state = { type: "ready", sessionId } as const;
  show({ ...opening, state });
  const close = new Delivery(store.client, inSession, (error) => {
    if (current?.store === store) show({ ...opening, state: { ...state, error } });
  }).start();
  close();
}

function show(opening: Opening | undefined): void {
  current = opening;
  for (const listener of listeners) listener();
}

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}
