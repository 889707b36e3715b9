import type { Core } from "../connections/core.ts";
import { ignore } from "../rpc/waiting.ts";
import type { User } from "../users/user.ts";
import { LocalClient } from "./local-client.ts";
import { type Task, type TurnResult, unattendedTurn, type Watcher } from "./unattended-turn.ts";

export interface Run extends Omit<Task, "agent" | "sessionId"> {
  /** Default: the user's default agent. */
  agents?: string[];
}

/** Sends one prompt to several agents at once. The results come in the order asked for. */
export function run(
  core: Core,
  user: User,
  { agents = [core.pools.get(user, undefined).agent.name], ...task }: Run,
  watcherOf: (index: number) => Watcher,
): Promise<TurnResult>[] {
  return agents.map((agent, index) =>
    LocalClient.during(core, user, async (client) => {
      const result = await unattendedTurn(client, { ...task, agent }, watcherOf(index));
      // The worker is freed. The session stays, to be read or carried on.
      await core.sessions
        .peek(result.sessionId ?? "")
        ?.close()
        .catch(ignore);
      return result;
    }),
  );
}
