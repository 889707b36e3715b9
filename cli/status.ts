import { Command } from "commander";
import type { Agent } from "../client/agents.ts";
import type { Session } from "../client/sessions.ts";
import { timeText } from "../client/wording.ts";
import { callGateway, peopleAt, type RemoteFlags, urlOption } from "./remote.ts";
import { oneLine, seconds, tableOf } from "./terminal.ts";

const LATEST_SESSIONS = 20;
const TITLE_LENGTH = 50;

interface Status {
  agents: Agent[];
  sessions: Session[];
}

export const statusCommand = new Command("status")
  .description("print a running gateway's agents, pools and latest sessions")
  .addOption(urlOption())
  .option("--json", "print JSON")
  .action(async ({ url, json }: RemoteFlags) => {
    const { agents } = await callGateway<Status>(url, "/v2/agents");
    const { sessions } = await callGateway<Status>(url, "/v2/sessions", {
      query: { limit: LATEST_SESSIONS },
    });
    const status = { agents, sessions };
    console.log(json ? JSON.stringify(status, null, 2) : describe(status, await peopleAt(url)));
  });

function describe({ agents, sessions }: Status, spell: (user: string) => string): string {
  const pools = tableOf([
    ["AGENT", "PROCESSES", "BUSY", "SPARE", "QUEUED", "BREAKER", "FIRST TOKEN", "VERSION"],
    ...agents.map(({ name, pool, breaker, firstTokenMs, ...agent }) => [
      agent.default ? `${name} (default)` : name,
      `${pool.processes} of ${pool.maxProcesses}`,
      pool.busy,
      pool.spares,
      pool.queued,
      breaker.state === "open" ? `open for ${seconds(breaker.retryAfterMs)}` : breaker.state,
      firstTokenMs && `${firstTokenMs.median} ms`,
      agent.version,
    ]),
  ]);
  const failures = agents.map(({ name, lastFailure: last }) =>
    last ? `\n${oneLine(`${name} last failed at ${timeText(last.at)}: ${last.cause}. ${last.fix}`)}` : "",
  );
  const lockedOut = agents.flatMap(({ name, userBreakers = [] }) =>
    userBreakers.map(
      ({ user, state }) => `\n${oneLine(`The breaker of ${name} is ${state} for ${spell(user)}.`)}`,
    ),
  );
  const latest = tableOf([
    ["SESSION", "USER", "AGENT", "STATE", "TURNS", "TITLE"],
    ...sessions.map(({ id, user, agent, state, turns, title }) => [
      id,
      spell(user),
      agent,
      state,
      turns,
      title?.slice(0, TITLE_LENGTH),
    ]),
  ]);
  return `${pools}${[...failures, ...lockedOut].join("")}\n\n${sessions.length > 0 ? latest : 'No sessions yet. Start one with: acp-gateway run "hello"'}`;
}
