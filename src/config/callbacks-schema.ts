import { z } from "zod";
import { matchesWildcard } from "./wildcard.ts";

/** The least that Standard Webhooks allows. */
const MIN_KEY_BYTES = 24;

const urlPattern = z
  .string()
  .trim()
  .refine((text) => plainUrl(text)?.search === "", "Write an http or https URL with no login or query.");

export const signingSecret = z
  .string()
  .trim()
  .refine(
    (text) => z.base64().safeParse(withoutPrefix(text)).success && signingKeyOf(text).length >= MIN_KEY_BYTES,
    `Write ${MIN_KEY_BYTES} random bytes or more in base64, as "openssl rand -base64 32" prints them.`,
  );

export const callbacksSchema = z.strictObject({ urls: z.array(urlPattern), secret: signingSecret });

/**
 * An entry of `urls` allows its path and all below it, with any query. Host and path are matched apart, so
 * that a `*` in one never reaches into the other.
 */
export function isCallbackAllowed(callbacks: { urls: string[] } | undefined, text: string): boolean {
  const url = plainUrl(text);
  // A receiver may decode these, and so climb out of the allowed path.
  if (!url || /%2f|%5c|\.\.;/i.test(url.pathname)) return false;
  return (callbacks?.urls ?? []).some((entry) => {
    const { protocol, hostname, port, pathname } = new URL(entry);
    const isSameServer =
      protocol === url.protocol && port === url.port && matchesWildcard(hostname, url.hostname);
    return isSameServer && matchesWildcard(pathname.replace(/\/?$/, "/*"), `${url.pathname}/`);
  });
}

export function signingKeyOf(text: string): Buffer {
  return Buffer.from(withoutPrefix(text), "base64");
}

function withoutPrefix(text: string): string {
  return text.replace(/^whsec_/, "");
}

function plainUrl(text: string): URL | undefined {
  const url = URL.canParse(text) && !text.includes("\0") ? new URL(text) : undefined;
  return url && /^https?:$/.test(url.protocol) && !url.username && !url.password ? url : undefined;
}
