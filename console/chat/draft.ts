import type { ContentBlock } from "@agentclientprotocol/sdk";
import { MINUTE } from "../../client/durations.ts";
import type { WhenBusy } from "../../client/sessions.ts";
import type { Task } from "../api/start-run.ts";
import type { Attachment } from "./attachment.ts";

/** A message that is being written. */
export interface Draft {
  text: string;
  images: Attachment[];
}

/** A message that has left the box, and has no turn or run yet. */
export interface Outgoing extends Draft {
  /** By this the gateway knows a message that is sent again. */
  id: string;
  sentAt: number;
  whenBusy?: WhenBusy;
  /** It was seen in the session's queue. */
  wasQueued?: boolean;
  /** On Compare, what it was sent with. */
  task?: Task;
}

export const BLANK: Draft = { text: "", images: [] };

export function isBlank({ text, images }: Draft): boolean {
  return text.trim() === "" && images.length === 0;
}

/** Opening a page should not set an agent to work on a message that went astray long ago. */
export function isOverdue({ sentAt }: Outgoing): boolean {
  return sentAt < Date.now() - MINUTE;
}

export function contentOf({ text, images }: Draft): ContentBlock[] {
  const words: ContentBlock[] = text.trim() ? [{ type: "text", text }] : [];
  return [...images.map(({ content }) => content), ...words];
}

export function joined(first: Draft, second: Draft): Draft {
  const text = [first.text, second.text].filter(Boolean).join("\n");
  return { text, images: [...first.images, ...second.images] };
}
