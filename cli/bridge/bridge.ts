import { resolve } from "node:path";
import type { Readable, Writable } from "node:stream";
import { fetchJson, routeOf } from "../../client/chat/http.ts";
import { Prompt } from "../../client/chat/prompt.ts";
import { ReconnectingSocket } from "../../client/chat/reconnecting-socket.ts";
import { LOST, type Socket } from "../../client/chat/socket.ts";
import type { Checkout, CheckoutProgress } from "../../client/checkouts.ts";
import { GatewayError, hasCode } from "../../client/error.ts";
import type { ChatOptions } from "../../client/index.ts";
import { ACP, GATEWAY } from "../../client/methods.ts";
import { type ErrorBody, type Message, withCheckout } from "../../client/wire.ts";
import { ignore, unlessAborted } from "../../src/async/waiting.ts";
import { type Outcome, Refusal, RpcError, resultOf } from "../../src/rpc/errors.ts";
import { lineOf } from "../../src/rpc/lines.ts";
import { fieldsOf, gatewayMetaOf, type Params, stringOf, withoutGatewayMeta } from "../../src/rpc/message.ts";
import { Peer } from "../../src/rpc/peer.ts";
import { busy, sessionNotFound } from "../../src/sessions/refusals.ts";
import { parentIdOf } from "../../src/sessions/turns/child-ids.ts";
import { progressLine } from "../checkouts/describe.ts";
import { explained } from "../remote.ts";
import { readEditor } from "./editor.ts";
import { Folders } from "./folders.ts";
import { allows, type BridgeOptions, initializeParamsFor, setupFor } from "./options.ts";
import { Questions } from "./questions.ts";
import { RemoteSession } from "./remote-session.ts";

const OPENING = new Set<string>([ACP.newSession, ACP.forkSession, ACP.resumeSession]);
const ENDING = new Set<string>([ACP.closeSession, ACP.deleteSession]);

/** To an editor, a local agent. To the gateway, a client that comes back after any break and carries on. */
export class Bridge {
  private readonly connection: ReconnectingSocket;
  private readonly editor: Peer;
  private readonly questions: Questions;
  private readonly sessions = new Map<string, RemoteSession>();
  /** The editor's folders that `--cwd` stands for. */
  private readonly mappedFolders = new Set<string>();
  private initializeParams?: Params;
  private initializeResult: unknown;
  private signIn?: Params;

  constructor(
    private readonly remote: ChatOptions,
    private readonly options: BridgeOptions,
    private readonly output: Writable,
  ) {
    this.editor = new Peer({
      send: (text) => void output.write(lineOf(text)),
      request: (method, params, { signal }) =>
        this.answer(method, params, signal)
          .catch(explained)
          .catch((error) => this.explain(error, method)),
      notification: (method, params) => void this.pass(method, params).catch(ignore),
    });
    this.questions = new Questions(this.editor);
    this.connection = new ReconnectingSocket(remote, {
      handshake: (socket) => this.handshake(socket),
      onCall: (message, socket) => this.onCall(message, socket),
      onState: () => this.onState(),
    });
  }

  /** Resolves when the editor has gone. Its turns go on. */
  async serve(input: Readable): Promise<void> {
    this.output.on("error", () => input.destroy());
    await readEditor(input, this.editor).catch(ignore);
    this.connection.close(new GatewayError("closed", "The editor has gone."));
  }

  private async answer(method: string, params: Params, signal: AbortSignal): Promise<unknown> {
    if (method === ACP.initialize) {
      this.initializeParams = initializeParamsFor(this.options, params);
      return this.connection.run(async () => this.initializeResult);
    }
    if (!this.initializeParams) throw new Refusal("invalid_request", "Send initialize first.");
    if (OPENING.has(method)) return this.open(method, params);
    if (method === ACP.loadSession) return this.load(params);
    if (method === ACP.listSessions) return this.list(params);
    const session = this.sessionOf(params);
    const outward = session?.folders?.toRemote(params) ?? params;
    if (method === ACP.prompt) return this.prompt(outward, signal);
    const result = await unlessAborted(this.request(method, outward), signal);
    if (method === ACP.authenticate || method === ACP.logout)
      this.signIn = method === ACP.logout ? undefined : params;
    if (ENDING.has(method)) this.sessions.delete(String(params.sessionId));
    return result;
  }

