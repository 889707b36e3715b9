import type { AgentConfig } from "../../config/agent-schema.ts";
import { version } from "../../package.ts";
import { Refusal } from "../../rpc/errors.ts";
import { canonicalJson, fieldsOf, itemsOf, listOf, type Params } from "../../rpc/message.ts";
import type { SessionRecord } from "../../store/tables/sessions.ts";
import type { Pool } from "../../workers/pool.ts";

export const PROTOCOL_VERSION = 1;

export interface SetupParams extends Params {
  cwd: string;
  additionalDirectories?: string[];
  mcpServers?: Params[];
}

/** The part of a session's set-up that stays in memory. */
export interface Secrets {
  mcpServers?: Params[];
  _meta?: Params;
}

/** The `initialize` that an agent gets on behalf of a client, as JSON that is equal for equal clients. */
export function profileOf(initializeParams: Params, agent: AgentConfig): string {
  return canonicalJson({
    protocolVersion: PROTOCOL_VERSION,
    clientCapabilities: fieldsOf(initializeParams.clientCapabilities),
    clientInfo: { name: "acp-gateway", version },
    _meta: passedMeta(initializeParams, agent),
  });
}

/** Sessions share a worker only where this is equal. */
export function sharingKeyOf({ cwd, additionalDirectories, mcpServers, _meta }: Params): string {
  return canonicalJson({ cwd, additionalDirectories, mcpServers, _meta });
}

/** The part of a client's `_meta` that this agent may see. The rest could redirect its key or start programs. */
export function passedMeta(params: Params, agent: AgentConfig): Params | undefined {
  const passed = Object.entries(fieldsOf(params._meta)).filter(([key]) => agent.passMeta.includes(key));
  return passed.length > 0 ? Object.fromEntries(passed) : undefined;
}

/** `configOptions` is left out: each one is set afterwards, through the policy. */
export function splitSetup(params: Params, agent: AgentConfig): { stored: Params; secrets: Secrets } {
  const { sessionId: _id, cursorId: _cursor, cwd: _cwd, _meta, configOptions: _options, ...rest } = params;
  const servers = listOf(rest.mcpServers);
  const withoutValues = servers.map((server) => ({
    ...server,
    ...(server.env !== undefined && { env: namesOnly(server.env) }),
    ...(server.headers !== undefined && { headers: namesOnly(server.headers) }),
  }));
  return {
    stored: { ...rest, mcpServers: withoutValues },
    secrets: {
      mcpServers: secretsIn(servers).length > 0 ? servers : undefined,
      _meta: passedMeta(params, agent),
    },
  };
}

/** The stored set-up after a load or resume. Where that names no MCP server or system prompt, the session's stay. */
export function renewedSetup(last: Params, given: Params): Params {
  const isFilled = (list: unknown) => itemsOf(list).length > 0;
  const { mcpServers, systemPrompt, additionalDirectories } = given;
  const hasDirectories = [additionalDirectories, last.additionalDirectories].some(isFilled);
  return {
    ...last,
    ...(isFilled(mcpServers) && { mcpServers }),
    ...(systemPrompt != null && { systemPrompt }),
    ...(hasDirectories && additionalDirectories !== undefined && { additionalDirectories }),
  };
}

/** What the agent is given to open the session. Throws if a restart has lost a secret that it needs. */
export function wholeSetup(
  { details, owner, cwd }: SessionRecord,
  secrets: Secrets,
  { agent, signIns }: Pool,
): SetupParams {
  const missing = details.secrets.find((kind) =>
    kind === "mcp" ? !secrets.mcpServers : !signIns.hasSecret(owner),
  );
  if (missing) {
    const fix = missing === "mcp" ? "Load it in the client that has its mcpServers" : "Sign in to the agent";
    const message = `The gateway does not store your secrets, and this session needs them again. ${fix}, then try again.`;
    throw new Refusal("credentials_required", message, { missing });
  }
  const meta = { ...secrets._meta, ...agent.sessionMeta };
  return {
    ...details.setup,
    ...(secrets.mcpServers && { mcpServers: secrets.mcpServers }),
    ...(Object.keys(meta).length > 0 && { _meta: meta }),
    cwd,
  };
}

/** The values of the servers' variables and headers. */
export function secretsIn(servers: Params[]): unknown[] {
  const pairs = servers.flatMap((server) => [server.env ?? [], server.headers ?? []].flat());
  return pairs.map((pair) => fieldsOf(pair).value ?? pair);
}

function namesOnly(pairs: unknown): Params[] {
  return itemsOf(pairs).map(({ name }) => ({ name, value: "" }));
}
