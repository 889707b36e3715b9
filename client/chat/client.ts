import type { AuthMethod, ContentBlock } from "@agentclientprotocol/sdk";
import type { CheckoutProgress, Verified } from "../checkouts.ts";
import { GatewayError, hasCode } from "../error.ts";
import { ACP, GATEWAY } from "../methods.ts";
import {
  AGENT_META,
  fieldsOf,
  gatewayMetaOf,
  listOf,
  type Message,
  type Params,
  textOf,
  withGatewayMeta,
} from "../wire.ts";
import { type ChatEvents, Emitter } from "./events.ts";
import { handshake, initializeResultOf } from "./handshake.ts";
import { fetchJson, routeOf } from "./http.ts";
import type { ChatOptions, Replay, ReplayQuery, Reply, SendOptions, SessionSummary } from "./options.ts";
import { Permissions } from "./permissions.ts";
import { Prompt } from "./prompt.ts";
import { ReconnectingSocket } from "./reconnecting-socket.ts";
import { Session, shownOf } from "./session.ts";
import type { ChatSnapshot, ConnectionState, Turn } from "./snapshot.ts";
import type { Socket } from "./socket.ts";
import { mergeToolCall } from "./tool-call.ts";
import { PAGE_TURNS } from "./transcript.ts";

/** A chat with one session at a time. It reconnects by itself, and loses and doubles nothing. */
export class AgentChatClient {
  readonly #options: ChatOptions;
  readonly #events = new Emitter<ChatEvents>();
  readonly #permissions = new Permissions(() => this.#changed());
  readonly #connection: ReconnectingSocket;
  #session: Session;
  #creating?: Promise<void>;
  #initializeResult: Params = {};
  #authMethods?: AuthMethod[];
  #toldState: ConnectionState = "disconnected";
  #snapshot?: ChatSnapshot;
  #isClosed = false;

