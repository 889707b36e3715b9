import { Option } from "commander";
import { WebSocket } from "ws";
import { type FetchOptions, fetchJson, fetchOk, routeOf } from "../client/chat/http.ts";
import { GatewayError, hasCode } from "../client/error.ts";
import type { ChatOptions } from "../client/index.ts";
import { labelOf, type Person } from "../client/users.ts";
import { MAX_MESSAGE_BYTES } from "../client/wire.ts";

/** The flags of a command that calls a running gateway. */
export interface RemoteFlags {
  url: string;
  json?: boolean;
}

type RouteOptions = FetchOptions & { query?: Record<string, unknown> };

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

/** One call to a REST route of the gateway at this address. */
export function callGateway<Body>(address: string, path: string, options: RouteOptions = {}): Promise<Body> {
  const { url, token } = remoteAt(address);
  return fetchJson<Body>(routeOf(url, path, options.query), { token, ...options }).catch(explained);
}

/** Calls a route of a session. The time limit is the gateway's own, since git can take minutes. */
export function callSession(
  address: string,
  id: string,
  route: string,
  options: RouteOptions,
): Promise<Response> {
  const { url, token } = remoteAt(address);
  const target = routeOf(url, `/v2/sessions/${encodeURIComponent(id.trim())}/${route}`, options.query);
  return fetchOk(target, { token, signal: null, ...options }).catch(explained);
}

/** Gives a function that spells a user for a table. Their own name comes first, since commands take that. */
export async function peopleAt(url: string): Promise<(user: string) => string> {
  const { users } = await callGateway<{ users: Person[] }>(url, "/v2/users").catch(() => ({ users: [] }));
  const labels = new Map(
    users.map((person) => [person.name, person.email ? labelOf(person) : person.displayName]),
  );
  return (user) => (labels.has(user) ? `${user} (${labels.get(user)})` : user);
}

/** Rethrows the error, with the fix that a command's user needs. */
export function explained(error: unknown): never {
  if (!hasCode(error, "unauthorized")) throw error;
  if (!process.env.ACP_GATEWAY_TOKEN)
    throw new GatewayError(error.code, "The gateway needs a token. Set ACP_GATEWAY_TOKEN.");
  // The rest is about headers.
  const [why] = error.message.split(" Send a valid");
  throw new GatewayError(error.code, `The gateway refused the token in ACP_GATEWAY_TOKEN. ${why}`);
}
