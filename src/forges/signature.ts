import { createHmac, hash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import type { ForgeConfig } from "../config/forge-schema.ts";

/** Whether a webhook comes from the forge. GitLab sends the secret itself, and the others sign the body with it. */
export async function isFromForge(
  { type, webhookSecret }: ForgeConfig,
  headers: IncomingHttpHeaders,
  body: AsyncIterable<Buffer>,
): Promise<boolean> {
  if (webhookSecret === undefined) return false;
  if (type === "gitlab") return isSame(headers["x-gitlab-token"], webhookSecret);
  const signature = createHmac("sha256", webhookSecret);
  for await (const chunk of body) signature.update(chunk);
  return isSame(headers["x-hub-signature-256"], `sha256=${signature.digest("hex")}`);
}

function isSame(given: unknown, expected: string): boolean {
  return (
    typeof given === "string" &&
    timingSafeEqual(hash("sha256", given, "buffer"), hash("sha256", expected, "buffer"))
  );
}
