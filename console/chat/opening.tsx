import { useMutation } from "@tanstack/react-query";
import { useEffect } from "react";
import { prefetchSession } from "../api/sessions.ts";
import { withoutCodes } from "../content/ansi.ts";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { AgentSignIn } from "./agent-sign-in.tsx";
import { useChat } from "./use-chat.ts";

const STEPS = {
  fetch: "Fetching",
  clone: "Checking out",
  pull: "Pulling the image for",
  setup: "Setting up",
  start: "Starting",
};

interface Props {
  options: { agent: string; cwd: string; repository?: string; ref?: string };
  onOpened(sessionId: string): void;
  onFailed(): void;
  /** Starts over, once the user has signed in to the agent. */
  onRetry(): void;
  onCancel(): void;
}

/** Makes a session, or shows what is in the way. Removing it gives up. */
export function Opening({ options, onOpened, onFailed, onRetry, onCancel }: Props) {
  const { client, chat } = useChat(options);
  const { mutate: open, error } = useMutation({
    mutationFn: async () => {
      await client.connect();
      const id = String(client.snapshot.sessionId);
      // Its page then has a message box at once, and no key that is pressed meanwhile goes astray.
      await prefetchSession(id);
      return id;
    },
  });
  useEffect(() => open(undefined, { onSuccess: (id) => onOpened(id), onError: onFailed }), []);

  if (chat.authMethods) return <AgentSignIn client={client} methods={chat.authMethods} onDone={onRetry} />;
  if (error) return <Notice error={error} />;
  const progress = chat.checkoutProgress;
  return (
    <div className="progress">
      <Working>
        {progress
          ? `${STEPS[progress.step]} ${progress.repository || options.agent}`
          : `Starting ${options.agent}`}
        …
      </Working>
      <small className="clip path">{withoutCodes(progress?.text ?? "")}</small>
      <Button onClick={onCancel}>Cancel</Button>
    </div>
  );
}
