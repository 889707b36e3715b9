import { type AgentConfig, isRefusedMode, isRefusedOption } from "../config/agent-schema.ts";
import { fieldsOf, itemsOf, type Params } from "../rpc/message.ts";

/** A copy of an agent's answer or update that offers no refused mode. */
export function withoutRefusedModes(message: Params, agent: AgentConfig): Params {
  const shown = { ...message };
  const modes = fieldsOf(message.modes);
  if (Array.isArray(modes.availableModes)) {
    const availableModes = itemsOf(modes.availableModes).filter((mode) => !isRefusedMode(agent, mode.id));
    shown.modes = { ...modes, availableModes };
  }
  if (Array.isArray(message.configOptions)) {
    shown.configOptions = itemsOf(message.configOptions)
      .filter(({ id }) => !isRefusedOption(agent, id))
      .map((option) => (maySetMode(option) ? withoutValues(option, agent) : option));
  }
  return shown;
}

/** A model may share its name with a mode, such as `auto`. An option with no category could be either, so it counts. */
export function maySetMode(option: Params): boolean {
  return (option.category ?? "mode") === "mode" || option.id === "mode";
}

/** Takes an option or a group of values, since both keep their members in `options`. */
function withoutValues(holder: Params, agent: AgentConfig): Params {
  if (!Array.isArray(holder.options)) return holder;
  const kept = itemsOf(holder.options).filter((member) => !isRefusedMode(agent, member.value));
  return { ...holder, options: kept.map((member) => withoutValues(member, agent)) };
}
