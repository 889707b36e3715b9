import { StringDecoder } from "node:string_decoder";
import { createParser, type EventSourceParser } from "eventsource-parser";
import { fieldsOf, type Params, stringOf, textOf } from "../rpc/message.ts";
import { billedUsdOf, countsOf } from "./counts.ts";
import { type Estimate, MAX_OUTPUT, tokensIn } from "./estimate.ts";
import { extraSteps, type Format, USAGE_FORMATS } from "./formats.ts";
import type { Counts, Measure, Terms } from "./prices.ts";

/** The most characters that are held of one event, or of a body that is not a stream of events. */
const MAX_MESSAGE = 8 * 2 ** 20;

/** Reads a provider's answer as it arrives, and works out what the call has used. */
export class ModelAnswer {
  /** What the provider says went wrong, if it does. A stream that began well can end so. */
  error?: string;
  private readonly decoder = new StringDecoder("utf8");
  /** Absent if the answer is one JSON text, which `body` then collects. */
  private readonly events?: EventSourceParser;
  private body = "";
  /** Characters since the last message that held none: cut short, too long or not JSON. */
  private unread = 0;
  private format?: Format;
  private readonly usage: Params = {};
  private readonly about: Terms & Pick<Measure, "model"> = {};
  private readonly searches = new Set<string>();
  private isFinal = false;
  private written = 0;

  constructor(contentType = "") {
    if (!/^text\/event-stream/i.test(contentType)) return;
    this.events = createParser({
      maxBufferSize: MAX_MESSAGE,
      onEvent: ({ data }) => this.parse(data),
      onError: ({ type }) => type === "max-buffer-size-exceeded" && this.events?.reset(),
    });
  }

  write(chunk: Uint8Array): void {
    const text = this.decoder.write(chunk);
    this.unread += text.length;
    if (this.events) this.events.feed(text);
    else if (this.body.length <= MAX_MESSAGE) this.body += text;
  }

  end(): void {
    // The last event may lack its blank line.
    if (this.events) this.events.feed("\n\n");
    else this.parse(this.body);
  }

  /** A provider does not bill a call that failed before its model had read or written anything. */
  async isBilled(): Promise<boolean> {
    const { error, written, format, usage } = this;
    if (error === undefined || written > 0) return true;
    const { input_tokens, output_tokens } = format ? await countsOf(usage, format) : ({} as Counts);
    return Boolean(input_tokens || output_tokens);
  }

  /**
   * What the call has used so far. A provider also bills a call that was cut before it gave its counts, so the
   * input is then the `expected` one, and the output is estimated from its length.
   */
  async measure(
    { terms, isSearch }: Estimate,
    upstream: string | undefined,
    expected: () => Counts,
  ): Promise<Measure & { isExact: boolean }> {
    const { format, usage } = this;
    if (isSearch) return { counts: expected(), isExact: false };
    const counts = format ? await countsOf(usage, format, upstream) : {};
    // Some compatible servers give zeros in place of counts.
    const isExact = this.isFinal && Boolean(counts.input_tokens && (counts.output_tokens || !this.written));
    if (!counts.input_tokens) Object.assign(counts, expected());
    // An answer that is too long to read may hold an image.
    const written = tokensIn(this.written) + Math.min(MAX_OUTPUT, tokensIn(this.unread));
    if (!isExact && !(this.isFinal && counts.output_tokens))
      counts.output_tokens = Math.max(counts.output_tokens ?? 0, written);
    if (this.searches.size > 0) counts.web_searches ||= this.searches.size;
    const extras = [];
    for (const { model, ...step } of extraSteps(usage))
      if (format) extras.push({ model: textOf(model), counts: await countsOf(step, format) });
    return { ...terms, ...this.about, counts, extras, billedUsd: billedUsdOf(usage), isExact };
  }

  private parse(json: string): void {
    try {
      // Google streams one long array when it is not asked for events.
      for (const message of [JSON.parse(json)].flat()) this.read(fieldsOf(message));
      this.unread = 0;
    } catch {
      // Text that is not JSON, or is nested too deep to measure, stays unread and must not fail the call.
    }
  }

  private read(message: Params): void {
    const error = message.error ?? fieldsOf(message.response).error ?? (message.type === "error" && message);
    if (error) this.error = stringOf(fieldsOf(error).message ?? error);
    this.format ??= USAGE_FORMATS.find((format) => format.read(message));
    const reading = this.format?.read(message);
    if (!reading) return;
    const { usage, output, searches = [], isFinal, ...about } = reading;
    for (const [name, count] of Object.entries(fieldsOf(usage))) this.usage[name] = count ?? this.usage[name];
    for (const [name, value] of Object.entries(about))
      if (textOf(value)) Object.assign(this.about, { [name]: value });
    for (const search of searches) this.searches.add(search);
    this.isFinal ||= isFinal;
    this.written += stringOf(output ?? "").length;
  }
}
