import type { Connection } from "../connections/connection.ts";
import type { Core } from "../connections/core.ts";
import type { Sink } from "../connections/outbox.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params, withGatewayMeta } from "../rpc/message.ts";
import { Peer } from "../rpc/peer.ts";
import { Deferred } from "../rpc/waiting.ts";
import { parentIdOf } from "../sessions/child-ids.ts";
import { REQUEST_PERMISSION } from "../sessions/questions.ts";
import { shuttingDown } from "../sessions/refusals.ts";
import { PROTOCOL_VERSION } from "../sessions/setup.ts";
import type { User } from "../users/user.ts";

/** While a promise that it returns is pending, further messages wait in the log. */
export type Listener = (method: string, params: Params) => Promise<void> | undefined;

/** An ACP client inside the gateway, with no person behind it. It passes the same gate as any other. */
export class LocalClient implements Sink {
  listener?: Listener;
  private readonly connection: Connection;
  private readonly peer: Peer;
  private pause?: Promise<void>;

  /** Runs the work with a connection of its own. */
  static async during<T>(core: Core, user: User, work: (client: LocalClient) => Promise<T>): Promise<T> {
    const client = new LocalClient(core, user);
    try {
      return await work(client);
    } finally {
      client.connection.close();
    }
  }

  private constructor(
    readonly core: Core,
    readonly user: User,
  ) {
    this.connection = core.connections.open(user);
    this.peer = new Peer({
      send: (text) => this.connection.receive(JSON.parse(text)),
      request: (method, params) => this.onRequest(method, params),
      notification: (method, params) => {
        this.pause = this.listener?.(method, params) ?? this.pause;
      },
    });
    // Its `initialize` is taken as said, since answering one can cost a process of the wrong agent.
    this.connection.hello = withGatewayMeta({ protocolVersion: PROTOCOL_VERSION }, { extensions: true });
    this.connection.isInitialized = true;
    this.connection.openStream(this);
  }

  async call(method: string, params: Params, signal?: AbortSignal): Promise<Params> {
    return fieldsOf(await this.peer.request(method, params, { signal }));
  }

  notify(method: string, params: Params): void {
    this.peer.notify(method, params);
  }

  newSession(agent: string | undefined, cwd = "/", signal?: AbortSignal): Promise<Params> {
    return this.call(
      "session/new",
      { cwd, mcpServers: [], _meta: { "sandboxagent.dev": { agent } } },
      signal,
    );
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
    this.peer.close(this.core.draining ? shuttingDown() : closed);
  }

  private async onRequest(method: string, params: Params): Promise<unknown> {
    const session = this.core.sessions.peek(parentIdOf(String(params.sessionId)));
    // A question from someone else's turn is left open, and finds another client when this one goes.
    if (session && session.prompter !== this.connection.uid) return new Deferred().promise;
    if (method !== REQUEST_PERMISSION)
      throw new Refusal("client_unavailable", `Nobody is there to answer ${method}. Go on without it.`);
    // Not as this client's answer, which the audit would put down to the user.
    for (const { id } of session?.questions.approvals ?? [])
      session?.questions.answer(id, { response: undefined, by: "unattended" });
    return {};
  }
}
