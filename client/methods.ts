import type { AGENT_METHODS, CLIENT_METHODS, PROTOCOL_METHODS } from "@agentclientprotocol/sdk/unstable";

type ValueOf<T> = T[keyof T];
type Published = ValueOf<typeof AGENT_METHODS & typeof CLIENT_METHODS & typeof PROTOCOL_METHODS>;

/** ACP v1's names for the methods that the gateway acts on. `session/set_model` has left ACP, and agents still take it. */
export const ACP = {
  initialize: "initialize",
  authenticate: "authenticate",
  logout: "logout",
  newSession: "session/new",
  forkSession: "session/fork",
  loadSession: "session/load",
  resumeSession: "session/resume",
  listSessions: "session/list",
  closeSession: "session/close",
  deleteSession: "session/delete",
  sessionOptions: "session/options",
  prompt: "session/prompt",
  cancel: "session/cancel",
  setMode: "session/set_mode",
  setModel: "session/set_model",
  setOption: "session/set_config_option",
  listProviders: "providers/list",
  authStatus: "auth/status",
  update: "session/update",
  requestPermission: "session/request_permission",
  elicit: "elicitation/create",
  readFile: "fs/read_text_file",
  writeFile: "fs/write_text_file",
  createTerminal: "terminal/create",
  cancelRequest: "$/cancel_request",
} as const satisfies Record<string, Published | "session/set_model">;

/** The client's capability that an agent's method needs: its files, or its terminals. */
export function toolOf(method: string): "fs" | "terminal" | undefined {
  return (["fs", "terminal"] as const).find((tool) => method.startsWith(`${tool}/`));
}

/** Whether an agent's method means nothing without a `sessionId`. */
export function needsSession(method: string): boolean {
  return /^(fs|terminal|session|_gateway)\//.test(method);
}

/** Whether a client's method can act on one session. ACP's others, such as `providers/set`, act on the whole process. */
export function isSessionScoped(method: string): boolean {
  return /^(_|(session|mcp|nes|document)\/)/.test(method);
}

/** How ACP spells a session's mode and model, where they are not config options. */
export const SETTINGS = {
  mode: {
    method: ACP.setMode,
    field: "modeId",
    state: "modes",
    current: "currentModeId",
    available: "availableModes",
  },
  model: {
    method: ACP.setModel,
    field: "modelId",
    state: "models",
    current: "currentModelId",
    available: "availableModels",
  },
} as const;

/** Their answers must follow their updates, so on /v2/rpc they go on the stream when there is one. */
export const STREAMED = new Set<string>([ACP.prompt, ACP.loadSession]);

export const GATEWAY_PREFIX = "_gateway/";

/** The gateway's own methods, which docs/extensions.md describes. */
export const GATEWAY = {
  ping: "_gateway/ping",
  streamGap: "_gateway/stream_gap",
  turnStarted: "_gateway/turn_started",
  turnEnded: "_gateway/turn_ended",
  permissionDecided: "_gateway/permission_decided",
  settingsChanged: "_gateway/settings_changed",
  contextRebuilt: "_gateway/context_rebuilt",
  structuredEvent: "_gateway/structured_event",
  checkoutProgress: "_gateway/checkout_progress",
  verify: "_gateway/verify",
  verified: "_gateway/verified",
  undone: "_gateway/undone",
  pushed: "_gateway/pushed",
  queueChanged: "_gateway/queue_changed",
  steered: "_gateway/steered",
  withdraw: "_gateway/withdraw",
} as const;
