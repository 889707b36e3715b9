export interface Target {
  url: URL;
  headers: Headers;
}

/** What a balancer or a gateway says when it is worth asking again. */
const PASSING = new Set([408, 429, 502, 503, 504]);

export function isPassing({ status }: Response): boolean {
  return PASSING.has(status);
}

/** One HTTP request, which is given up when it has been silent for too long, or its owner stops. */
export class Attempt {
  wentSilent = false;
  private readonly controller = new AbortController();
  private timer?: ReturnType<typeof setTimeout>;

  constructor(
    private readonly silenceTimeout: number,
    private readonly owner: AbortSignal,
  ) {
    owner.addEventListener("abort", this.end);
  }

  fetch({ url, headers }: Target, more: Record<string, string>, init: RequestInit = {}): Promise<Response> {
    this.owner.throwIfAborted();
    this.heard();
    const { signal } = this.controller;
    return fetch(url, { ...init, headers: { ...Object.fromEntries(headers), ...more }, signal });
  }

  heard(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      this.wentSilent = true;
      this.end();
    }, this.silenceTimeout);
  }

  readonly end = (): void => {
    clearTimeout(this.timer);
    this.owner.removeEventListener("abort", this.end);
    this.controller.abort();
  };
}
