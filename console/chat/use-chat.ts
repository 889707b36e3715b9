import { useEffect, useState, useSyncExternalStore } from "react";
import { AgentChatClient, AgentChatStore, type ChatOptions } from "../../client/index.ts";
import { PAGE_TURNS, refresh } from "../api/queries.ts";
import { GATEWAY_URL } from "../api/request.ts";
import { savedToken } from "../api/token.ts";

type Options = Pick<ChatOptions, "agent" | "cwd" | "sessionId">;

/** A client for as long as the component lives. The caller connects it. The options are read once. */
export function useChat(options: Options) {
  const [store] = useState(() => {
    const replay = { limit: PAGE_TURNS };
    return new AgentChatStore(
      new AgentChatClient({ url: GATEWAY_URL, token: savedToken(), replay, ...options }),
    );
  });
  const { client } = store;

  useEffect(() => {
    // The lists would catch up at their next poll, but this tab already knows.
    const stops = (["turn_started", "turn_completed", "permission_decided"] as const).map((name) =>
      client.on(
        name,
        ({ replayed }) => replayed || refresh(name === "permission_decided" ? "approvals" : "sessions"),
      ),
    );
    stops.push(client.on("permission_required", () => refresh("approvals")));
    return () => {
      for (const stop of stops) stop();
      client.close();
    };
  }, [client]);

  return { client, chat: useSyncExternalStore(store.subscribe, store.getSnapshot) };
}
