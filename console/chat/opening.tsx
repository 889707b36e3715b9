import { useMutation } from "@tanstack/react-query";
import { LoaderCircle } from "lucide-react";
import { useEffect } from "react";
import { Notice } from "../parts/notice.tsx";
import { sessionLink } from "../shell/route.ts";
import { AgentSignIn } from "./agent-sign-in.tsx";
import { type Draft, firstDrafts } from "./draft.ts";
import { useChat } from "./use-chat.ts";

interface Props {
  agent: string;
  cwd: string;
  first: Draft;
  onBusy(isBusy: boolean): void;
}

/** Makes a session and goes to its page, or shows what is in the way. */
export function Opening({ agent, cwd, first, onBusy }: Props) {
  const { client, chat } = useChat({ agent, cwd });
  const { mutate: open, error } = useMutation({
    mutationFn: async () => {
      onBusy(true);
      await client.connect();
      const id = String(client.snapshot.sessionId);
      firstDrafts.set(id, first);
      location.assign(sessionLink(id));
    },
    onError: () => onBusy(false),
  });
  useEffect(() => open(), [open]);

  if (chat.authMethods) return <AgentSignIn client={client} methods={chat.authMethods} onDone={open} />;
  if (error) return <Notice error={error} />;
  return (
    <p className="remark" role="status">
      <LoaderCircle className="spin" /> Starting {agent}…
    </p>
  );
}
