import type { ImageContent } from "@agentclientprotocol/sdk";
import { uniqueId } from "../../client/wire.ts";
import { dataUrlOf } from "../parts/data-url.ts";

const MAX_MEGABYTES = 5;
/** Together, in base64, they fit in one message. */
export const MAX_IMAGES = 4;
/** How each format begins, in base64. A file's name can say anything, and a model refuses a wrong type. */
const SIGNATURES = {
  "image/png": "iVBORw0K",
  "image/jpeg": "/9j/",
  "image/gif": "R0lGOD",
  "image/webp": "UklGR",
};

export interface Attachment {
  /** It begins with the time of attaching. */
  id: string;
  content: ImageContent & { type: "image" };
}

export async function readImage(file: File): Promise<Attachment> {
  if (file.size > MAX_MEGABYTES * 2 ** 20)
    throw new Error(`${file.name} is over ${MAX_MEGABYTES} MB. Attach a smaller one.`);
  const url = await dataUrlOf(file).catch(() => Promise.reject(new Error(`${file.name} cannot be read.`)));
  const data = url.replace(/^.*?,/, "");
  const [mimeType] = Object.entries(SIGNATURES).find(([, start]) => data.startsWith(start)) ?? [];
  const bitmap = mimeType && (await createImageBitmap(file).catch(() => undefined));
  if (!bitmap) throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image, or it is damaged.`);
  bitmap.close();
  return attachmentOf({ type: "image", mimeType, data });
}

export function attachmentOf(content: Attachment["content"]): Attachment {
  return { id: `${Date.now()} ${uniqueId()}`, content };
}
