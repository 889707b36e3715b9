import type { Readable } from "node:stream";
import type { Refusal } from "../../src/rpc/errors.ts";
import { scanEnvelope, tooComplex, tooLarge } from "../../src/rpc/limits.ts";
import { LineSplitter } from "../../src/rpc/lines.ts";
import { isMessage, parseOrSkip } from "../../src/rpc/message.ts";
import type { Peer } from "../../src/rpc/peer.ts";

/** Gives the editor's lines to the peer, until the editor closes its end. */
export async function readEditor(input: Readable, peer: Peer): Promise<void> {
  const refuse = (error: Refusal, head: string, tail = head) => {
    if (!peer.refuseUnread(scanEnvelope(head, tail), error)) console.error(error.message);
  };
  const lines = new LineSplitter({
    line(text) {
      const refusal = tooComplex("The editor", text);
      if (refusal) return refuse(refusal, text);
      const message = parseOrSkip(text);
      if (isMessage(message)) peer.receive(message);
      else if (text.trim() !== "")
        console.error("Skipped a line that is not JSON-RPC. An editor runs this command.");
    },
    oversize: (head, tail) => refuse(tooLarge("The editor"), head, tail),
  });
  for await (const chunk of input) lines.push(chunk);
}
