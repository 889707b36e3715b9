import { Command } from "commander";
import { getJson, routeOf } from "../client/chat/http.ts";
import type { AgentStatus } from "../src/workers/status.ts";
import { explained, remoteAt, urlOption } from "./remote.ts";
import { seconds, tableOf } from "./terminal.ts";

const LATEST_SESSIONS = 20;
const TITLE_LENGTH = 50;

interface Status {
  agents: (AgentStatus & { default: boolean; firstTokenMs: { median: number } | null })[];
  sessions: { id: string; user: string; agent: string; state: string; turns: number; title: string | null }[];
}

export function statusCommand(): Command {
  return new Command("status")
    .description("print a running gateway's agents, pools and latest sessions")
    .addOption(urlOption())
    .option("--json", "print JSON")
    .action(async ({ url, json }: { url: string; json?: boolean }) => {
      const status = await statusAt(url).catch(explained);
      console.log(json ? JSON.stringify(status, null, 2) : describe(status));
    });
}

async function statusAt(address: string): Promise<Status> {
  const { url, token } = remoteAt(address);
  const { agents } = (await getJson(routeOf(url, "/v2/agents"), token)) as Status;
  const { sessions } = (await getJson(
    routeOf(url, "/v2/sessions", { limit: LATEST_SESSIONS }),
    token,
  )) as Status;
  return { agents, sessions };
}

function describe({ agents, sessions }: Status): string {
  const pools = tableOf([
    ["AGENT", "PROCESSES", "BUSY", "SPARE", "QUEUED", "BREAKER", "FIRST TOKEN"],
    ...agents.map(({ name, pool, breaker, firstTokenMs, ...agent }) => [
      agent.default ? `${name} (default)` : name,
      ...[`${pool.processes} of ${pool.maxProcesses}`, pool.busy, pool.spares, pool.queued],
      breaker.state === "open" ? `open for ${seconds(breaker.retryAfterMs)}` : breaker.state,
      firstTokenMs && `${firstTokenMs.median} ms`,
    ]),
  ]);
  const latest = tableOf([
    ["SESSION", "USER", "AGENT", "STATE", "TURNS", "TITLE"],
    ...sessions.map(({ id, user, agent, state, turns, title }) => [
      id,
      user,
      agent,
      state,
      turns,
      title?.slice(0, TITLE_LENGTH),
    ]),
  ]);
  return `${pools}\n\n${sessions.length > 0 ? latest : 'No sessions yet. Start one with: acp-gateway run "hello"'}`;
}
