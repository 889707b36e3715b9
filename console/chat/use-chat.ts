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
import { refresh, refreshAfterTurn } from "../api/queries.ts";
import { GATEWAY_URL } from "../api/request.ts";
import { savedToken } from "../api/token.ts";
import { announceReply } from "./announcer.tsx";

const REJOIN_MS = 2000;
const OUTAGES = ["gateway_unreachable", "connection_lost", "shutting_down", "http_error"];

type Options = Pick<ChatOptions, "agent" | "cwd" | "repository" | "ref" | "sessionId">;

export function newChatStore(options: Options): AgentChatStore {
  const replay = { limit: PAGE_TURNS };
  return new AgentChatStore(
    new AgentChatClient({ url: GATEWAY_URL, token: savedToken(), replay, ...options }),
  );
}

/**
 * A client for as long as the component lives. The caller connects it. The arguments are read once. `hold` takes
 * the client in hand, and gives the function that closes it.
 */
export function useChat(options: Options, hold = (client: AgentChatClient) => () => client.close()) {
  const [store] = useState(() => newChatStore(options));
  const { client } = store;
  const start = useEffectEvent(hold);

  useEffect(() => {
    // The lists would catch up at their next poll, but this tab already knows.
    const stops = [
      start(client),
      client.on("turn_started", ({ replayed }) => replayed || refresh("sessions")),
      client.on("turn_completed", ({ replayed }) => replayed || refreshAfterTurn(client.snapshot.sessionId)),
      client.on(
        "turn_completed",
        ({ replayed, turn }) => replayed || announceReply(client.snapshot.agent, turn),
      ),
      client.on("permission_required", () => refresh("approvals")),
      client.on(
        "permission_decided",
        ({ replayed, toolCallId }) => replayed || dropApproval(client.snapshot.sessionId, toolCallId),
      ),
    ];
    return () => {
      for (const stop of stops) stop();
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
  const isAway = connection === "disconnected" && isOutage(error);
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

export function isOutage(error: ChatSnapshot["error"]): boolean {
  return OUTAGES.includes(error?.code ?? "");
}

/** An agent can take a while to wind down, so the turn counts as stopping from the click to its end. */
export function useStop(turn: Turn | undefined, cancel: () => Promise<unknown>) {
  const running = turn?.running ? turn.number : undefined;
  const stopping = useMutation({ mutationFn: (_turn?: number) => cancel() });
  // A message that is stopped on its way may never get a turn, so its number cannot be guessed.
  const isWindingDown = stopping.isSuccess && running !== undefined && stopping.variables === running;
  return {
    stop: () => stopping.mutate(running),
    isStopping: stopping.isPending || isWindingDown,
    error: stopping.error,
  };
}
