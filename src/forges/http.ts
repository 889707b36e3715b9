import { LRUCache } from "lru-cache";
import { EnvHttpProxyAgent, fetch } from "undici";
import { HOUR, MINUTE } from "../../client/durations.ts";
import { timeText } from "../../client/wording.ts";
import { Deadline } from "../async/waiting.ts";
import { clip } from "../audit.ts";
import { isRefusal, messageOf, Refusal } from "../rpc/errors.ts";

const TIMEOUT = 30_000;
const CACHE_BYTES = 16 * 2 ** 20;
const MAX_JSON_CHARACTERS = 32 * 2 ** 20;
const LOG_CHARACTERS = 64 * 1024;
/** A `Date` header has whole seconds, and takes a moment to arrive. */
const CLOCK_TOLERANCE = 3000;

const FIXES: Record<number, string> = {
  401: "The token is wrong or has expired. Have the operator replace it.",
  403: "Have the operator run acp-gateway check, which names a missing permission.",
  404: "Have the operator check the repository's url, forge.type and forge.apiUrl, and that the token's account may see it.",
};

interface Answer {
  status: number;
  headers: Headers;
  text: string;
}

/**
 * The HTTP under a forge's client, for one account on one forge. It asks conditionally, keeps to rate limits, and turns
 * every failure into a refusal. It never sends a request twice, since the first may have posted a comment.
 */
export class ForgeHttp {
  /** How far the forge's clock is ahead of this machine's. */
  clockOffset = 0;
  private limitedUntil = 0;
  private readonly dispatcher = new EnvHttpProxyAgent();
  private readonly cache = new LRUCache<string, Answer>({
    maxSize: CACHE_BYTES,
    sizeCalculation: ({ text }) => text.length + 1024,
  });

  constructor(
    private readonly secret: string | undefined,
    private readonly stopped: AbortSignal,
  ) {}

  /** Of an answer that is no JSON, such as a job's log, it gives only the end. */
  readonly fetch = async (url: string | URL, init: RequestInit = {}): Promise<Response> => {
    const target = new URL(url);
    if (Date.now() < this.limitedUntil) throw this.rateLimited(target);
    const { method = "GET" } = init;
    const known = method === "GET" ? this.cache.get(target.href) : undefined;
    const fresh = await this.send(target, init, known?.headers.get("etag"));
    const offset = Date.parse(fresh.headers.get("date") ?? "") - Date.now();
    if (!Number.isNaN(offset)) this.clockOffset = Math.abs(offset) > CLOCK_TOLERANCE ? offset : 0;
    const answer = known && fresh.status === 304 ? revalidated(known, fresh) : fresh;
    if (answer.status >= 300) throw this.refusalOf(`${method} ${target.pathname}`, target, answer);
    if (answer.headers.get("content-type")?.startsWith("text/html")) {
      const message = `${target.origin}${target.pathname} is a web page, and no API. Have the operator check forge.type and forge.apiUrl.`;
      throw new Refusal("forge_refused", message);
    }
    if (method === "GET" && answer.headers.has("etag") && !isFullLastPage(target, answer))
      this.cache.set(target.href, answer);
    // Octokit's paging reads the `url`, which a response of one's own lacks.
    return Object.defineProperty(new Response(answer.text || null, answer), "url", { value: target.href });
  };

  private async send(url: URL, init: RequestInit, etag?: string | null): Promise<Answer> {
    const { dispatcher } = this;
    using limit = new Deadline(TIMEOUT, () => new Error(`no answer in ${TIMEOUT / 1000} s`), this.stopped);
    try {
      const response = await fetch(url, {
        method: init.method,
        body: typeof init.body === "string" ? init.body : undefined,
        headers: { ...Object.fromEntries(new Headers(init.headers)), ...(etag && { "if-none-match": etag }) },
        // Otherwise fetch adds a `Cache-Control: no-cache` to a conditional request.
        cache: "force-cache",
        signal: limit.signal,
        dispatcher,
      });
      const headers = new Headers([...response.headers]);
      let text = "";
      const decoder = new TextDecoder();
      for await (const chunk of response.body ?? []) {
        text += decoder.decode(chunk, { stream: true });
        if (!isJson(headers)) text = text.slice(-LOG_CHARACTERS);
        else if (text.length > MAX_JSON_CHARACTERS) throw new Error("its answer is over 32 MB");
      }
      return { status: response.status, headers, text };
    } catch (error) {
      const cause = messageOf((error instanceof Error && error.cause) || error);
      throw new Refusal(
        "forge_unavailable",
        `The forge at ${url.host} cannot be reached: ${cause}. Try again.`,
      );
    }
  }

  private refusalOf(request: string, url: URL, answer: Answer): Refusal {
    const { status, headers } = answer;
    const pause = pauseAfter(answer, Date.now() + this.clockOffset);
    if (pause !== undefined) {
      this.limitedUntil = Date.now() + Math.min(Math.max(pause, 1000), HOUR);
      return this.rateLimited(url);
    }
    const said = isJson(headers) ? `: ${clip(this.withoutSecret(answer.text.trim()))}` : "";
    const message = `The forge at ${url.host} answered ${request} with ${status}${said}.`;
    if (status >= 500) return new Refusal("forge_unavailable", `${message} Try again.`);
    return new Refusal("forge_refused", `${message} ${FIXES[status] ?? ""}`.trim(), { status });
  }

  private rateLimited({ host }: URL): Refusal {
    const retryAfterMs = this.limitedUntil - Date.now();
    const until = timeText(Math.ceil(this.limitedUntil / MINUTE) * MINUTE);
    const message = `The forge at ${host} limits the gateway's requests. Try again after ${until}.`;
    return new Refusal("forge_unavailable", message, { retryAfterMs });
  }

  private withoutSecret(text: string): string {
    return this.secret ? text.replaceAll(this.secret, "[removed]") : text;
  }
}

/** A `catch` for a request to which these statuses are an answer, and no failure. */
export function ifStatus(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!isRefusal(error, "forge_refused") || !statuses.includes((error.data as { status: number }).status))
      throw error;
  };
}

export const ifGone = ifStatus(404, 410);

function revalidated(known: Answer, { headers }: Answer): Answer {
  const link = headers.get("link");
  return link ? { ...known, headers: new Headers({ ...Object.fromEntries(known.headers), link }) } : known;
}

/** An ETag is of the body alone, so such a page would be "not modified" also once another follows it. */
function isFullLastPage({ searchParams }: URL, { headers, text }: Answer): boolean {
  const size = Number(searchParams.get("per_page") ?? Number.POSITIVE_INFINITY);
  return (
    text.startsWith("[") && !headers.get("link")?.includes('rel="next"') && JSON.parse(text).length >= size
  );
}

/** For how long the forge wants to be left alone. GitHub says so with a 403 too, and sometimes with no header. */
function pauseAfter({ status, headers, text }: Answer, now: number): number | undefined {
  if (status !== 403 && status !== 429) return undefined;
  const seconds = (name: string) => Number(headers.get(name) ?? headers.get(`x-${name}`) ?? Number.NaN);
  if (seconds("retry-after") >= 0) return seconds("retry-after") * 1000;
  if (seconds("ratelimit-remaining") === 0) return seconds("ratelimit-reset") * 1000 - now || MINUTE;
  return status === 429 || /rate limit/i.test(text) ? MINUTE : undefined;
}

function isJson(headers: Headers): boolean {
  return /\bjson\b/.test(headers.get("content-type") ?? "");
}
