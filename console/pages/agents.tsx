import { Activity } from "lucide-react";
import type { Agent, UserBreaker } from "../../client/agents.ts";
import type { Me } from "../../client/tokens.ts";
import { useAgents } from "../api/queries.ts";
import { Code } from "../content/code.tsx";
import { Age } from "../parts/age.tsx";
import { Badge } from "../parts/badge.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { duration } from "../parts/duration.ts";
import { Empty } from "../parts/empty.tsx";
import { Figures } from "../parts/figures.tsx";
import { Notice } from "../parts/notice.tsx";
import { Page } from "../parts/page.tsx";
import { Plot } from "../parts/plot.tsx";
import { plural } from "../parts/plural.ts";
import { UserLabel } from "../parts/user.tsx";

export function AgentsPage({ me }: { me: Me }) {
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
            othersBreakers={agent.userBreakers?.filter(({ user }) => user !== me.name) ?? []}
            past={data.samples.flat().filter(({ name }) => name === agent.name)}
          />
        ))}
      </div>
    </Page>
  );
}

interface CardProps {
  agent: Agent;
  othersBreakers: UserBreaker[];
  past: Agent[];
}

function AgentCard({ agent, othersBreakers, past }: CardProps) {
  const { name, version, pool, firstTokenMs } = agent;
  const figures = {
    Workers: `${pool.processes} / ${pool.maxProcesses}`,
    Spares: pool.spares,
    Sessions: pool.sessions,
    Queued: pool.queued,
  };
  return (
    <section className="card stack" aria-label={name}>
      <header className="row wrap">
        <h2>{name}</h2>
        {version && <small className="clip">version {version}</small>}
        {agent.default && <span className="badge">default</span>}
        <span className="grow" />
        {othersBreakers.length > 0 && agent.breaker.state === "closed" ? (
          <span className="badge warn">failing for {plural(othersBreakers.length, "user")}</span>
        ) : (
          <Badge word={healthOf(agent)} />
        )}
      </header>
      {othersBreakers.length > 0 && <OpenBreakers breakers={othersBreakers} />}
      <Failure agent={agent} failsForOthers={othersBreakers.length > 0} />
      <Figures of={figures} />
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

function OpenBreakers({ breakers }: { breakers: UserBreaker[] }) {
  return (
    <ul className="breakers" aria-label="Users whose breaker is open">
      {breakers.map(({ user, state, retryAfterMs }) => (
        <li key={user}>
          <b>
            <UserLabel of={user} />
          </b>
          :{" "}
          {state === "open"
            ? `not tried for another ${duration(retryAfterMs)}`
            : "their next session tries it again"}
        </li>
      ))}
    </ul>
  );
}

function Failure({ agent, failsForOthers }: { agent: Agent; failsForOthers: boolean }) {
  const { lastFailure, breaker } = agent;
  const next =
    breaker.state === "open"
      ? `It has failed repeatedly, so it is not tried for another ${duration(breaker.retryAfterMs)}.`
      : "The next session tries it again.";
  if (!lastFailure) return <Notice error={breaker.state === "closed" ? undefined : next} />;
  const { at, cause, fix, stderr } = lastFailure;
  const isMended = healthOf(agent) === "healthy" && !failsForOthers;
  // The list of their breakers says when it is tried for the others.
  const outlook = failsForOthers && breaker.state === "closed" ? "" : `\n${next}`;
  return (
    <div className="failure">
      {!isMended && <Notice error={`It failed: ${cause}. ${fix}${outlook}`} />}
      <Fold
        className="aside"
        summary={
          <span>
            Last failure, <Age of={at} />
          </span>
        }
        startsOpen={!isMended && Boolean(stderr)}
      >
        <Code text={stderr?.trim() || cause} />
      </Fold>
    </div>
  );
}

/** It is called healthy only on the evidence of a start, with no failure since. */
function healthOf({ breaker, lastStartedAt, lastFailure }: Agent): string {
  if (breaker.state !== "closed") return "failing";
  if (lastFailure && lastFailure.at >= (lastStartedAt ?? "")) return "failed";
  return lastStartedAt ? "healthy" : "not started";
}
