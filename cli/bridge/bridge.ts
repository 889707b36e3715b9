import type { Readable, Writable } from "node:stream";
import { getJson, routeOf } from "../../client/chat/http.ts";
import { Link } from "../../client/chat/link.ts";
import { LOST, type Socket } from "../../client/chat/socket.ts";
import { GatewayError, hasCode } from "../../client/error.ts";
import type { ChatOptions } from "../../client/index.ts";
import type { ErrorBody, Message } from "../../client/wire.ts";
import { Refusal, RpcError } from "../../src/rpc/errors.ts";
import { lineOf } from "../../src/rpc/lines.ts";
import { fieldsOf, GATEWAY_METHODS, gatewayMetaOf, type Params } from "../../src/rpc/message.ts";
import { Peer } from "../../src/rpc/peer.ts";
import { ignore, unlessAborted } from "../../src/rpc/waiting.ts";
import { parentIdOf } from "../../src/sessions/child-ids.ts";
import { busy } from "../../src/sessions/refusals.ts";
import { explained } from "../remote.ts";
import { readEditor } from "./editor.ts";
import { Folders } from "./folders.ts";
import { OpenPrompt } from "./open-prompt.ts";
import { Questions } from "./questions.ts";
import { RemoteSession } from "./remote-session.ts";
import { allows, helloOn, setupOn, type Terms } from "./terms.ts";

const OPENING = new Set(["session/new", "session/fork", "session/resume"]);
const ENDING = new Set(["session/close", "session/delete"]);

/** To an editor, a local agent. To the gateway, a client that comes back after any break and carries on. */
export class Bridge {
  private readonly link: Link;
  private readonly editor: Peer;
  private readonly questions: Questions;
  private readonly sessions = new Map<string, RemoteSession>();
  private hello?: Params;
  private greeting: unknown;
  private signIn?: Params;

  constructor(
    private readonly remote: ChatOptions,
    private readonly terms: Terms,
    private readonly output: Writable,
  ) {
    this.editor = new Peer({
      send: (text) => this.send(text),
      request: (method, params, { signal }) =>
        this.answer(method, params, signal)
          .catch(explained)
          .catch((error) => this.explain(error, method)),
      notification: (method, params) => void this.pass(method, params).catch(ignore),
    });
    this.questions = new Questions(this.editor);
    this.link = new Link(remote, {
      greet: (socket) => this.greet(socket),
      onCall: (message, socket) => this.onCall(message, socket),
      onState: () => this.onState(),
    });
  }

  /** Resolves when the editor has gone. Its turns go on. */
  async serve(input: Readable): Promise<void> {
    this.output.on("error", () => input.destroy());
    await readEditor(input, this.editor, (text) => this.send(text)).catch(ignore);
    this.link.close(new GatewayError("closed", "The editor has gone."));
  }

  private async answer(method: string, params: Params, signal: AbortSignal): Promise<unknown> {
    if (method === "initialize") {
      this.hello = helloOn(this.terms, params);
      return this.link.run(async () => this.greeting);
    }
    if (!this.hello) throw new Refusal("invalid_request", "Send initialize first.");
    if (OPENING.has(method)) return this.open(method, params);
    if (method === "session/load") return this.load(params);
    if (method === "session/list") return this.list(params);
    const session = this.sessionOf(params);
    const outward = session?.folders?.toRemote(params) ?? params;
    if (method === "session/prompt") return this.prompt(outward, signal);
    const result = await unlessAborted(this.request(method, outward), signal);
    if (method === "authenticate" || method === "logout")
      this.signIn = method === "logout" ? undefined : params;
    if (ENDING.has(method)) this.sessions.delete(String(params.sessionId));
    return result;
  }

  /** ACP's own methods can be sent twice without harm. An extension's may not. */
  private request(method: string, params: Params): Promise<unknown> {
    return this.link.run((socket) =>
      socket.request(method, params).catch((error: unknown) => {
        if (!method.startsWith("_") || !hasCode(error, LOST)) throw error;
        throw new Refusal("connection_closed", `The connection broke, so ${method} may or may not have run.`);
      }),
    );
  }

  private async open(method: string, params: Params): Promise<unknown> {
    const setup = setupOn(this.terms, params);
    const answer = fieldsOf(await this.request(method, setup));
    const { cwd, seq } = gatewayMetaOf(answer);
    this.track({ ...params, sessionId: answer.sessionId ?? params.sessionId }, String(cwd), Number(seq));
    return answer;
  }

