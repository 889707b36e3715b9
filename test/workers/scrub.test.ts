import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { withoutSecrets } from "../../src/egress/model-upstream.ts";
import { Scrubber } from "../../src/workers/scrub.ts";

const SECRETS = ["billing", "key-of-billing-9f3a"];
const SAID = "No ?project=billing&key=key-of-billing-9f3a in billing";
const SHOWN = "No ?project=[removed]&key=[removed] in [removed]";

test("an upstream's answer loses all of a secret that holds a shorter one, wherever it is divided", async () => {
  for (let cut = 0; cut <= SAID.length; cut++) {
    const chunks = [SAID.slice(0, cut), SAID.slice(cut)].map((part) => Buffer.from(part));
    expect(await text(withoutSecrets(chunks, SECRETS))).toBe(SHOWN);
  }
});

test("an agent's output loses all of a secret that holds a shorter one", () => {
  const scrubber = new Scrubber();
  scrubber.learn(SECRETS);
  expect(scrubber.scrub(SAID)).toBe(SHOWN);
});

test("the end of an output keeps nothing of a secret, wherever it was cut", () => {
  const scrubber = new Scrubber();
  scrubber.learn("key-of-billing-9f3a");
  for (let cut = 0; cut < "key-of-billing-9f3a".length; cut++)
    expect(scrubber.scrubTail("key-of-billing-9f3a, key-of-billing-9f3a.".slice(cut))).toBe(
      "[removed], [removed].",
    );
});

test("each line of a secret is removed by itself", () => {
  const scrubber = new Scrubber();
  scrubber.learn("first-line\r\nsecond-line\n");
  expect(scrubber.scrub("a second-line, a first-line")).toBe("a [removed], a [removed]");
});
