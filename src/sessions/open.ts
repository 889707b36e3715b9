import type { AgentConfig } from "../config/agent-schema.ts";
import { AUTH_REQUIRED, isRefusal, messageOf, Refusal, RpcError } from "../rpc/errors.ts";
import { fieldsOf, type Params, textOf, withoutGatewayMeta } from "../rpc/message.ts";
import type { Seat } from "../workers/seat.ts";
import type { Call } from "./client.ts";
import { afterRequest, currentValue, differingOptions, type Setting, settingFor } from "./offer.ts";
import type { Session } from "./session.ts";
import { placeOf, profileOf, secretsIn } from "./setup.ts";

/** Open the session as a copy of the one in this seat. */
export interface Fork {
  source: Seat;
  cursorId: unknown;
}

/** Gives a session a worker, and an agent session there that is as like its last one as the agent allows. */
export async function openOnWorker(session: Session, call: Call, fork?: Fork): Promise<Seat> {
  const { pools, residence, details, services } = session;
  const { user } = call.client;
  const pool = pools.get(user, session.record.agent);
  const setup = wholeSetup(session, pool.agent);
  // The policy may have changed since the session was made.
  services.gate.checkSetup(user, pool.agent.name, setup);
  const place = { place: placeOf(setup), tenant: residence, beside: fork?.source.worker };
  const need = { user, profile: profileOf(call.client.hello, pool.agent), session: place };
  const seat = await pools.acquire(pool, need, call.signal, call);
  residence.state = { type: "opening", seat, replaying: false };
  seat.worker.scrubber.learn([secretsIn(session.secret.mcpServers ?? []), session.secret._meta]);

  const answer = fork
    ? await start(seat, call, "session/fork", {
        ...setup,
        sessionId: fork.source.sessionId,
        cursorId: fork.cursorId,
      })
    : ((await restore(session, seat, call, setup)) ?? (await start(seat, call, "session/new", setup)));
  const { sessionId: _id, ...offer } = withoutGatewayMeta(answer);
  details.offer = await applySettings(session, seat, offer);
  details.agentSessionId = seat.sessionId;
  session.writer?.saveRecord();
  await session.writer?.flushed();
  return seat;
}

function wholeSetup(
  { record, details, secret, pools }: Session,
  agent: AgentConfig,
): Params & { cwd: string } {
  const missing = details.secrets.find((kind) =>
    kind === "mcp" ? !secret.mcpServers : !pools.signIns.hasSecret(record.owner, record.agent),
  );
  if (missing) {
    const fix =
      missing === "mcp" ? "Send session/load or session/resume with its mcpServers" : "Call authenticate";
    const message = `The gateway does not store your secrets, and this session needs them again. ${fix}, then try again.`;
    throw new Refusal("credentials_required", message, { missing });
  }
  const meta = { ...secret._meta, ...agent.sessionMeta };
  return {
    ...details.setup,
    ...(secret.mcpServers && { mcpServers: secret.mcpServers }),
    ...(Object.keys(meta).length > 0 && { _meta: meta }),
    cwd: record.cwd,
  };
}

async function start(seat: Seat, caller: Call, method: string, params: Params): Promise<Params> {
  const onResult = ({ sessionId }: Params) => typeof sessionId === "string" && seat.bind(sessionId);
  const answer = fieldsOf(await seat.setUp(method, params, { caller, onResult }));
  if (seat.sessionId !== undefined && seat.worker.link.isRouted(seat.sessionId, seat)) return answer;
  seat.sessionId = undefined;
  throw new Refusal(
    "agent_exited",
    `The agent answered ${method} without a session id of its own. If it cannot hold several sessions, ` +
      "set its pool.sessionsPerProcess to 1.",
  );
}

/** Undefined when the session must start afresh, which its `memory` then says. */
async function restore(
  session: Session,
  seat: Seat,
  caller: Call,
  setup: Params,
): Promise<Params | undefined> {
  const { details, residence } = session;
  const sessionId = details.agentSessionId;
  if (details.memory !== "whole" || sessionId === undefined) return undefined;
  const { worker } = seat;
  for (const ability of (["resume", "load"] as const).filter((name) => worker.can(name))) {
    seat.bind(sessionId);
    if (!worker.link.isRouted(sessionId, seat)) break;
    const state = { type: "opening" as const, seat, replaying: true };
    residence.state = state;
    try {
      return fieldsOf(await seat.setUp(`session/${ability}`, { ...setup, sessionId }, { caller }));
    } catch (error) {
      if ((error instanceof RpcError && error.code === AUTH_REQUIRED) || isRefusal(error, "turn_interrupted"))
        throw error;
      session.logger.warn(
        { code: error instanceof RpcError ? error.code : undefined },
        `session/${ability} failed`,
      );
      if (!(error instanceof Refusal)) continue;
      details.memory = "lost";
      throw error;
    } finally {
      state.replaying = false;
    }
  }
  worker.link.unroute(seat);
  seat.sessionId = undefined;
  details.memory = "lost";
  return undefined;
}

/** Sets what the session had last or, for a new one, the agent's defaults. Gives the offer as it then is. */
async function applySettings(session: Session, seat: Seat, fresh: Params): Promise<Params> {
  const { agent } = seat.worker;
  const last = session.details.offer;
  let offer = { ...last, ...fresh };
  const apply = async (setting: Setting) => {
    const result = await seat.setUp(setting.method, { ...setting.params, sessionId: seat.sessionId });
    offer = afterRequest(offer, setting, result);
  };
  const lastMode = currentValue(last, "mode");
  const wanted = {
    model: [currentValue(last, "model"), agent.defaultModel],
    mode: [isForbidden(agent, lastMode) ? undefined : lastMode, agent.defaultMode],
  };
  for (const category of ["model", "mode"] as const) {
    const [chosen, configured] = wanted[category];
    const set = async (value: unknown) => {
      if (value != null && value !== currentValue(fresh, category))
        await apply(settingFor(offer, category, value));
    };
    try {
      // A choice that the agent no longer offers must not lock the user out of the session.
      await (chosen == null ? set(configured) : set(chosen).catch(() => set(configured)));
    } catch (error) {
      if (error instanceof Refusal) throw error;
      const key = `agents.${agent.name}.${category === "mode" ? "defaultMode" : "defaultModel"}`;
      throw new Refusal(
        "invalid_params",
        `The agent refused ${key} "${configured}" (${messageOf(error)}). Correct it in the config.`,
      );
    }
  }
  for (const setting of differingOptions(offer, last)) {
    await apply(setting).catch(() =>
      session.logger.warn({ option: setting.params.configId }, "option not restored"),
    );
  }
  return offer;
}

function isForbidden({ unsafeModes, allowModes }: AgentConfig, mode: unknown): boolean {
  return unsafeModes.includes(textOf(mode)) && !allowModes.includes(textOf(mode));
}
