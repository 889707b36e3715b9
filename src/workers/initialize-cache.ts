import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { LRUCache } from "lru-cache";
import type { AgentConfig } from "../config/agent-schema.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import type { InitializeResultTable } from "../store/tables/initialize-results.ts";

/** What an agent answered to `initialize`, by what it was asked. Every new worker refreshes it. */
export class InitializeCache {
  private readonly cache = new LRUCache<string, Params>({ max: 256 });

  constructor(private readonly table: InitializeResultTable) {}

  async recall(agent: AgentConfig, profile: string): Promise<Params | undefined> {
    const key = keyOf(agent, profile);
    if (key === undefined) return undefined;
    const answer = this.cache.get(key) ?? (await this.table.get(key));
    this.cache.set(key, answer);
    return answer;
  }

  remember(agent: AgentConfig, profile: string, answer: Params): void {
    const key = keyOf(agent, profile);
    if (key === undefined || isDeepStrictEqual(this.cache.get(key), answer)) return;
    this.cache.set(key, answer);
    // Losing it costs one more process start, and nothing else.
    this.table.save(key, answer).catch(logIfFault);
  }
}

/** None where a client's own `_meta` reached the agent, since the answer may repeat it. */
function keyOf({ name, command, args }: AgentConfig, profile: string): string | undefined {
  if ("_meta" in JSON.parse(profile)) return undefined;
  return hash("sha256", JSON.stringify([name, command, args, profile]));
}

const MIXED = "mixed";
const MAX_CHARACTERS = 2 ** 20;

/**
 * The `initialize` that all of a user's workers have had so far, with which their spares can be initialized early.
 * A wrong guess costs a whole boot, so there is no guessing for a user once their clients have differed.
 */
export class UsualProfiles {
  private readonly byUser = new LRUCache<string, string>({
    maxSize: MAX_CHARACTERS,
    sizeCalculation: (profile, user) => profile.length + user.length,
  });

  of(user: string): string | undefined {
    const profile = this.byUser.get(user);
    return profile === MIXED ? undefined : profile;
  }

  note(user: string, profile: string): void {
    this.byUser.set(user, (this.byUser.get(user) ?? profile) === profile ? profile : MIXED);
  }
}
