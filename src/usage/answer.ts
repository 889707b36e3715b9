import type { IncomingHttpHeaders } from "node:http";
import { fieldsOf, type Params, stringOf } from "../rpc/message.ts";
import { BodyReader } from "./body.ts";
import { type Format, USAGE_FORMATS } from "./formats.ts";
import { type Counts, loadCatalog, type Measure } from "./prices.ts";

/** The providers' own rule of thumb. */
const CHARACTERS_PER_TOKEN = 4;

/** Works out what a call used from the provider's answer. */
export class ModelAnswer {
  private readonly body: BodyReader;
  private readonly usage: Params = {};
  private readonly about: Pick<Measure, "model" | "serviceTier"> = {};
  private format?: Format;
  private isFinal = false;
  private written = 0;
  private complaint?: string;

  constructor(headers: IncomingHttpHeaders) {
    this.body = new BodyReader(headers, (message) => this.read(fieldsOf(message)));
  }

  write(chunk: Uint8Array): void {
    this.body.write(chunk);
  }

  /** A provider also bills a call that was cut before it gave its counts, so those are estimated. */
  async measure(requestBytes: number): Promise<Measure> {
    await this.body.end();
    const counts = await this.reported();
    if (counts && this.isFinal) return { ...this.about, counts };
    const input_tokens = counts?.input_tokens || estimate(requestBytes);
    const output_tokens = Math.max(counts?.output_tokens ?? 0, estimate(this.written + this.body.unread));
    return { ...this.about, counts: { ...counts, input_tokens, output_tokens } };
  }

  /** What the provider says went wrong, if it does. A stream that began well can end so. */
  async error(): Promise<string | undefined> {
    await this.body.end();
    return this.complaint;
  }

  private read(message: Params): void {
    const error = message.error ?? fieldsOf(message.response).error;
    if (error) this.complaint = stringOf(fieldsOf(error).message ?? error);
    this.format ??= USAGE_FORMATS.find((format) => format.read(message));
    const reading = this.format?.read(message);
    if (!reading) return;
    const { usage, output, model, serviceTier } = reading;
    for (const [name, count] of Object.entries(fieldsOf(usage))) this.usage[name] = count ?? this.usage[name];
    this.isFinal ||= reading.isFinal;
    this.written += stringOf(output ?? "").length;
    if (typeof model === "string") this.about.model = model;
    if (typeof serviceTier === "string") this.about.serviceTier = serviceTier;
  }

  /** Undefined if the provider gave no counts, or ones that make no sense. */
  private async reported(): Promise<Counts | undefined> {
    const { extractUsage, findProvider } = await loadCatalog();
    const { format, usage } = this;
    const provider = format && findProvider({ providerId: format.provider });
    try {
      return provider && extractUsage(provider, { usage, usageMetadata: usage }, format.flavor).usage;
    } catch {
      return undefined;
    }
  }
}

function estimate(characters: number): number {
  return Math.ceil(characters / CHARACTERS_PER_TOKEN);
}
