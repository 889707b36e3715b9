import { clear, delMany, getMany, keys, set } from "idb-keyval";
import { DAY } from "../../client/durations.ts";
import { type Attachment, attachmentOf } from "./attachment.ts";
import { BLANK, type Draft, isBlank, type Outgoing } from "./draft.ts";

/*
 * Drafts outlive their page and a reload, but not the tab. The text is in sessionStorage. Images are too large
 * for that, so they are in IndexedDB. Where the browser refuses to store either, it is still kept in memory.
 */

const KEY = "acp-gateway.drafts";
/** A tab that is closed leaves its images behind. */
const IMAGE_LIFETIME_MS = DAY;

export interface Kept {
  draft: Draft;
  /** Oldest first. */
  outbox: Outgoing[];
  /** The message that was last put back at the start of the box. It may yet turn out to have arrived. */
  returned?: { id: string; text: string; imageCount: number };
}

type Stored<Message> = Omit<Message, "images"> & { images: string[] };
type StoredPlace = Pick<Kept, "returned"> & {
  place: string;
  draft: Stored<Draft>;
  outbox: Stored<Outgoing>[];
};

const NOTHING: Kept = { draft: BLANK, outbox: [] };
const places = new Map<string, Kept>();
const listeners = new Set<() => void>();

export function keptAt(place: string): Kept {
  return places.get(place) ?? NOTHING;
}

export function keep(place: string, kept: Kept): void {
  const before = images();
  places.set(place, kept);
  for (const listener of listeners) listener();
  const now = images();
  for (const image of now) if (!before.includes(image)) void saveImage(image);
  const unused = before.filter((image) => !now.includes(image));
  if (unused.length > 0) delMany(unused.map(({ id }) => id)).catch(ignore);
  saveTexts();
}

export function subscribeToDrafts(listener: () => void): () => void {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

export async function loadDrafts(): Promise<void> {
  const stored: StoredPlace[] = JSON.parse(sessionStorage.getItem(KEY) ?? "[]");
  // A tab that is reloaded across an upgrade may hold another format.
  for (const { place, draft, outbox, returned } of stored.filter((each) => each.outbox))
    places.set(place, {
      draft: await withImages(draft),
      outbox: await Promise.all(outbox.map(withImages)),
      returned,
    });
  saveTexts();
  keys<string>()
    .then((ids) => delMany(ids.filter(isStale)))
    .catch(ignore);
  // Meanwhile another tab may have taken this one's old images for those of a closed tab.
  addEventListener("focus", () => {
    for (const image of images()) if (isStale(image.id)) void saveImage(image);
  });
}

export async function forgetDrafts(): Promise<void> {
  places.clear();
  saveTexts();
  await clear().catch(ignore);
}

/** A duplicated tab starts with the first tab's ids. It takes copies, so that neither deletes what the other needs. */
async function withImages<Message extends Stored<Draft>>(message: Message) {
  const found = await getMany<Attachment | undefined>(message.images).catch(() => []);
  const images = found.flatMap((image) => (image ? attachmentOf(image.content) : []));
  await Promise.all(images.map(saveImage));
  return { ...message, images };
}

function withImageIds<Message extends Draft>(message: Message): Stored<Message> {
  return { ...message, images: message.images.map(({ id }) => id) };
}

function saveTexts(): void {
  const stored = [...places].flatMap(([place, { draft, outbox, returned }]): StoredPlace[] =>
    isBlank(draft) && outbox.length === 0
      ? []
      : [{ place, draft: withImageIds(draft), outbox: outbox.map(withImageIds), returned }],
  );
  try {
    sessionStorage.removeItem(KEY);
    if (stored.length > 0) sessionStorage.setItem(KEY, JSON.stringify(stored));
  } catch {
    // It is over the browser's quota.
  }
}

function saveImage(image: Attachment): Promise<void> {
  return set(image.id, image).catch(ignore);
}

function images(): Attachment[] {
  return [...places.values()].flatMap(({ draft, outbox }) =>
    [draft, ...outbox].flatMap(({ images }) => images),
  );
}

function isStale(imageId: string): boolean {
  return Number.parseInt(imageId, 10) < Date.now() - IMAGE_LIFETIME_MS;
}

function ignore(): void {}