  /** ACP's own methods can be sent twice without harm. An extension's may not. */
  private request(method: string, params: Params): Promise<unknown> {
    return this.connection.run((socket) =>
      socket.request(method, params).catch((error: unknown) => {
        if (!method.startsWith("_") || !hasCode(error, LOST)) throw error;
        throw new Refusal("connection_closed", `The connection broke, so ${method} may or may not have run.`);
      }),
    );
  }

  private async open(method: string, params: Params): Promise<unknown> {
    const setup = setupFor(this.options, params);
    const answer = fieldsOf(
      await this.request(method, method === ACP.newSession ? withCheckout(setup, this.options) : setup),
    );
    const { cwd, seq } = gatewayMetaOf(answer);
    this.track({ ...params, sessionId: answer.sessionId ?? params.sessionId }, String(cwd), Number(seq));
    return answer;
  }

  private async load(params: Params): Promise<unknown> {
    const sessionId = String(params.sessionId);
    // History comes before the answer, and its paths cannot be respelled until the remote folder is known.
    const route = routeOf(this.remote.url, `/v2/sessions/${encodeURIComponent(sessionId)}`);
    const described =
      this.options.cwd === undefined ? undefined : fetchJson(route, { token: this.remote.token });
    const { cwd } = fieldsOf(
      await described?.catch((error: unknown) => {
        throw hasCode(error, "session_not_found") ? sessionNotFound() : error;
      }),
    );
    let session: RemoteSession | undefined;
    return this.connection.run(async (socket) => {
      session ??= this.track(params, String(cwd), 0);
      return session.catchUp(socket, params.configOptions).catch((error: unknown) => {
        if (!isPassing(error)) this.sessions.delete(sessionId);
        throw error;
      });
    });
  }

  private track(params: Params, remoteCwd: string, seq: number): RemoteSession {
    const session = this.sessions.get(String(params.sessionId)) ?? new RemoteSession();
    session.setup = setupFor(this.options, params);
    session.seq = seq;
    if (this.options.cwd !== undefined) session.folders = new Folders(String(params.cwd), remoteCwd);
    this.sessions.set(String(params.sessionId), session);
    this.mappedFolders.add(resolve(String(params.cwd)));
    return session;
  }

  private async list(params: Params): Promise<unknown> {
    if (this.options.cwd === undefined) return this.request(ACP.listSessions, params);
    const local = params.cwd == null ? undefined : resolve(stringOf(params.cwd));
    // An editor lists its project's sessions before it opens one, which is how the bridge learns the folder.
    if (local !== undefined && this.mappedFolders.size === 0) this.mappedFolders.add(local);
    if (local !== undefined && !this.mappedFolders.has(local)) return { sessions: [] };
    const { cwd, repository } = this.options;
    // Each checkout is a folder of its own, so those are picked by their repository.
    const query = { ...params, cwd: repository === undefined ? local && cwd : undefined };
    const page = fieldsOf(await this.request(ACP.listSessions, query));
    const isMeant = (session: Params) =>
      repository === undefined ||
      fieldsOf<Checkout>(gatewayMetaOf(session).checkout).repository === repository;
    const sessions = (page.sessions as Params[])
      .filter(isMeant)
      // No folder of the editor's stands for these.
      .map(({ additionalDirectories: _remote, ...session }) => session)
      .map((session) =>
        local
          ? { ...session, cwd: params.cwd }
          : (this.sessionOf(session)?.folders?.toLocal(session) ?? session),
      );
    return { ...page, sessions };
  }

