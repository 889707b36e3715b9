import { z } from "zod";
import { signingSecret } from "./callbacks-schema.ts";
import type { Problem } from "./error.ts";
import type { Settings } from "./schema.ts";
import { httpUrl } from "./values.ts";

export const EVENTS = ["approval.waiting", "run.done", "budget.spent", "schedule.paused"] as const;
export type EventType = (typeof EVENTS)[number];

const target = z.strictObject({
  url: httpUrl,
  events: z
    .array(z.enum(EVENTS))
    .min(1, "name an event, or remove this key to get them all")
    .default([...EVENTS]),
  format: z.enum(["json", "slack"]).default("json"),
  /** Signs `json`. Default: that of `callbacks`. */
  secret: signingSecret.optional(),
});

export const notificationsSchema = z.array(target).default([]);

export type NotificationTarget = z.output<typeof target>;

export function* unsignedNotifications({ notifications, callbacks }: Settings): Generator<Problem> {
  const message =
    'JSON is signed. Add a secret, as "openssl rand -base64 32" prints one, or set format: slack for a chat.';
  for (const [index, { format, secret = callbacks?.secret }] of notifications.entries())
    if (format === "json" && secret === undefined) yield { path: ["notifications", index], message };
}
