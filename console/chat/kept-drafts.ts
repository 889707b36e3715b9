import { clear, delMany, getMany, keys, set } from "idb-keyval";
import { DAY } from "../../client/durations.ts";
import type { Attachment } from "./attachment.ts";
import { BLANK, type Draft, joined } from "./draft.ts";

/*
 * Drafts outlive their page and a reload, but not the tab. The text is in sessionStorage. Images are too large
 * for that, so they are in IndexedDB. Where the browser refuses to store either, it is still kept in memory.
 */

const KEY = "acp-gateway.drafts";
/** A tab that is closed leaves its images behind. */
const IMAGE_LIFETIME_MS = DAY;

export interface Kept {
  draft: Draft;
  /** It has left the message box, and the gateway does not have it yet. */
  sending?: Draft;
}

type Stored = [place: string, text: string, imageIds: string[]][];

export const NOTHING: Kept = { draft: BLANK };
const places = new Map<string, Kept>();
const listeners = new Set<() => void>();

export function keptAt(place: string): Kept {
  return places.get(place) ?? NOTHING;
}

export function keep(place: string, kept: Kept): void {
  const before = imageIds();
  places.set(place, kept);
  for (const listener of listeners) listener();
  const now = imageIds();
  for (const image of whole(kept).images) if (!before.includes(image.id)) set(image.id, image).catch(ignore);
  const unused = before.filter((id) => !now.includes(id));
  if (unused.length > 0) delMany(unused).catch(ignore);
  saveTexts();
}

export function subscribeToDrafts(listener: () => void): () => void {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** With what was being sent put back in front. */
export function whole({ draft, sending }: Kept): Draft {
  return sending ? joined(sending, draft) : draft;
}

export async function loadDrafts(): Promise<void> {
  const stored: Stored = JSON.parse(sessionStorage.getItem(KEY) ?? "[]");
  for (const [place, text, ids] of stored) {
    const found = await getMany<Attachment | undefined>(ids).catch(() => []);
    places.set(place, { draft: { text, images: found.flatMap((image) => image ?? []) } });
  }
  const isStale = (id: string) => Number.parseInt(id, 10) < Date.now() - IMAGE_LIFETIME_MS;
  keys<string>()
    .then((ids) => delMany(ids.filter((id) => isStale(id) && !imageIds().includes(id))))
    .catch(ignore);
}

export async function forgetDrafts(): Promise<void> {
  places.clear();
  saveTexts();
  await clear().catch(ignore);
}

function saveTexts(): void {
  const stored = [...places].flatMap(([place, kept]): Stored => {
    const { text, images } = whole(kept);
    return text || images.length > 0 ? [[place, text, images.map(({ id }) => id)]] : [];
  });
  try {
    sessionStorage.removeItem(KEY);
    if (stored.length > 0) sessionStorage.setItem(KEY, JSON.stringify(stored));
  } catch {
    // It is over the browser's quota.
  }
}

function imageIds(): string[] {
  return [...places.values()].flatMap((kept) => whole(kept).images.map(({ id }) => id));
}

function ignore(): void {}
