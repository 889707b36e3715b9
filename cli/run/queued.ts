import type { Run } from "../../client/runs.ts";
import { messageOf } from "../../src/rpc/errors.ts";
import { callGateway } from "../remote.ts";
import { cancelRun, follow } from "../runs/follow.ts";

/** One run for each repository, through the gateway's queue. */
export class QueuedRuns {
  private readonly runs: Run[] = [];
  private isCancelled = false;

  constructor(private readonly url: string) {}

  /** If one is refused, those before it are cancelled, so that the command can be repeated as a whole. */
  async submit(request: object, repositories: (string | undefined)[]): Promise<Run[]> {
    const options = { method: "POST", headers: { prefer: "respond-async" } };
    try {
      for (const repository of repositories) {
        if (this.isCancelled) break;
        this.runs.push(
          await callGateway(this.url, "/v2/runs", { ...options, json: { ...request, repository } }),
        );
      }
    } catch (error) {
      this.isCancelled = true;
      throw error;
    } finally {
      if (this.isCancelled) await this.cancel();
    }
    return this.runs;
  }

  follow(): Promise<Run[]> {
    return follow(this.url, this.runs);
  }

  /** The last first, so that none starts in the room that another has left. */
  async cancel(): Promise<void> {
    this.isCancelled = true;
    for (const { id } of this.runs.toReversed())
      await cancelRun(this.url, id).catch((error: unknown) =>
        console.error(`Run ${id} goes on: ${messageOf(error)}`),
      );
  }
}