  private async prompt(params: Params, signal: AbortSignal): Promise<unknown> {
    const { sessionId } = params;
    const session = this.sessionOf(params);
    if (!session)
      throw new Refusal("session_not_found", "This session is not open here. Send session/load first.");
    if (session.prompt) throw busy();
    const prompt = new Prompt<Params>(withoutGatewayMeta(params));
    session.prompt = prompt;
    signal.addEventListener("abort", () => this.pass(ACP.cancel, { sessionId }).catch(ignore));
    try {
      const outcome = await this.connection.run((socket) => prompt.deliver(socket, sessionId));
      return outcome ? resultOf(outcome as Outcome) : { stopReason: "cancelled" };
    } finally {
      session.prompt = undefined;
    }
  }

  private async pass(method: string, params: Params): Promise<void> {
    if (!this.initializeParams) return;
    const session = this.sessionOf(params);
    if (method !== ACP.cancel) {
      return this.connection.run(async (socket) =>
        socket.send({ method, params: session?.folders?.toRemote(params) ?? params }),
      );
    }
    const prompt = session?.prompt;
    if (prompt) prompt.isCancelled = true;
    // As a request, so that a lost one is sent again, unless the turn that it was meant for is over.
    await this.connection.run(async (socket) => session?.prompt === prompt && socket.request(method, params));
  }

  private async handshake(socket: Socket): Promise<void> {
    const unlessLost = (error: unknown) =>
      isPassing(error) || hasCode(error, "rate_limited", "storage_failed") ? Promise.reject(error) : error;
    this.initializeResult = await socket.request(ACP.initialize, this.initializeParams ?? {});
    if (this.signIn) await socket.request(ACP.authenticate, this.signIn).catch(unlessLost);
    for (const [id, session] of this.sessions) {
      const refusal = await session.catchUp(socket).then(ignore, unlessLost);
      if (!refusal) continue;
      session.prompt?.ended.reject(refusal);
      this.sessions.delete(id);
    }
  }

  private onCall({ id, method = "", params = {} }: Message, socket: Socket): void {
    const session = this.sessionOf(params);
    const inward = session?.folders?.toLocal(params) ?? params;
    if (id !== undefined) {
      if (allows(this.options, method)) void this.questions.ask(socket, id, method, inward);
      else
        socket.send({
          id,
          error: new Refusal("method_not_found", `The editor does not offer ${method}.`).toJSON(),
        });
      return;
    }
    if (method === GATEWAY.streamGap) socket.drop();
    if (method === GATEWAY.checkoutProgress)
      console.error(`acp-gateway: ${progressLine(params as unknown as CheckoutProgress)}`);
    this.questions.follow(method, params);
    const isForEditor = session ? session.follow(method, params) : params.sessionId == null;
    if (isForEditor && !/^(_gateway|\$)\//.test(method)) this.editor.notify(method, inward);
  }

  private onState(): void {
    const { state, error } = this.connection;
    if (state !== "connected") this.questions.onSocketLost();
    console.error(`acp-gateway: ${state}${error ? `: ${error.message}` : ""}`);
  }

  private explain(error: unknown, method: string): never {
    if (!(error instanceof GatewayError)) throw error;
    const { code = -32603, data = { code: error.code } } = fieldsOf(error.cause) as Partial<ErrorBody>;
    const needsCwd = error.code === "path_denied" && method !== ACP.prompt && this.options.cwd === undefined;
    throw new RpcError(code, error.message + (needsCwd ? " Pass --cwd to acp-gateway connect." : ""), data);
  }

  private sessionOf({ sessionId }: Params): RemoteSession | undefined {
    return this.sessions.get(parentIdOf(String(sessionId)));
  }
}

/** The connection tries the work again after these. */
function isPassing(error: unknown): boolean {
  return hasCode(error, LOST, "shutting_down");
}
