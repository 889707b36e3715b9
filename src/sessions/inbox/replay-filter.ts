import { setImmediate as nextTurnOfLoop, setTimeout as sleep } from "node:timers/promises";
import type { SessionUpdate } from "@agentclientprotocol/sdk";
import { fieldsOf, type Params } from "../../rpc/message.ts";

const SILENCE = 150;
/** These describe the session and not the turn, so a hidden turn shows them. So does a restore, once it is answered. */
export const STATE_UPDATES: ReadonlySet<unknown> = new Set<SessionUpdate["sessionUpdate"]>([
  "available_commands_update",
  "current_mode_update",
  "config_option_update",
  "usage_update",
]);

/** Keeps the history that an agent repeats while it restores a session out of the log, which has it already. */
export class ReplayFilter {
  private phase: "off" | "restoring" | "answered" = "off";
  private heard = 0;

  get isActive(): boolean {
    return this.phase !== "off";
  }

  enter(phase: ReplayFilter["phase"]): void {
    this.phase = phase;
  }

  drops({ update }: Params): boolean {
    this.heard++;
    // After its answer, an agent also says which commands and modes it has now.
    return this.phase === "answered" ? !STATE_UPDATES.has(fieldsOf(update).sessionUpdate) : this.isActive;
  }

  /** Some agents answer `session/load` before their replay is over, and the rest would pass for the next reply. */
  async untilSilent(patience: number): Promise<void> {
    const deadline = Date.now() + patience;
    for (let last: number | undefined; last !== this.heard && Date.now() < deadline; ) {
      last = this.heard;
      await sleep(SILENCE);
      // A busy event loop runs its timers before it reads what has come.
      await nextTurnOfLoop();
    }
  }
}
