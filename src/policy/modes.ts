import type { AgentConfig } from "../config/agent-schema.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import { itemsOf } from "./loose.ts";

/** The modes that skip asking, less those that the operator allows. */
export function refusedModes(agent: AgentConfig | undefined): readonly unknown[] {
  return agent?.unsafeModes.filter((mode) => !agent.allowModes.includes(mode)) ?? [];
}

/** A copy of an agent's answer or update that does not offer these modes. */
export function withoutModes(message: Params, refused: readonly unknown[]): Params {
  const shown = { ...message };
  const modes = fieldsOf(message.modes);
  if (Array.isArray(modes.availableModes)) {
    const availableModes = itemsOf(modes.availableModes).filter((mode) => !refused.includes(mode.id));
    shown.modes = { ...modes, availableModes };
  }
  if (Array.isArray(message.configOptions)) {
    shown.configOptions = itemsOf(message.configOptions).map((option) =>
      maySetMode(option) ? withoutValues(option, refused) : option,
    );
  }
  return shown;
}

/** A model may share its name with a mode, such as `auto`. A category is optional, so only one clears an option. */
export function maySetMode(option: Params): boolean {
  return (option.category ?? "mode") === "mode" || option.id === "mode";
}

/** Takes an option or a group of values, since both keep their members in `options`. */
function withoutValues(holder: Params, refused: readonly unknown[]): Params {
  if (!Array.isArray(holder.options)) return holder;
  const kept = itemsOf(holder.options).filter((member) => !refused.includes(member.value));
  return { ...holder, options: kept.map((member) => withoutValues(member, refused)) };
}
