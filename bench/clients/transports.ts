import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import {
  Agent,
  type ClientRequest,
  type IncomingMessage,
  type OutgoingHttpHeaders,
  request,
} from "node:http";
import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { WebSocket } from "ws";
import { ignore } from "../../src/async/waiting.ts";
import { LineSplitter } from "../../src/rpc/lines.ts";
import { Client } from "./client.ts";
import { openEvents, send } from "./http.ts";

export interface Program {
  command: string;
  args: string[];
  env: Record<string, string>;
}

const posts = new Agent({ keepAlive: true, maxSockets: 64, noDelay: true, timeout: 60_000 });

export function overPipe({ command, args, env }: Program, cwd: string): Promise<Client> {
  const child: ChildProcess = spawn(command, args, { env, cwd, stdio: ["pipe", "pipe", "ignore"] });
  return new Client((receive) => {
    readLines(child.stdout as Readable, receive);
    return { send: (message) => child.stdin?.write(`${message}\n`), close: () => child.kill() };
  }).start();
}

/** POSTs and one event stream at `/v1/acp/<id>`, which the peer and the gateway both serve. */
export async function overRpc(base: string, agent: string, laterBase = base): Promise<Client> {
  const path = `/v1/acp/${randomUUID()}`;
  let [server, query] = [base, `?agent=${agent}`];
  let stream: Socket | undefined;
  let deliver: (message: string) => void = ignore;
  const client = await new Client((receive) => {
    deliver = receive;
    return {
      send: (message) => send("POST", server, path + query, message, (body) => body && receive(body)),
      close() {
        stream?.destroy();
        send("DELETE", server, path);
      },
    };
  }).start();
  [server, query] = [laterBase, ""];
  stream = await openEvents(server, path, deliver);
  return client;
}

export async function overAcpHttp(base: string, agent: string): Promise<Client> {
  const url = `${base}/acp?agent=${agent}`;
  const headers: OutgoingHttpHeaders = {};
  const streams = new Map<string | undefined, Promise<ClientRequest>>();
  return new Client((receive) => ({
    async send(message, sessionId) {
      const own = { ...headers, ...(sessionId && { "acp-session-id": sessionId }) };
      const isFirst = !headers["acp-connection-id"];
      if (!isFirst && !streams.has(sessionId)) streams.set(sessionId, listen(url, own, receive));
      await streams.get(sessionId);
      const response = await post(url, message, own);
      headers["acp-connection-id"] ??= response.headers["acp-connection-id"];
      const body = await text(response);
      if (body) receive(body);
    },
    close() {
      for (const stream of streams.values()) void stream.then((open) => open.destroy());
    },
  })).start();
}

export async function overWebSocket(base: string, agent: string, token?: string): Promise<Client> {
  const headers = token === undefined ? {} : { authorization: `Bearer ${token}` };
  const socket = new WebSocket(`${base.replace("http", "ws")}/acp?agent=${agent}`, { headers });
  await once(socket, "open");
  return new Client((receive) => {
    socket.on("message", (data) => receive(data.toString()));
    return { send: (message) => socket.send(message), close: () => socket.close() };
  }).start();
}

function post(url: string, body: string, more: OutgoingHttpHeaders = {}): Promise<IncomingMessage> {
  const headers = { "content-type": "application/json", accept: "application/json", ...more };
  return new Promise((resolve, reject) =>
    request(url, { method: "POST", headers, agent: posts }, resolve).on("error", reject).end(body),
  );
}

async function listen(
  url: string,
  more: OutgoingHttpHeaders,
  receive: (message: string) => void,
): Promise<ClientRequest> {
  const stream = request(url, { headers: { accept: "text/event-stream", ...more }, agent: false }).end();
  const [response] = (await once(stream, "response")) as [IncomingMessage];
  if (response.statusCode !== 200) throw new Error(`GET ${url}: ${await text(response)}`);
  stream.on("error", ignore);
  readLines(response.on("error", ignore), (line) => line.startsWith("data:") && receive(line.slice(5)));
  return stream;
}

function readLines(input: Readable, line: (text: string) => void): void {
  const lines = new LineSplitter({ line, oversize: ignore });
  input.on("data", (chunk: Buffer) => lines.push(chunk));
}
