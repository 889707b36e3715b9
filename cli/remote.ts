import { Option } from "commander";
import { WebSocket } from "ws";
import { routeOf } from "../client/chat/http.ts";
import { GatewayError, hasCode } from "../client/error.ts";
import type { ChatOptions } from "../client/index.ts";
import { MAX_MESSAGE_BYTES } from "../src/rpc/limits.ts";

/** As in a browser, what one message settles runs before the next message is handled. */
class OrderlySocket extends WebSocket {
  constructor(url: string, protocols: string[]) {
    super(url, protocols, { allowSynchronousEvents: false, maxPayload: 2 * MAX_MESSAGE_BYTES });
  }
}

export function urlOption(): Option {
  return new Option("--url <url>", "the gateway; its token is read from ACP_GATEWAY_TOKEN")
    .env("ACP_GATEWAY_URL")
    .default("http://127.0.0.1:2468");
}

/** The token comes from the environment, since other users of a machine can read a command line. */
export function remoteAt(url: string): ChatOptions {
  return {
    url: routeOf(url, "").href.replace(/\/(acp|ui|v[12]\/rpc)?$/, ""),
    token: process.env.ACP_GATEWAY_TOKEN?.trim() || undefined,
    WebSocket: OrderlySocket,
  };
}

/** Rethrows the error, with the fix that a command's user needs. */
export function explained(error: unknown): never {
  if (!hasCode(error, "unauthorized")) throw error;
  const cause = process.env.ACP_GATEWAY_TOKEN ? "refused the token in" : "needs a token. Set";
  throw new GatewayError(error.code, `The gateway ${cause} ACP_GATEWAY_TOKEN.`);
}
