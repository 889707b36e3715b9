import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { OIDC_PREFIX } from "./config/access-schema.ts";
import type { AgentConfig } from "./config/agent-schema.ts";
import type { Config } from "./config/schema.ts";
import type { Connection } from "./connections/connection.ts";
import { Gateway } from "./gateway.ts";
import { AUTH_REQUIRED, messageOf, RpcError } from "./rpc/errors.ts";
import { fieldsOf, type Params } from "./rpc/message.ts";
import { currentValue } from "./sessions/offer.ts";
import { resultOf } from "./sessions/turn.ts";
import { SqliteDatabase } from "./store/sqlite.ts";

export interface AgentCheck {
  agent: string;
  /** What went wrong, and how to mend it. */
  fault?: string;
  program?: string;
  startMs?: number;
  mode?: unknown;
  model?: unknown;
  /** How a session comes back on a new process. */
  restore?: "resume" | "load" | "transcript";
}

export interface Checkup {
  sandbox: string;
  warnings: string[];
  agents: AgentCheck[];
}

/** Opens one session with each agent, as a client would. The real database is left alone, so a gateway may be running. */
export async function checkAgents(config: Config): Promise<Checkup> {
  const scratch = await mkdtemp(join(tmpdir(), "acp-gateway-check-"));
  const cold = [...config.agents].map(
    ([name, agent]) => [name, { ...agent, pool: { ...agent.pool, warm: 0 } }] as const,
  );
  try {
    const gateway = await Gateway.start(
      { ...config, agents: new Map(cold), logLevel: "silent" },
      new SqliteDatabase(scratch),
    );
    const agents: AgentCheck[] = [];
    for (const agent of config.agents.values()) agents.push(await checkAgent(gateway, agent));
    await gateway.drain(Promise.resolve());
    await gateway.store.db.close();
    return { sandbox: gateway.launcher.sandbox, warnings: gateway.launcher.warnings, agents };
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function checkAgent(
  { config, users, connections, sessions }: Gateway,
  agent: AgentConfig,
): Promise<AgentCheck> {
  const token =
    config.auth.tokens.find(({ agents }) => agents?.includes(agent.name) ?? true) ?? config.auth.tokens[0];
  const user = users.lone ?? users.find(token?.name ?? `${OIDC_PREFIX}check`);
  if (!user)
    return { agent: agent.name, fault: "The config has no user to start it for. Add one under auth." };
  const { name, admin, lone, workspace } = user;
  const connection = connections.open({ name, admin, lone, workspace }, agent.name);
  const start = performance.now();
  try {
    const greeting = await ask(connection, "initialize", { protocolVersion: 1 });
    const offer = await ask(connection, "session/new", { cwd: "/", mcpServers: [] });
    const worker = sessions.peek(String(offer.sessionId))?.residence.seat?.worker;
    const info = fieldsOf(worker?.greeting?.agentInfo && greeting.agentInfo);
    return {
      agent: agent.name,
      program: [info.name, info.version].filter(Boolean).join(" "),
      startMs: performance.now() - start,
      mode: currentValue(offer, "mode"),
      model: currentValue(offer, "model"),
      restore: (["resume", "load"] as const).find((ability) => worker?.can(ability)) ?? "transcript",
    };
  } catch (error) {
    return { agent: agent.name, fault: faultOf(error, agent) };
  }
}

async function ask(connection: Connection, method: string, params: Params): Promise<Params> {
  return resultOf(JSON.parse(await connection.answer({ id: method, method, params })));
}

function faultOf(error: unknown, { credentials }: AgentConfig): string {
  if (!(error instanceof RpcError) || error.code !== AUTH_REQUIRED) return messageOf(error);
  const fix = credentials.length > 0 ? `Set ${credentials.join(" or ")} for the gateway, or sign` : "Sign";
  return `It starts, but is not signed in (${error.message}). ${fix} in with the agent's own command or from a client.`;
}
