import { hasCode } from "../../client/error.ts";
import type { AgentChatClient, ChatSnapshot } from "../../client/index.ts";
import { contentOf, isOverdue, type Outgoing } from "./draft.ts";
import { subscribeToDrafts } from "./kept-drafts.ts";
import { isOutage } from "./use-chat.ts";
import type { Written } from "./use-draft.ts";

/** Takes each message of a session's outbox to its turn, or else back to the message box. */
export class Delivery {
  private readonly followed = new Set<string>();

  constructor(
    private readonly client: AgentChatClient,
    private readonly written: Written,
    private readonly onError: (error: Error) => void,
  ) {}

  /** Gives a function that closes the client, once the gateway has what is on its way. */
  start(): () => void {
    const { client, written } = this;
    let isLeaving = false;
    const check = () => {
      const { outbox, returned } = written.read();
      if (returned && hasTurn(client.snapshot, returned.id)) written.dropReturned();
      for (const message of outbox) this.advance(message);
      if (!isLeaving) return;
      if (client.snapshot.connection !== "disconnected" && outbox.some(({ wasQueued }) => !wasQueued)) return;
      for (const stop of stops) stop();
      client.close();
    };
    // Not from within the change that is being told.
    const checkSoon = () => queueMicrotask(check);
    const stops = [client.on("change", checkSoon), subscribeToDrafts(checkSoon)];
    checkSoon();
    return () => {
      isLeaving = true;
      checkSoon();
    };
  }

  private advance(message: Outgoing): void {
    const { id } = message;
    const chat = this.client.snapshot;
    if (hasTurn(chat, id)) this.written.confirm(id);
    else if (isQueued(chat, id) && !message.wasQueued) this.written.markQueued(id);
    else if (chat.connection === "connected" && !this.followed.has(id)) void this.follow(message);
    else if (isRefused(chat) && !message.wasQueued) this.written.takeBack(id);
  }

  private async follow(message: Outgoing): Promise<void> {
    const { client, written } = this;
    const { id, images, whenBusy = "queue" } = message;
    this.followed.add(id);
    try {
      if (!isQueued(client.snapshot, id) && (message.wasQueued || isOverdue(message)))
        await this.lookBack(message);
      else if (images.length > 0 && !client.snapshot.acceptsImages)
        throw new Error("This agent takes no images. Remove them and send again.");
      // By its id, the gateway takes it once, even if this page was reloaded while it was on its way.
      else await client.sendMessage(contentOf(message), { promptId: id, whenBusy });
    } catch (error) {
      // Whether it arrived is not known, so the next connection finds out.
      if (client.snapshot.connection !== "connected" || hasCode(error, "closed"))
        return void this.followed.delete(id);
      // The conversation shows the error of a turn.
      if (written.find(id) && !hasTurn(client.snapshot, id)) this.onError(error as Error);
    }
    if (hasTurn(client.snapshot, id)) written.confirm(id);
    else written.takeBack(id);
  }

  /** Loads the turns since the message was sent, any of which may be its own. */
  private async lookBack({ sentAt }: Outgoing): Promise<void> {
    const { client } = this;
    while (client.snapshot.hasOlder && (client.snapshot.turns[0]?.startedAt ?? 0) > sentAt)
      await client.loadOlder();
  }
}

export function hasTurn({ turns }: ChatSnapshot, id: string): boolean {
  return turns.some(({ promptIds }) => promptIds?.includes(id));
}

/** The session cannot be joined, and waiting will not mend that. */
function isRefused({ connection, error }: ChatSnapshot): boolean {
  return connection === "disconnected" && error !== undefined && !isOutage(error);
}

function isQueued({ queued }: ChatSnapshot, id: string): boolean {
  return queued.some(({ promptId }) => promptId === id);
}
