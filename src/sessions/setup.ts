import type { AgentConfig } from "../config/agent-schema.ts";
import { version } from "../package.ts";
import { fieldsOf, isObject, type Params } from "../rpc/message.ts";

export const PROTOCOL_VERSION = 1;

/** A client's set-up of a session, split into what may be stored and what stays in memory. */
export interface Setup {
  stored: Params;
  secret: { mcpServers?: Params[]; _meta?: Params };
}

/** The `initialize` that an agent gets on behalf of a client, as JSON that is equal for equal clients. */
export function profileOf(hello: Params, agent: AgentConfig): string {
  return canonical({
    protocolVersion: PROTOCOL_VERSION,
    clientCapabilities: fieldsOf(hello.clientCapabilities),
    clientInfo: { name: "acp-gateway", version },
    _meta: passedMeta(hello, agent),
  });
}

/** Sessions share a worker only where this is equal. */
export function placeOf({ cwd, additionalDirectories, mcpServers, _meta }: Params): string {
  return canonical({ cwd, additionalDirectories, mcpServers, _meta });
}

/** The part of a client's `_meta` that this agent may see. The rest could redirect its key or start programs. */
export function passedMeta(params: Params, agent: AgentConfig): Params | undefined {
  const passed = Object.entries(fieldsOf(params._meta)).filter(([key]) => agent.passMeta.includes(key));
  return passed.length > 0 ? Object.fromEntries(passed) : undefined;
}

/** `configOptions` is left out: each one is set afterwards, through the policy. */
export function splitSetup(params: Params, agent: AgentConfig): Setup {
  const { sessionId: _id, cursorId: _cursor, cwd: _cwd, _meta, configOptions: _options, ...rest } = params;
  const servers = Array.isArray(rest.mcpServers) ? rest.mcpServers.filter(isObject) : [];
  const withoutValues = servers.map((server) => ({
    ...server,
    ...(server.env !== undefined && { env: namesOnly(server.env) }),
    ...(server.headers !== undefined && { headers: namesOnly(server.headers) }),
  }));
  return {
    stored: { ...rest, mcpServers: withoutValues },
    secret: {
      mcpServers: secretsIn(servers).length > 0 ? servers : undefined,
      _meta: passedMeta(params, agent),
    },
  };
}

/** The values of the servers' variables and headers. */
export function secretsIn(servers: Params[]): unknown[] {
  const pairs = servers.flatMap((server) => [server.env ?? [], server.headers ?? []].flat());
  return pairs.map((pair) => fieldsOf(pair).value ?? pair);
}

function namesOnly(pairs: unknown): Params[] {
  return Array.isArray(pairs) ? pairs.map((pair) => ({ name: fieldsOf(pair).name, value: "" })) : [];
}

function canonical(value: Params): string {
  const byKey = ([a]: [string, unknown], [b]: [string, unknown]) => (a < b ? -1 : 1);
  return JSON.stringify(value, (_key, part: unknown) =>
    isObject(part) ? Object.fromEntries(Object.entries(part).sort(byKey)) : part,
  );
}
