import { Activity } from "lucide-react";
import { useAgents } from "../api/queries.ts";
import type { Agent } from "../api/types.ts";
import { Badge } from "../parts/badge.tsx";
import { duration } from "../parts/duration.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Page } from "../parts/page.tsx";
import { Plot } from "../parts/plot.tsx";

const HEALTH: Record<string, string> = { closed: "healthy", open: "failing" };

export function AgentsPage() {
  const { data } = useAgents();
  return (
    <Page
      title="Agents"
      about="Pools and breakers, live. The plots cover up to five minutes, from when you opened the console."
    >
      {data?.agents.length === 0 && (
        <Empty icon={Activity} title="You may use no agent">
          Ask the gateway's operator to allow one for your token.
        </Empty>
      )}
      <div className="tiles">
        {data?.agents.map((agent) => (
          <AgentCard
            key={agent.name}
            agent={agent}
            past={data.samples.flat().filter(({ name }) => name === agent.name)}
          />
        ))}
      </div>
    </Page>
  );
}

function AgentCard({ agent, past }: { agent: Agent; past: Agent[] }) {
  const { name, pool, breaker, firstTokenMs } = agent;
  const figures = {
    Workers: `${pool.processes} / ${pool.maxProcesses}`,
    Spares: pool.spares,
    Sessions: pool.sessions,
    Queued: pool.queued,
  };
  return (
    <section className="card stack" aria-label={name}>
      <header className="row">
        <h2 className="clip">{name}</h2>
        {agent.default && <span className="badge">default</span>}
        <span className="grow" />
        <Badge word={HEALTH[breaker.state] ?? "recovering"} />
      </header>
      {breaker.state === "open" && (
        <Notice
          error={`Its breaker is open after repeated failures. The next try is in ${duration(breaker.retryAfterMs ?? 0)}.`}
        />
      )}
      <dl className="figures">
        {Object.entries(figures).map(([label, value]) => (
          <div key={label}>
            <dt className="muted">{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      <Plot
        name="Load"
        reading={`${pool.busy} busy, ${pool.queued} queued`}
        values={past.map((each) => each.pool.busy + each.pool.queued)}
      />
      <Plot
        name="First token"
        reading={
          firstTokenMs
            ? `median ${duration(firstTokenMs.median)}, p95 ${duration(firstTokenMs.p95)}`
            : "no turns yet"
        }
        values={past.flatMap((each) => each.firstTokenMs?.median ?? [])}
        ceiling={firstTokenMs?.p95}
      />
    </section>
  );
}
