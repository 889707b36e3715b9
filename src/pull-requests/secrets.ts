import type { Repository } from "../config/repository-schema.ts";
import type { Config } from "../config/schema.ts";
import { secretsOfRepository } from "../launch/task.ts";
import { secretsOf } from "../launch/variables.ts";
import { Scrubber } from "../workers/scrub.ts";

/** For text on its way to a forge, which more people read than may use the repository's secrets. */
export function scrubberFor(config: Config, { name, token }: Repository): Scrubber {
  const scrubber = new Scrubber();
  scrubber.learn([token, secretsOfRepository(config, name), [...config.agents.values()].map(secretsOf)]);
  return scrubber;
}
