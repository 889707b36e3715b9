import { connect, type Socket } from "node:net";
import { Deferred, ignore } from "../../src/async/waiting.ts";

/*
 * Just enough HTTP/1.1 for ASCII bodies. Node's own client spends more on each chunk of a response than a server
 * does, so with it a server that sends one event to a chunk is measured by the client's speed.
 */

const MAX_POSTS = 64;

interface Exchange {
  onStatus(status: number): void;
  onBody(text: string): void;
  onEnd(): void;
}

/** One socket, with one request at a time. */
class HttpSocket {
  readonly socket: Socket;
  private exchange?: Exchange;
  private unread = "";
  /** What comes next: the head, the line before a chunk, or this many characters of the body. */
  private next: "head" | "size" | number = "head";
  private isChunked = false;

  constructor(private readonly url: URL) {
    this.socket = connect({ host: url.hostname, port: Number(url.port), noDelay: true });
    this.socket.on("data", (data) => this.read(data.toString("latin1"))).on("error", ignore);
  }

  send(method: string, path: string, headers: string, body: string, exchange: Exchange): void {
    this.exchange = exchange;
    const head = `${method} ${path} HTTP/1.1\r\nhost: ${this.url.host}\r\n${headers}`;
    this.socket.write(`${head}content-length: ${body.length}\r\n\r\n${body}`);
  }

  private read(data: string): void {
    const text = this.unread + data;
    let at = 0;
    for (let used = this.step(text, at); used > at; used = this.step(text, at)) at = used;
    this.unread = text.slice(at);
  }

  /** Reads one part, if it has arrived, and gives the place after it. */
  private step(text: string, at: number): number {
    if (typeof this.next === "number") {
      const part = text.slice(at, at + this.next);
      this.next -= part.length;
      this.exchange?.onBody(part);
      if (this.next === 0 && this.isChunked) this.next = "size";
      else if (this.next === 0) this.end();
      return at + part.length;
    }
    // A chunk's line follows the line break that ends the chunk before it.
    const ending = this.next === "head" ? "\r\n\r\n" : "\r\n";
    const end = text.indexOf(ending, at + 1);
    if (end < 0) return at;
    const line = text.slice(at, end).trim();
    if (this.next === "head") this.begin(line);
    else this.next = Number.parseInt(line, 16);
    if (this.next === 0) this.end();
    return end + ending.length;
  }

  private begin(head: string): void {
    this.exchange?.onStatus(Number(head.slice(9, 12)));
    this.isChunked = /^transfer-encoding: chunked/im.test(head);
    this.next = this.isChunked ? "size" : Number(/^content-length: (\d+)/im.exec(head)?.[1] ?? 0);
  }

  private end(): void {
    this.next = "head";
    this.exchange?.onEnd();
  }
}

/** Requests to one server, on sockets that are kept open. */
class Pool {
  private readonly idle: HttpSocket[] = [];
  private readonly waiting: (() => void)[] = [];
  private busy = 0;

  constructor(private readonly url: URL) {}

  send(method: string, path: string, body: string, onAnswer: (body: string) => void): void {
    if (this.busy >= MAX_POSTS) {
      this.waiting.push(() => this.send(method, path, body, onAnswer));
      return;
    }
    let http = this.idle.pop();
    while (http && !http.socket.writable) http = this.idle.pop();
    const used = http ?? new HttpSocket(this.url);
    const headers = body ? "content-type: application/json\r\naccept: application/json\r\n" : "";
    let answer = "";
    this.busy++;
    used.send(method, path, headers, body, {
      onStatus: ignore,
      onBody: (text) => {
        answer += text;
      },
      onEnd: () => {
        this.busy--;
        this.idle.push(used);
        this.waiting.shift()?.();
        onAnswer(answer);
      },
    });
  }
}

const pools = new Map<string, Pool>();

export function send(
  method: string,
  base: string,
  path: string,
  body = "",
  onAnswer: (body: string) => void = ignore,
) {
  const pool = pools.get(base) ?? new Pool(new URL(base));
  pools.set(base, pool);
  pool.send(method, path, body, onAnswer);
}

/** Opens an event stream, and hands on the data of each event. */
export function openEvents(base: string, path: string, onData: (data: string) => void): Promise<Socket> {
  const http = new HttpSocket(new URL(base));
  const opened = new Deferred<Socket>();
  let unfinished = "";
  http.send("GET", path, "accept: text/event-stream\r\n", "", {
    onStatus: (status) =>
      status === 200 ? opened.resolve(http.socket) : opened.reject(new Error(`GET ${path}: ${status}`)),
    onBody(text) {
      if (!text.includes("\n")) {
        unfinished += text;
        return;
      }
      const lines = (unfinished + text).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data:")) onData(line.slice(5));
    },
    onEnd: ignore,
  });
  return opened.promise;
}
