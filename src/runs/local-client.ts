import { ACP } from "../../client/methods.ts";
import { AGENT_META, withCheckout } from "../../client/wire.ts";
import { Deferred, onAbort } from "../async/waiting.ts";
import { clip } from "../audit.ts";
import type { Connection } from "../connections/connection.ts";
import type { Connections } from "../connections/connections.ts";
import type { Sink } from "../connections/outbox.ts";
import { Refusal, RpcError } from "../rpc/errors.ts";
import { fieldsOf, type Params, type RequestId, withGatewayMeta } from "../rpc/message.ts";
import { Peer } from "../rpc/peer.ts";
import { PROTOCOL_VERSION } from "../sessions/binding/setup.ts";
import type { DrivenSession, Driver } from "../sessions/client.ts";
import { shuttingDown } from "../sessions/refusals.ts";
import type { Sessions } from "../sessions/sessions.ts";
import { settingFor } from "../sessions/settings.ts";
import { parentIdOf } from "../sessions/turns/child-ids.ts";
import type { User } from "../users/user.ts";
import { errorOf } from "./results.ts";

/** What a new session is of, and where it works. */
export interface NewSessionOptions {
  agent?: string;
  cwd?: string;
  repository?: string;
  ref?: string;
}

export interface LocalClientContext {
  readonly draining: boolean;
  readonly connections: Connections;
  readonly sessions: Sessions;
}

/** An ACP client inside the gateway, with no person behind it. It passes the same gate as any other. */
export class LocalClient implements Sink, Driver, Disposable {
  /** While a promise that it returns is pending, further messages wait in the log. */
  onNotification?: (method: string, params: Params) => Promise<void> | undefined;
  /** Its new session has been stored, and the agent has yet to start. */
  onOpening?: (sessionId: string) => void;
  /** Permission requests wait for /v2/approvals, and are not rejected. */
  leavesApprovals = false;
  private readonly connection: Connection;
  private readonly peer: Peer;
  private readonly sessions: DrivenSession[] = [];
  private pause?: Promise<void>;

  constructor(
    private readonly context: LocalClientContext,
    readonly user: User,
    readonly isRun = false,
  ) {
    // It sends no `initialize`, since answering one can cost a process of the wrong agent.
    const initializeParams = withGatewayMeta({ protocolVersion: PROTOCOL_VERSION }, { extensions: true });
    this.connection = context.connections.open({ user, initializeParams, driver: this });
    this.peer = new Peer({
      send: (text) => this.connection.receive(JSON.parse(text)),
      request: (method, params) => this.onRequest(method, params),
      notification: (method, params) => {
        this.pause = this.onNotification?.(method, params) ?? this.pause;
      },
    });
    this.connection.openStream(this);
  }

  async call(method: string, params: Params, signal?: AbortSignal): Promise<Params> {
    return fieldsOf(await this.peer.request(method, params, { signal }));
  }

  /** The signal withdraws the prompt or cancels its turn, and the answer still comes. */
  async prompt(params: Params, signal: AbortSignal): Promise<Params> {
    let requestId: RequestId | undefined;
    const onId = (id: RequestId) => {
      requestId = id;
    };
    const answer = this.peer.request(ACP.prompt, params, { onId });
    using _watch = onAbort(signal, () => this.peer.notify(ACP.cancelRequest, { requestId }));
    return fieldsOf(await answer);
  }

  newSession({ agent, cwd = "/", ...checkout }: NewSessionOptions, signal?: AbortSignal): Promise<Params> {
    const params = { cwd, mcpServers: [], _meta: { [AGENT_META]: { agent } } };
    return this.call(ACP.newSession, withCheckout(params, checkout), signal);
  }

  /** Takes the same ids as an agent's `defaultModel`. */
  async setModel(sessionId: string, model: string, signal: AbortSignal): Promise<void> {
    const { record } = await this.context.sessions.open(this.user, sessionId);
    const { method, params } = settingFor(record.details.settings, "model", model);
    await this.call(method, { sessionId, ...params }, signal).catch((error: unknown) => {
      // An agent's own error may not even say that it is about the model.
      if (!(error instanceof RpcError) || errorOf(error).code !== "agent_error") throw error;
      const message = `${record.agent} did not take the model "${clip(model)}" (${error.message}). Name one that it offers.`;
      throw new Refusal("invalid_params", message);
    });
  }

  onSession(session: DrivenSession): void {
    this.sessions.push(session);
    this.onOpening?.(session.id);
  }

  write(messages: string[]): boolean {
    for (const message of messages) this.peer.receive(JSON.parse(message));
    const { pause } = this;
    this.pause = undefined;
    void pause?.then(() => this.connection.outbox.drained(this));
    return pause === undefined;
  }

  end(): void {
    const closed = new Refusal("connection_closed", "The connection was closed. Send the request again.");
    this.peer.close(this.context.draining ? shuttingDown() : closed);
  }

  [Symbol.dispose](): void {
    this.connection.close();
    for (const session of this.sessions) session.letGo(this);
  }

  private async onRequest(method: string, params: Params): Promise<unknown> {
    const session = this.context.sessions.peek(parentIdOf(String(params.sessionId)));
    if (method !== ACP.requestPermission)
      throw new Refusal("client_unavailable", `Nobody is there to answer ${method}. Go on without it.`);
    if (this.leavesApprovals) return new Deferred().promise;
    // Not as this client's answer, which the audit would put down to the user.
    for (const { id } of session?.questions.approvals ?? [])
      session?.questions.answer(id, { response: undefined, by: "unattended" });
    return {};
  }
}
