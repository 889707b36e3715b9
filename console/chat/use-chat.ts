import { useMutation } from "@tanstack/react-query";
import { useEffect, useEffectEvent, useState, useSyncExternalStore } from "react";
import { PAGE_TURNS } from "../../client/chat/transcript.ts";
import {
  AgentChatClient,
  AgentChatStore,
  type ChatOptions,
  type ChatSnapshot,
  type Turn,
} from "../../client/index.ts";
import { dropApproval } from "../api/approvals.ts";
import { refresh } from "../api/queries.ts";
import { GATEWAY_URL } from "../api/request.ts";
import { savedToken } from "../api/token.ts";

const REJOIN_MS = 2000;
const OUTAGES = ["gateway_unreachable", "connection_lost", "shutting_down", "http_error"];

type Options = Pick<ChatOptions, "agent" | "cwd" | "repository" | "ref" | "sessionId">;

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
    const stops = [
      client.on("turn_started", ({ replayed }) => replayed || refresh("sessions")),
      client.on(
        "turn_completed",
        ({ replayed }) => replayed || refresh("sessions", "files", "usage", "runs"),
      ),
      client.on("permission_required", () => refresh("approvals")),
      client.on(
        "permission_decided",
        ({ replayed, toolCallId }) => replayed || dropApproval(client.snapshot.sessionId, toolCallId),
      ),
    ];
    return () => {
      for (const stop of stops) stop();
      client.close();
    };
  }, [client]);

  return { client, chat: useSyncExternalStore(store.subscribe, store.getSnapshot) };
}

/**
 * Joins the session. A client reconnects by itself only after a first success, so until then this tries again.
 * Gives whether the gateway is being waited for.
 */
export function useJoin({ connection, error }: ChatSnapshot, join: () => void): boolean {
  const [isRejoining, setRejoining] = useState(false);
  const isAway = connection === "disconnected" && OUTAGES.includes(error?.code ?? "");
  const attempt = useEffectEvent(join);
  useEffect(() => attempt(), []);
  useEffect(() => {
    if (!isAway) return;
    const timer = setInterval(() => {
      setRejoining(true);
      attempt();
    }, REJOIN_MS);
    return () => clearInterval(timer);
  }, [isAway]);
  return isAway || connection === "reconnecting" || (isRejoining && connection === "connecting");
}

/** An agent can take a while to wind down, so the turn counts as stopping from the click to its end. */
export function useStop(turn: Turn | undefined, cancel: () => Promise<unknown>) {
  const { mutate, error, variables: stopped } = useMutation({ mutationFn: (_turn?: number) => cancel() });
  const isStopping = turn?.running === true && stopped === turn.number && !error;
  return { stop: () => mutate(turn?.running ? turn.number : (turn?.number ?? 0) + 1), isStopping, error };
}
