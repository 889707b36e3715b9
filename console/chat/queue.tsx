import { Undo2 } from "lucide-react";
import type { AgentChatClient } from "../../client/index.ts";
import type { QueuedPrompt } from "../../client/sessions.ts";
import { IconButton } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { joined } from "./draft.ts";
import type { Written } from "./use-draft.ts";

/** The gateway lists this much of a queued message. */
const LISTED_CHARACTERS = 2000;

interface Props {
  queued: readonly QueuedPrompt[];
  onWithdraw?(prompt: QueuedPrompt): void;
}

/** The messages that wait for a turn, whoever sent them. */
export function Queue({ queued, onWithdraw }: Props) {
  return queued.map((prompt) => (
    <div key={prompt.promptId} className="said queued">
      <p className="plain" title={prompt.text}>
        <small>Queued:</small> <bdi>{prompt.text || "a hidden message"}</bdi>
      </p>
      {onWithdraw && (
        <IconButton icon={Undo2} label="Withdraw" onClick={singleClick(() => onWithdraw(prompt))} />
      )}
    </div>
  ));
}

/** This tab's own message comes back whole, from the outbox. Of any other there is only what the gateway lists. */
export async function withdraw(
  client: AgentChatClient,
  written: Written,
  { promptId, text }: QueuedPrompt,
): Promise<void> {
  const isOwn = written.find(promptId) !== undefined;
  const isPartial = text === "" || text.length >= LISTED_CHARACTERS || /^\[image]$/m.test(text);
  const question =
    "This message was sent from elsewhere, so not all of it can be put in the box. Withdraw it?";
  if (!isOwn && isPartial && !confirm(question)) return;
  if (!(await client.withdraw(promptId)))
    throw new Error("That message no longer waits, so it was not withdrawn.");
  if (!isOwn) written.edit((draft) => joined({ text, images: [] }, draft));
}
