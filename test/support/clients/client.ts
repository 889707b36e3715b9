import { randomUUID } from "node:crypto";
import { AcpHttpClient } from "acp-http-client";
import { onTestFinished } from "vitest";

/** A prompt for the scripted agent: each step is [name, ...arguments]. */
export function script(...steps) {
  return JSON.stringify(steps);
}

export function choose(kind) {
  return ({ options }) => ({
    outcome: { outcome: "selected", optionId: options.find((it) => it.kind === kind).optionId },
  });
}

/**
 * The published client, initialized under a chosen id, until the test ends. `handlers` are its
 * `client` option, and `hello` is added to its `initialize`.
 */
export async function connect(
  gateway,
  { token = gateway.token, agent, handlers = {}, hello = {}, id = randomUUID(), ...options } = {},
) {
  /** Every message that arrived, as it was on the wire. */
  const inbound = [];
  const acp = new AcpHttpClient({
    baseUrl: gateway.url,
    token,
    headers: id ? { "x-acp-connection-id": id } : undefined,
    transport: { path: "/v2/rpc" },
    client: handlers,
    onEnvelope: (message, direction) => direction === "inbound" && inbound.push(message),
    ...options,
  });
  onTestFinished(() => acp.disconnect());
  const _meta = { ...(agent && { "sandboxagent.dev": { agent } }), ...hello._meta };
  const greeting = await acp.initialize({ ...hello, _meta });

  const updates = (sessionId, from = 0) =>
    inbound
      .slice(from)
      .filter(({ method, params }) => method === "session/update" && params.sessionId === sessionId)
      .map(({ params }) => params.update);
  const text = (sessionId, from = 0, kind = "agent_message_chunk") =>
    updates(sessionId, from)
      .filter((update) => update.sessionUpdate === kind)
      .map((update) => update.content.text)
      .join("");

  return {
    acp,
    id,
    greeting,
    inbound,
    updates,
    text,
    /** Any request. A refusal rejects with its `data`. */
    call: (method, params = {}) => acp.extMethod(method, params),
    newSession: async (params = {}) =>
      (await acp.newSession({ cwd: "/", mcpServers: [], ...params })).sessionId,
    load: (sessionId, params = {}) => acp.loadSession({ sessionId, cwd: "/", mcpServers: [], ...params }),
    /** Gives the answer, with the `text` that the agent had said by then. */
    async prompt(sessionId, prompt, params = {}) {
      const from = inbound.length;
      const answer = await acp.prompt({ sessionId, prompt: [{ type: "text", text: prompt }], ...params });
      return { ...answer, text: text(sessionId, from) };
    },
  };
}

/** What the scripted agent knows: its pid, environment, the messages that it got and this session's state. */
export async function report(client, sessionId) {
  return JSON.parse((await client.prompt(sessionId, script(["report"]))).text);
}

/** What the scripted agent's `burst` says. */
export function counted(count, width = 0) {
  return Array.from({ length: count }, (_, index) => `${index},`.padStart(width)).join("");
}

/** For `rejects.toMatchObject`. */
export function refusal(code) {
  return { data: { code } };
}
