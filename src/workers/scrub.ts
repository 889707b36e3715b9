import { Refusal, RpcError } from "../rpc/errors.ts";

const REMOVED = "[removed]";
/** A shorter value, such as `1` or `true`, would match all over ordinary text. */
const MIN_SECRET_LENGTH = 6;

/** Removes known secrets from text that is about to be shown or stored. */
export class Scrubber {
  private readonly secrets = new Set<string>();

  /** Learns every string in the value, as it is and as JSON spells it. */
  learn(value: unknown): void {
    if (typeof value === "string" && value.length >= MIN_SECRET_LENGTH) {
      this.secrets.add(value).add(JSON.stringify(value).slice(1, -1));
      // An agent may print a header's token without its scheme.
      this.learn(/^(?:bearer|basic|token) (.+)$/i.exec(value)?.[1]);
    } else if (typeof value === "object" && value !== null) {
      for (const part of Object.values(value)) this.learn(part);
    }
  }

  scrub(text: string): string {
    let scrubbed = text;
    for (const secret of this.secrets) scrubbed = scrubbed.replaceAll(secret, REMOVED);
    return scrubbed;
  }

  /** For an error that the agent wrote. Any other is given back as it is. */
  scrubError(error: unknown): unknown {
    if (!(error instanceof RpcError) || error instanceof Refusal) return error;
    const scrubText = (_key: string, value: unknown) =>
      typeof value === "string" ? this.scrub(value) : value;
    const { code, message, data } = JSON.parse(JSON.stringify(error), scrubText);
    return new RpcError(code, message, data);
  }
}
