import { ACP } from "../../../client/methods.ts";
import { isRefusedMode } from "../../config/agent-schema.ts";
import { messageOf, Refusal, RpcError } from "../../rpc/errors.ts";
import { checkKeptSize } from "../../rpc/limits.ts";
import { fieldsOf, type Params, withoutGatewayMeta } from "../../rpc/message.ts";
import type { Slot } from "../../workers/slot.ts";
import type { ClientRequest } from "../client.ts";
import type { ReplayFilter } from "../inbox/replay-filter.ts";
import type { Session } from "../session.ts";
import { afterRequest, currentValue, differingOptions, type SettingChange, settingFor } from "../settings.ts";

/** Open the session as a copy of the one in this slot. */
export interface Fork {
  source: Slot;
  cursorId: unknown;
}

interface Opening extends Pick<Session, "record" | "log" | "details"> {
  slot: Slot;
  request: ClientRequest;
  setup: Params;
  startTimeout: number;
  replay: ReplayFilter;
}

/** Gives the slot an agent session that is as like the session's last one as the agent allows. */
export async function openAgentSession(opening: Opening, fork?: Fork): Promise<void> {
  const { slot, log, details } = opening;
  const restored = fork
    ? await start(opening, ACP.forkSession, { sessionId: fork.source.sessionId, cursorId: fork.cursorId })
    : await restore(opening);
  const { sessionId: _id, ...fresh } = withoutGatewayMeta(restored ?? (await start(opening, ACP.newSession)));
  const { sessionId = "" } = slot;
  // At once, so that the agent's record is deleted with a session that fails in the steps below.
  details.memory.named(sessionId, slot.can("delete"));
  checkKeptSize("the agent's options for a session", fresh);
  details.setSettings(await applySettings(opening, fresh));
  // Not before now: an agent that refuses a new session too is only signed out, and still has its record.
  details.memory.opened(sessionId, restored !== undefined);
  await log.writer?.flushed();
}

async function start({ slot, request, setup }: Opening, method: string, more: Params = {}): Promise<Params> {
  const onResult = ({ sessionId }: Params) => typeof sessionId === "string" && slot.bind(sessionId);
  const answer = fieldsOf(await slot.setUp(method, { ...setup, ...more }, { requester: request, onResult }));
  if (slot.sessionId !== undefined && slot.isBound(slot.sessionId)) return answer;
  slot.unbind();
  throw new Refusal(
    "agent_exited",
    `The agent answered ${method} without a session id of its own. If it cannot hold several sessions, ` +
      "set its pool.sessionsPerProcess to 1.",
  );
}

/** Undefined when the session must start afresh. If the worker fails meanwhile, the filter stays active. */
async function restore(opening: Opening): Promise<Params | undefined> {
  const { slot, request, log, details, setup, replay, startTimeout } = opening;
  const sessionId = details.memory.restorableId;
  if (sessionId === undefined) return undefined;
  for (const ability of (["resume", "load"] as const).filter((name) => slot.can(name))) {
    slot.bind(sessionId);
    if (!slot.isBound(sessionId)) break;
    const method = ACP[`${ability}Session`];
    replay.enter("restoring");
    try {
      const onResult = () => replay.enter("answered");
      const answer = await slot.setUp(method, { ...setup, sessionId }, { requester: request, onResult });
      if (ability === "load") await replay.untilSilent(startTimeout);
      replay.enter("off");
      return fieldsOf(answer);
    } catch (error) {
      log.warn(`${method} failed`, { code: error instanceof RpcError ? error.code : undefined });
      if (error instanceof Refusal) throw error;
      replay.enter("off");
    }
  }
  slot.unbind();
  return undefined;
}

/** Sets what the session had last or, for a new one, the agent's defaults. Gives the settings as they then are. */
async function applySettings({ slot, record, log }: Opening, fresh: Params): Promise<Params> {
  const { agent } = slot;
  const last = record.details.settings;
  let settings = { ...last, ...fresh };
  const apply = async (change: SettingChange) => {
    const result = await slot.setUp(change.method, { ...change.params, sessionId: slot.sessionId });
    settings = afterRequest(settings, change, result);
  };
  const lastMode = currentValue(last, "mode");
  const wanted = {
    model: [currentValue(last, "model"), agent.defaultModel],
    mode: [isRefusedMode(agent, lastMode) ? undefined : lastMode, agent.defaultMode],
  };
  for (const category of ["model", "mode"] as const) {
    const [chosen, configured] = wanted[category];
    const set = async (value: unknown) => {
      if (value != null && value !== currentValue(fresh, category))
        await apply(settingFor(settings, category, value));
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
  for (const change of differingOptions(settings, last))
    await apply(change).catch(() => log.warn("option not restored", { option: change.params.configId }));
  return settings;
}