  private async load(params: Params): Promise<unknown> {
    const sessionId = String(params.sessionId);
    // History comes before the answer, and its paths cannot be respelled until the remote folder is known.
    const route = routeOf(this.remote.url, `/v2/sessions/${encodeURIComponent(sessionId)}`);
    const { cwd } = fieldsOf(this.terms.cwd !== undefined && (await getJson(route, this.remote.token)));
    let session: RemoteSession | undefined;
    return this.link.run(async (socket) => {
      session ??= this.track(params, String(cwd), 0);
      return session.catchUp(socket, params.configOptions).catch((error: unknown) => {
        if (!isPassing(error)) this.sessions.delete(sessionId);
        throw error;
      });
    });
  }

  private track(params: Params, remoteCwd: string, seq: number): RemoteSession {
    const session = this.sessions.get(String(params.sessionId)) ?? new RemoteSession();
    session.setup = setupOn(this.terms, params);
    session.seq = seq;
    if (this.terms.cwd !== undefined) session.folders = new Folders(String(params.cwd), remoteCwd);
    this.sessions.set(String(params.sessionId), session);
    return session;
  }

  private async list(params: Params): Promise<unknown> {
    const isMapped = this.terms.cwd !== undefined && params.cwd != null;
    if (!isMapped) return this.request("session/list", params);
    const page = fieldsOf(await this.request("session/list", { ...params, cwd: this.terms.cwd }));
    return {
      ...page,
      sessions: (page.sessions as Params[]).map((session) => ({ ...session, cwd: params.cwd })),
    };
  }

  private async prompt(params: Params, signal: AbortSignal): Promise<unknown> {
    const { sessionId } = params;
    const session = this.sessionOf(params);
    if (!session)
      throw new Refusal("session_not_found", "This session is not open here. Send session/load first.");
    if (session.prompt) throw busy();
    const prompt = new OpenPrompt(params);
    session.prompt = prompt;
    signal.addEventListener("abort", () => this.pass("session/cancel", { sessionId }).catch(ignore));
    return this.link
      .run((socket) => prompt.deliver(socket))
      .finally(() => {
        session.prompt = undefined;
      });
  }

  private async pass(method: string, params: Params): Promise<void> {
    if (!this.hello) return;
    const session = this.sessionOf(params);
    if (method !== "session/cancel") {
      return this.link.run(async (socket) =>
        socket.send({ method, params: session?.folders?.toRemote(params) ?? params }),
      );
    }
    const prompt = session?.prompt;
    if (prompt) prompt.isCancelled = true;
    // As a request, so that a lost one is sent again, unless the turn that it was meant for is over.
    await this.link.run(async (socket) => session?.prompt === prompt && socket.request(method, params));
  }

  private async greet(socket: Socket): Promise<void> {
    const unlessLost = (error: unknown) =>
      isPassing(error) || hasCode(error, "rate_limited", "storage_failed") ? Promise.reject(error) : error;
    this.greeting = await socket.request("initialize", this.hello ?? {});
    if (this.signIn) await socket.request("authenticate", this.signIn).catch(unlessLost);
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
      if (allows(this.terms, method)) void this.questions.ask(socket, id, method, inward);
      else
        socket.send({
          id,
          error: new Refusal("method_not_found", `The editor does not offer ${method}.`).toJSON(),
        });
      return;
    }
    if (method === `${GATEWAY_METHODS}stream_gap`) socket.drop();
    this.questions.follow(method, params);
    const isNews = session ? session.follow(method, params) : params.sessionId == null;
    if (isNews && !/^(_gateway|\$)\//.test(method)) this.editor.notify(method, inward);
  }

  private onState(): void {
    const { state, error } = this.link;
    if (state !== "connected") this.questions.onSocketLost();
    console.error(`acp-gateway: ${state}${error ? `: ${error.message}` : ""}`);
  }

  private explain(error: unknown, method: string): never {
    if (!(error instanceof GatewayError)) throw error;
    const { code = -32603, data = { code: error.code } } = fieldsOf(error.cause) as Partial<ErrorBody>;
    const needsCwd =
      error.code === "path_denied" && method !== "session/prompt" && this.terms.cwd === undefined;
    throw new RpcError(code, error.message + (needsCwd ? " Pass --cwd to acp-gateway connect." : ""), data);
  }

  private sessionOf({ sessionId }: Params): RemoteSession | undefined {
    return this.sessions.get(parentIdOf(String(sessionId)));
  }

  private send(text: string): void {
    this.output.write(lineOf(text));
  }
}

/** The link tries the work again after these. */
function isPassing(error: unknown): boolean {
  return hasCode(error, LOST, "shutting_down");
}