  constructor(options: ChatOptions) {
    this.#options = { ...options, token: options.token?.trim() };
    this.#session = this.#sessionFor(options.sessionId, options.replay);
    this.#connection = new ReconnectingSocket(this.#options, {
      handshake: (socket) => this.#handshake(socket),
      onCall: (message, socket) => this.#onCall(message, socket),
      onState: () => this.#onState(),
    });
  }

  /** A page of a session's history, for `prependMessages`. */
  static async fetchReplay(url: string, { sessionId, token, before, limit }: ReplayQuery): Promise<Replay> {
    const route = routeOf(url, `/v2/sessions/${encodeURIComponent(sessionId)}/turns`, { before, limit });
    return fetchJson(route, { token });
  }

  /** The chat as it is now. */
  get snapshot(): ChatSnapshot {
    const { id, agent, cwd, checkout, checkoutProgress, title, transcript, sending, mode, model, usage } =
      this.#session;
    const { agentCapabilities } = this.#session.initializeResult ?? this.#initializeResult;
    this.#snapshot ??= {
      connection: this.#connection.state,
      error: this.#connection.error,
      sessionId: id,
      agent: agent ?? textOf(gatewayMetaOf(this.#initializeResult).agent),
      cwd,
      checkout,
      checkoutProgress,
      title,
      turns: transcript.turns,
      hasOlder: (transcript.oldest ?? 0) > 1,
      sending: shownOf(sending),
      queued: this.#session.queued,
      running: sending !== undefined || transcript.latest?.facts.running === true,
      permissions: this.#permissions.waiting,
      authMethods: this.#authMethods,
      acceptsImages: fieldsOf(fieldsOf(agentCapabilities).promptCapabilities).image === true,
      modes: mode.choices,
      models: model.choices,
      usage,
    };
    return this.#snapshot;
  }

  /** Gives a function that removes the listener. */
  on<Name extends keyof ChatEvents>(name: Name, listener: (event: ChatEvents[Name]) => void): () => void {
    return this.#events.on(name, listener);
  }

  /** Connects, and loads or makes the session. It is not tried again if it fails. */
  async connect(): Promise<void> {
    this.#isClosed = false;
    await (this.#options.lazy ? this.#run(async () => {}) : this.#inSession(async () => {}));
  }

  /** Resolves when the turn ends, and rejects if that is with an error. */
  async sendMessage(
    message: string | readonly ContentBlock[],
    { hidden, whenBusy, promptId }: SendOptions = {},
  ): Promise<Reply> {
    const session = this.#session;
    if (session.prompts.size > 0 && !whenBusy)
      throw new GatewayError(
        "session_busy",
        "The last message's turn has not ended. Wait, call cancel(), or send this one with whenBusy.",
      );
    const content = typeof message === "string" ? [{ type: "text" as const, text: message }] : [...message];
    const prompt = new Prompt<Turn>(withGatewayMeta({ prompt: content }, { hidden, whenBusy }), promptId);
    const changes = [...session.changes];
    session.prompts.add(prompt);
    this.#changed();
    try {
      const delivered = this.#inSession(async (socket, sessionId) => {
        // The turn must not run on a mode or a model that its author has left.
        await Promise.all(changes);
        session.recognize(prompt);
        if (prompt.logged || prompt.wasQueued) this.#changed();
        return prompt.deliver(socket, sessionId);
      });
      const turn = await Promise.race([delivered, prompt.dropped.promise]);
      if (!turn) return { stopReason: "cancelled", text: "" };
      if (turn.error) throw turn.error;
      const text = turn.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
      return { stopReason: turn.stopReason ?? "end_turn", text, turn };
    } finally {
      session.prompts.delete(prompt);
      this.#changed();
    }
  }

  /** Cancels the turn that runs, whoever started it. The first queued message then has its turn. */
  async cancel(): Promise<void> {
    const session = this.#session;
    const prompt = session.currentPrompt;
    const draft = session.transcript.latest;
    prompt?.cancel();
    // After a reconnect, the turn that runs may be a later one.
    const isDue = () => (prompt?.wasSent && session.prompts.has(prompt)) || draft?.facts.running;
    if (isDue())
      await this.#inSession(
        async (socket, sessionId) => isDue() && socket.request(ACP.cancel, { sessionId }),
      );
  }

  /** Takes a message out of `queued`, whoever sent it. False if it no longer waits. */
  async withdraw(promptId: string): Promise<boolean> {
    const answer = await this.#inSession((socket, sessionId) =>
      socket.request(GATEWAY.withdraw, { sessionId, promptId }),
    );
    return fieldsOf(answer).withdrawn === true;
  }

  /** Runs the repository's `verify` in the session's checkout. Undefined if it has none. */
  async verify(): Promise<Verified | undefined> {
    const answer = await this.#inSession((socket, sessionId) =>
      socket.request(GATEWAY.verify, { sessionId }),
    );
    return fieldsOf(answer).verify as Verified | undefined;
  }

  setMode(id: string): Promise<void> {
    return this.#set("mode", id);
  }

  setModel(id: string): Promise<void> {
    return this.#set("model", id);
  }

  /** Signs in to the agent. `meta` is what its method needs, such as a key. Then repeat the call that failed. */
  async authenticate(methodId: string, meta?: Record<string, unknown>): Promise<void> {
    const _meta = { ...meta, [AGENT_META]: { agent: this.#session.agent } };
    await this.#run((socket) => socket.request(ACP.authenticate, { methodId, _meta }));
    this.#authMethods = undefined;
    this.#changed();
  }

  /** The user's sessions, the most recently used first, a page at a time. */
  async listSessions(
    query: { cursor?: string } = {},
  ): Promise<{ sessions: SessionSummary[]; nextCursor?: string }> {
    const page = fieldsOf(await this.#run((socket) => socket.request(ACP.listSessions, query)));
    const sessions = listOf(page.sessions).map(({ _meta, ...session }) => ({
      ...session,
      ...gatewayMetaOf({ _meta }),
    }));
    return { sessions: sessions as unknown as SessionSummary[], nextCursor: textOf(page.nextCursor) };
  }

  /** Leaves the current session, whose turn goes on, and joins this one. */
  async loadSession(sessionId: string, { replay = this.#options.replay } = {}): Promise<void> {
    const session = this.#sessionFor(sessionId, replay);
    // A socket cannot leave a session, and would still be asked for the old one's permissions.
    this.close();
    this.#session = session;
    this.#authMethods = undefined;
    await this.connect();
  }

  /** Puts a page from `fetchReplay` before the turns that are shown. */
  prependMessages(page: Replay): void {
    const { id, transcript } = this.#session;
    if (id !== undefined) transcript.prepend(page, id);
    this.#changed();
  }

  /** Fetches and prepends the turns before the oldest one that is here. */
  async loadOlder(limit = PAGE_TURNS): Promise<void> {
    const { id: sessionId, transcript } = this.#session;
    if (sessionId === undefined || !this.snapshot.hasOlder) return;
    const { url, token } = this.#options;
    const page = await AgentChatClient.fetchReplay(url, {
      sessionId,
      token,
      before: transcript.oldest,
      limit,
    });
    transcript.prepend(page, sessionId);
    this.#changed();
  }

  /** Frees the socket and all timers. Calls that wait reject with `closed`. A running turn goes on. */
  close(): void {
    this.#isClosed = true;
    this.#creating = undefined;
    this.#connection.close(closed());
  }

  async #set(name: "mode" | "model", value: string): Promise<void> {
    const session = this.#session;
    const change = this.#inSession((socket) => session.set(socket, name, value));
    session.changes.add(change);
    await change.finally(() => session.changes.delete(change));
    this.#changed();
  }

  /** Makes the session first, if there is none yet. */
  async #inSession<T>(work: (socket: Socket, sessionId: string) => Promise<T>): Promise<T> {
    const session = this.#session;
    if (session.id === undefined) await this.#create(session);
    if (session !== this.#session) throw closed();
    return this.#run((socket) => work(socket, String(session.id)));
  }

  #create(session: Session): Promise<void> {
    const creating: Promise<void> =
      this.#creating ??
      this.#run((socket) => session.create(socket, this.#options)).finally(() => {
        if (this.#creating === creating) this.#creating = undefined;
        this.#changed();
      });
    this.#creating = creating;
    return creating;
  }

  async #run<T>(work: (socket: Socket) => Promise<T>): Promise<T> {
    if (this.#isClosed) throw closed();
    try {
      return await this.#connection.run(work);
    } catch (error) {
      if (needsSignIn(error)) {
        this.#authMethods = listOf(
          (this.#session.initializeResult ?? this.#initializeResult).authMethods,
        ) as AuthMethod[];
        this.#changed();
        this.#events.emit("auth_required", { methods: this.#authMethods });
      }
      throw error;
    }
  }

  async #handshake(socket: Socket): Promise<void> {
    const session = this.#session;
    this.#initializeResult = await handshake(socket);
    if (session.id === undefined) return;
    await session.load(socket);
    if (session.agent !== undefined && session.agent !== gatewayMetaOf(this.#initializeResult).agent)
      session.initializeResult ??= (await initializeResultOf(session.agent, this.#options)) ?? {};
  }

  #onCall({ id, method = "", params = {} }: Message, socket: Socket): void {
    if (id !== undefined && method === ACP.requestPermission) {
      const update = fieldsOf(params.toolCall);
      const toolCall = this.#session.transcript.latest?.merged(update) ?? mergeToolCall(update);
      const permission = this.#permissions.add(socket, id, toolCall, params.options);
      this.#events.emit("permission_required", { permission });
    } else if (id !== undefined) socket.send({ id, error: { code: -32601, message: "Method not found" } });
    else if (method === ACP.cancelRequest) this.#permissions.remove(params.requestId);
    else if (method === GATEWAY.streamGap) socket.drop();
    else if (method === GATEWAY.checkoutProgress) {
      const progress = params as unknown as CheckoutProgress;
      // Nothing would clear it after a prompt that has woken the session.
      if (this.#session.id === undefined) this.#session.checkoutProgress = progress;
      this.#changed();
      this.#events.emit("checkout_progress", progress);
    } else {
      this.#session.receive(method, params);
      this.#changed();
    }
  }

  #onState(): void {
    const { state, error } = this.#connection;
    if (state !== "connected") this.#permissions.clear();
    this.#changed();
    if (state === this.#toldState) return;
    this.#toldState = state;
    this.#events.emit("connection", { state });
    if (error && state === "disconnected") this.#events.emit("error", { error });
  }

  #sessionFor(id: string | undefined, replay: ChatOptions["replay"]): Session {
    const session: Session = new Session(id, replay?.limit, (name, event) => {
      this.#snapshot = undefined;
      this.#events.emit(name, { ...event, replayed: session.isReplaying } as ChatEvents[typeof name]);
    });
    return session;
  }

  #changed(): void {
    this.#snapshot = undefined;
    this.#events.emit("change", undefined);
  }
}

function closed(): GatewayError {
  return new GatewayError("closed", "The client was closed, or has left this session.");
}

/** The gateway keeps a sign-in in memory only, so after a restart it asks in the agent's place. */
function needsSignIn(error: unknown): boolean {
  if (hasCode(error, "credentials_required")) return fieldsOf(error.data).missing !== "mcp";
  return hasCode(error, "auth_required");
}
