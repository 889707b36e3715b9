import type { EventEmitter } from "node:events";
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { sharedPass } from "./async/shared-pass.ts";
import type { Connections } from "./connections/connections.ts";
import { logIfFault } from "./rpc/errors.ts";
import { lineOf } from "./runs/line.ts";
import type { GatewayEvents, TurnReport } from "./sessions/context.ts";
import type { Sessions } from "./sessions/sessions.ts";
import type { RunQueueTable } from "./store/tables/run-queue.ts";
import type { UsageRecord } from "./store/tables/usage.ts";
import type { Meter } from "./usage/meter.ts";
import type { Pools } from "./workers/pools.ts";
import { type AgentStatus, statusOf } from "./workers/status.ts";

const PREFIX = "acp_gateway_";
const SECONDS = [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800];
const QUEUE_SECONDS = [0.1, 1, 10, 60, 300, 900, 3600, 14_400, 86_400];
const RECENT_TURNS = 100;
/** At the default of 10 ms, waking up for it is most of what an idle gateway does. */
const LAG_SAMPLE_INTERVAL = 200;
/** An agent chooses its own stop reasons, and each is a new series. */
const MAX_OUTCOMES = 40;

const POOL_GAUGES: [name: string, help: string, read: (status: AgentStatus) => number][] = [
  ["pool_processes", "Agent processes, spares included", ({ pool }) => pool.processes],
  ["pool_spares", "Processes that wait for a first session", ({ pool }) => pool.spares],
  ["pool_busy", "Processes that are at work", ({ pool }) => pool.busy],
  ["pool_max_processes", "The most processes that may run", ({ pool }) => pool.maxProcesses],
  ["pool_sessions", "Sessions that have a worker", ({ pool }) => pool.sessions],
  ["pool_queued", "Requests that wait for a worker", ({ pool }) => pool.queued],
  ["breaker_open", "1 while the circuit is not closed", ({ breaker }) => Number(breaker.state !== "closed")],
];

interface Sources {
  events: EventEmitter<GatewayEvents>;
  meter: Meter;
  pools: Pools;
  sessions: Sessions;
  connections: Connections;
  runQueue: RunQueueTable;
}

/** What this node has done and is doing. No series names a user or a session. */
export class Metrics {
  readonly registry = new Registry();
  private readonly outcomes = new Set<string>();
  private readonly recentFirstTokens = new Map<string, number[]>();
  private readonly turns = this.counter("turns_total", "Turns, by stop reason or error code", "outcome");
  private readonly tokens = this.counter("tokens_total", "Tokens that model calls used", "kind");
  private readonly cost = this.counter("cost_usd_total", "What the model calls that have a price cost");
  private readonly modelCalls = this.counter("model_calls_total", "Calls to a model's API", "outcome");
  private readonly modelWait = this.histogram(
    "model_first_byte_seconds",
    "From a model call to its answer's head",
  );
  private readonly decisions = this.counter(
    "policy_decisions_total",
    "Audited decisions",
    "event",
    "decision",
  );
  private readonly hosts = this.counter(
    "network_connections_total",
    "Tunnels and plain requests of workers, by the policy's decision",
    "decision",
  );
  private readonly checkouts = this.counter(
    "checkouts_total",
    "New checkouts, by how warm they were",
    "start",
  );
  private readonly duration = this.histogram("turn_seconds", "From a prompt to its answer");
  private readonly firstToken = this.histogram(
    "first_token_seconds",
    "From a prompt to the first text, thought, tool call or question",
  );
  private readonly runs = this.counter("runs_total", "Agents' parts of runs that have ended", "outcome");
  private readonly runWait = this.histogram(
    "run_wait_seconds",
    "From a run's request until it left the queue",
    QUEUE_SECONDS,
  );

