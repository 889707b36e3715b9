import { Readable, Writable } from "node:stream";
import { type AgentApp, agent, ndJsonStream, PROTOCOL_VERSION, RequestError } from "@agentclientprotocol/sdk";
import { listSaved } from "./history.ts";
import { Session } from "./session.ts";
import { describeSettings } from "./settings.ts";

// The SDK's own limit is 32 MB, which a prompt of that size passes once it is in its envelope.
const MAX_MESSAGE_BYTES = 64 * 2 ** 20;

/** Speaks ACP on stdin and stdout until stdin closes. It needs no model, key or network. */
export async function runMockAgent(): Promise<void> {
  const input = Readable.toWeb(process.stdin) as ReadableStream<Uint8Array>;
  const stream = ndJsonStream(Writable.toWeb(process.stdout), input, { maxMessageBytes: MAX_MESSAGE_BYTES });
  await mockAgent().connect(stream).closed;
}

function mockAgent(): AgentApp {
  const sessions = new Map<string, Session>();
  const keep = (session: Session) => {
    sessions.set(session.id, session);
    return session;
  };
  const find = (id: string) => {
    const session = sessions.get(id);
    if (!session) throw RequestError.resourceNotFound(id);
    return session;
  };

  return agent({ name: "mock" })
    .onRequest("initialize", () => ({
      protocolVersion: PROTOCOL_VERSION,
      agentInfo: { name: "mock", title: "Mock agent", version: "1.0.0" },
      agentCapabilities: {
        loadSession: true,
        promptCapabilities: { image: true, embeddedContext: true },
        sessionCapabilities: { list: {}, close: {} },
      },
      authMethods: [],
    }))
    .onRequest("session/new", ({ params }) => {
      const session = keep(Session.create(params.cwd));
      return { sessionId: session.id, ...describeSettings(session.settings) };
    })
    .onRequest("session/load", async ({ params, client }) => {
      const session = sessions.get(params.sessionId) ?? keep(Session.restore(params.sessionId, params.cwd));
      await session.replay(client);
      return describeSettings(session.settings);
    })
    .onRequest("session/list", ({ params }) => ({
      sessions: listSaved().filter(({ cwd }) => !params.cwd || cwd === params.cwd),
    }))
    .onRequest("session/close", ({ params }) => {
      find(params.sessionId).cancel();
      sessions.delete(params.sessionId);
      return {};
    })
    .onRequest("session/set_mode", async ({ params, client }) => {
      const session = find(params.sessionId);
      session.choose("mode", params.modeId);
      const { configOptions } = describeSettings(session.settings);
      await session.notify(client, { sessionUpdate: "config_option_update", configOptions });
      return {};
    })
    .onRequest("session/set_config_option", async ({ params, client }) => {
      const session = find(params.sessionId);
      session.choose(params.configId, params.value);
      if (params.configId === "mode") {
        await session.notify(client, {
          sessionUpdate: "current_mode_update",
          currentModeId: session.settings.mode,
        });
      }
      return { configOptions: describeSettings(session.settings).configOptions };
    })
    .onRequest("session/prompt", async ({ params, client, signal }) => ({
      stopReason: await find(params.sessionId).prompt(params.prompt, client, signal),
    }))
    .onNotification("session/cancel", ({ params }) => sessions.get(params.sessionId)?.cancel());
}
