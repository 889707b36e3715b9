import { createHmac } from "node:crypto";
import http from "node:http";
import https from "node:https";
import { outwardAgent } from "../egress/dial.ts";

export interface Webhook {
  url: URL;
  /** The same at each attempt, so that the receiver can tell a repeat. */
  id: string;
  body: string;
  /** With none, it is not signed. */
  key?: Buffer;
}

/** Posts it, signed as Standard Webhooks says. A redirect is not followed. */
export async function postWebhook({ url, id, body, key }: Webhook, signal: AbortSignal) {
  const headers = { "content-type": "application/json", ...(key && signatureOf(id, body, key)) };
  const options = { method: "POST", headers, signal, agent: await outwardAgent(url) };
  return new Promise<{ status: number; retryAfter: number }>((resolve, reject) => {
    (url.protocol === "https:" ? https : http)
      .request(url, options, (response) => {
        resolve({ status: response.statusCode ?? 0, retryAfter: retryAfterIn(response.headers) });
        // Its body is of no use, and could be endless.
        response.destroy();
      })
      .on("error", reject)
      .end(body);
  });
}

function signatureOf(id: string, body: string, key: Buffer): http.OutgoingHttpHeaders {
  const timestamp = Math.floor(Date.now() / 1000);
  const signature = createHmac("sha256", key).update(`${id}.${timestamp}.`).update(body).digest("base64");
  return { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": `v1,${signature}` };
}

/**
 * The milliseconds that the receiver asks to be left alone for, or 0. `Retry-After` is seconds or a date.
 * A date is by the receiver's clock, which its `Date` header shows.
 */
function retryAfterIn({ "retry-after": value = "", date = "" }: http.IncomingHttpHeaders): number {
  if (/^\d+$/.test(value)) return Number(value) * 1000;
  return Math.max(0, timeOf(value) - (timeOf(date) || Date.now())) || 0;
}

/** HTTP's dates are all in GMT, though one of its three forms does not say so. NaN if it is no date. */
function timeOf(date: string): number {
  return /\d\d:\d\d:\d\d/.test(date) ? Date.parse(date.endsWith("GMT") ? date : `${date} GMT`) : Number.NaN;
}