  constructor({ events, meter, pools, sessions, connections, runQueue }: Sources) {
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: LAG_SAMPLE_INTERVAL });
    for (const [name, help, read] of POOL_GAUGES) {
      this.gauge(name, help, ["agent"], (gauge) => {
        for (const pool of pools.all()) gauge.set({ agent: pool.agent.name }, read(statusOf(pool)));
      });
    }
    this.gauge("connections", "Client connections", [], (gauge) => gauge.set(connections.size));
    this.gauge("sessions", "Sessions in memory", ["agent", "state"], (gauge) => {
      for (const { record, turn, binding } of sessions.loaded())
        gauge.inc({
          agent: record.agent,
          state: turn ? "running" : binding.isHibernating ? "hibernating" : "idle",
        });
    });
    this.describeQueue(runQueue, pools);
    events.on("run", ({ agent, ...report }) => {
      // A request can name any agent, and each name would be a new series.
      if (!pools.all().some((pool) => pool.agent.name === agent)) return;
      if ("outcome" in report) this.runs.inc({ agent, outcome: report.outcome });
      else this.runWait.observe({ agent }, report.waitedMs / 1000);
    });
    let isReloadFailed = false;
    this.gauge("reload_failed", "1 while the latest reload is one that failed", [], (gauge) =>
      gauge.set(Number(isReloadFailed)),
    );
    events.on("network", (labels) => this.hosts.inc({ ...labels }));
    events.on("audit", ({ agent = "", event, decision }) => {
      this.decisions.inc({ agent, event, decision });
      if (event === "reload") isReloadFailed = decision === "deny";
    });
    events.on("checkout", (labels) => this.checkouts.inc({ ...labels }));
    events.on("turn", (report) => this.onTurn(report));
    events.on("modelCall", ({ agent, outcome, firstByteMs }) => {
      this.modelCalls.inc({ agent, outcome });
      if (firstByteMs !== undefined) this.modelWait.observe({ agent }, firstByteMs / 1000);
    });
    meter.events.on("call", (record) => this.onUsage(record));
  }

  /** Over the agent's latest turns. Null before the first. */
  firstTokenMs(agent: string): { median: number; p95: number } | null {
    const sorted = this.recentFirstTokens.get(agent)?.toSorted((a, b) => a - b);
    const at = (share: number) => Math.round(sorted?.[Math.ceil(sorted.length * share) - 1] ?? 0);
    return sorted ? { median: at(0.5), p95: at(0.95) } : null;
  }

  /** The queue is the whole cluster's, so every node gives the same figures. With the database down there are none. */
  private describeQueue(runQueue: RunQueueTable, pools: Pools): void {
    const read = sharedPass(() => runQueue.lines().catch(logIfFault));
    const add = (
      name: string,
      help: string,
      figureOf: (lines: { runs: number; since: number }[]) => number,
    ) =>
      this.gauge(name, help, ["agent"], async (gauge) => {
        const lines = await read();
        for (const { agent } of lines ? pools.all() : [])
          gauge.set(
            { agent: agent.name },
            figureOf(lines?.filter((each) => lineOf(each).agents.includes(agent.name)) ?? []),
          );
      });
    add("runs_queued", "Runs that wait in the queue of all nodes", (lines) =>
      lines.reduce((sum, { runs }) => sum + runs, 0),
    );
    add("runs_oldest_queued_seconds", "How long the first of those has waited", (lines) =>
      lines.reduce((longest, { since }) => Math.max(longest, (Date.now() - since) / 1000), 0),
    );
  }

  private onTurn({ agent, outcome, durationMs, firstTokenMs }: TurnReport): void {
    if (this.outcomes.size < MAX_OUTCOMES) this.outcomes.add(outcome);
    this.turns.inc({ agent, outcome: this.outcomes.has(outcome) ? outcome : "other" });
    this.duration.observe({ agent }, durationMs / 1000);
    if (firstTokenMs === undefined) return;
    this.firstToken.observe({ agent }, firstTokenMs / 1000);
    const recent = this.recentFirstTokens.get(agent) ?? [];
    if (recent.push(firstTokenMs) > RECENT_TURNS) recent.shift();
    this.recentFirstTokens.set(agent, recent);
  }

  private onUsage({ agent, usd, ...used }: UsageRecord): void {
    const tokens = {
      input: used.inputTokens - used.cachedTokens - used.cacheWriteTokens,
      cachedRead: used.cachedTokens,
      cachedWrite: used.cacheWriteTokens,
      output: used.outputTokens,
      thought: used.reasoningTokens,
    };
    for (const [kind, count] of Object.entries(tokens))
      if (count > 0) this.tokens.inc({ agent, kind }, count);
    if (usd !== null) this.cost.inc({ agent }, usd);
  }

  private counter(name: string, help: string, ...labels: string[]): Counter {
    return new Counter(this.described(name, help, ["agent", ...labels]));
  }

  private histogram(name: string, help: string, buckets = SECONDS): Histogram {
    return new Histogram({ ...this.described(name, help, ["agent"]), buckets });
  }

  private gauge(
    name: string,
    help: string,
    labelNames: string[],
    fill: (gauge: Gauge) => void | Promise<void>,
  ): void {
    new Gauge({
      ...this.described(name, help, labelNames),
      collect() {
        this.reset();
        return fill(this);
      },
    });
  }

  private described(name: string, help: string, labelNames: string[]) {
    return { name: PREFIX + name, help, labelNames, registers: [this.registry] };
  }
}
