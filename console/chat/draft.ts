import type { ContentBlock, ImageContent } from "@agentclientprotocol/sdk";
import type { AgentChatClient } from "../../client/index.ts";
import { IMAGE_TYPES } from "../content/block.tsx";

const MAX_IMAGE_MEGABYTES = 5;
/** Together, in base64, they fit in one message. */
export const MAX_IMAGES = 4;

/** A message that is being written. */
export interface Draft {
  text: string;
  images: (ImageContent & { type: "image" })[];
}

export const BLANK: Draft = { text: "", images: [] };

/** By session: what was written on the page that made it, for its own page to send. */
export const firstDrafts = new Map<string, Draft>();

export function isBlank({ text, images }: Draft): boolean {
  return text.trim() === "" && images.length === 0;
}

/** Rejects only if no turn began. Once one has, the conversation shows how it ends. */
export async function sendDraft(client: AgentChatClient, { text, images }: Draft): Promise<void> {
  if (images.length > 0 && !client.snapshot.acceptsImages)
    throw new Error("This agent takes no images. Remove them and send again.");
  const words: ContentBlock[] = text.trim() ? [{ type: "text", text: text.trim() }] : [];
  const before = client.snapshot.turns.at(-1)?.number;
  await client.sendMessage([...images, ...words]).catch((error) => {
    const last = client.snapshot.turns.at(-1);
    if (last?.number === before || !last?.error) throw error;
  });
}

export async function readImage(file: File): Promise<Draft["images"][number]> {
  if (!IMAGE_TYPES.includes(file.type))
    throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
  if (file.size > MAX_IMAGE_MEGABYTES * 2 ** 20)
    throw new Error(`${file.name} is over ${MAX_IMAGE_MEGABYTES} MB. Attach a smaller one.`);
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    reader.onload = resolve;
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
  return { type: "image", mimeType: file.type, data: String(reader.result).replace(/^.*?,/, "") };
}
