import fc from "fast-check";
import { expect, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import { serve } from "../support/gateway.ts";
import { START, steps, TaskPlayer } from "../support/task-sequence.ts";

const SEQUENCES = Number(process.env.SEQUENCES ?? 20);
const SEED = Number(process.env.SEQUENCE_SEED ?? 1);
/** Skips this many, to go straight to one that failed. */
const SKIP = Number(process.env.SEQUENCE_SKIP ?? 0);

test(
  "through random edits, merges, undos and kills, the forge shows what was reviewed and nothing is lost",
  async () => {
    const { gateway, remote } = await withRepository({ files: START, start: serve });
    const player = new TaskPlayer(gateway, remote);
    const failed = [];
    for (const [index, sequence] of [
      ...fc.sample(steps, { seed: SEED, numRuns: SEQUENCES, unbiased: true }).entries(),
    ].slice(SKIP)) {
      // One failure must not end a run of an hour.
      await player.play(sequence).catch((error) => {
        failed.push(index);
        console.error(`Sequence ${index} of seed ${SEED}:`, JSON.stringify(sequence), error);
      });
      if (index % 100 === 99) console.log(`${index + 1} sequences`);
    }
    console.log(player.tally);
    expect(failed).toEqual([]);
    expect(player.tally.pushes).toBeGreaterThan((SEQUENCES - SKIP) / 2);
    expect(gateway.logs.filter(({ msg }) => /checkpoint|stays behind|put back/.test(msg))).toEqual([]);
  },
  60_000 + SEQUENCES * 15_000,
);
