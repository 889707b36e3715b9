export { AgentChatClient } from "./chat/client.ts";
export type { ChatEvents } from "./chat/events.ts";
export type { ChatOptions, Replay, ReplayQuery, Reply, SessionSummary } from "./chat/options.ts";
export type {
  ChatSnapshot,
  Choices,
  ConnectionState,
  DiffLine,
  FileDiff,
  Part,
  Permission,
  Queued,
  ToolCall,
  Turn,
} from "./chat/snapshot.ts";
export { AgentChatStore } from "./chat/store.ts";
export type { Checkout, CheckoutProgress, CommandResult, Verified } from "./checkouts.ts";
export { GatewayError } from "./error.ts";
export { gatewayFetch } from "./fetch/gateway-fetch.ts";
export type { Timeouts } from "./waiting.ts";
