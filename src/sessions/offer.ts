import { fieldsOf, isObject, type Params } from "../rpc/message.ts";

/*
 * An offer is an agent's answer to session/new, less the id: its modes, models and config options with
 * their current values. Agents spell mode and model in two ways, and this file knows both.
 */

export interface Setting {
  method: string;
  params: Params;
}

const OWN_METHODS = {
  mode: { method: "session/set_mode", field: "modeId", state: "modes", current: "currentModeId" },
  model: { method: "session/set_model", field: "modelId", state: "models", current: "currentModelId" },
} as const;

type Category = keyof typeof OWN_METHODS;
const CATEGORIES = ["mode", "model"] as const;
export const SET_OPTION = "session/set_config_option";

export function currentValue(offer: Params, category: Category): unknown {
  const { state, current } = OWN_METHODS[category];
  return fieldsOf(offer[state])[current] ?? optionOf(offer, category)?.currentValue;
}

/** The request that sets the mode or the model of this agent. */
export function settingFor(offer: Params, category: Category, value: unknown): Setting {
  const { method, field, state } = OWN_METHODS[category];
  const option = optionOf(offer, category);
  const prefersOption = category === "model" || !isObject(offer[state]);
  if (option && prefersOption) return { method: SET_OPTION, params: { configId: option.id, value } };
  return { method, params: { [field]: value } };
}

/** A client's request, respelled if this agent has that setting only as a config option. */
export function inAgentsTerms(offer: Params, request: Setting): Setting {
  const category = CATEGORIES.find((name) => OWN_METHODS[name].method === request.method);
  if (!category || isObject(offer[OWN_METHODS[category].state]) || !optionOf(offer, category)) return request;
  return settingFor(offer, category, request.params[OWN_METHODS[category].field]);
}

/** Config options, other than mode and model, whose value in `wanted` is not the one in `offer`. */
export function differingOptions(offer: Params, wanted: Params): Setting[] {
  return optionsOf(wanted).flatMap(({ id, category, currentValue: value }) => {
    const now = optionsOf(offer).find((option) => option.id === id);
    if (!now || now.currentValue === value || category === "mode" || category === "model") return [];
    return {
      method: SET_OPTION,
      params: { configId: id, value, ...(typeof value === "boolean" && { type: "boolean" }) },
    };
  });
}

/** The offer after the agent accepted a request. The same object if the request set nothing. */
export function afterRequest(offer: Params, { method, params }: Setting, result: unknown): Params {
  const category = CATEGORIES.find((name) => OWN_METHODS[name].method === method);
  if (category) return withValue(offer, category, params[OWN_METHODS[category].field]);
  if (method !== SET_OPTION) return offer;
  const set = (option: Params) =>
    option.id === params.configId ? { ...option, currentValue: params.value } : option;
  return withOptions(offer, fieldsOf(result).configOptions ?? optionsOf(offer).map(set));
}

/** The offer after an update from the agent. The same object if the update is about something else. */
export function afterUpdate(offer: Params, update: Params): Params {
  if (update.sessionUpdate === "current_mode_update") return withValue(offer, "mode", update.currentModeId);
  return update.sessionUpdate === "config_option_update" ? withOptions(offer, update.configOptions) : offer;
}

function withOptions(offer: Params, configOptions: unknown): Params {
  let next: Params = { ...offer, configOptions };
  for (const category of CATEGORIES) {
    const option = optionOf(next, category);
    if (option) next = withValue(next, category, option.currentValue);
  }
  return next;
}

function withValue(offer: Params, category: Category, value: unknown): Params {
  const { state, current } = OWN_METHODS[category];
  const option = optionOf(offer, category);
  const next = { ...offer };
  if (option)
    next.configOptions = optionsOf(offer).map((it) => (it === option ? { ...it, currentValue: value } : it));
  if (isObject(offer[state])) next[state] = { ...offer[state], [current]: value };
  // An agent may take a setting that it does not list, and a restore must set that one again too.
  else if (!option)
    next[state] = { [current]: value, [category === "mode" ? "availableModes" : "availableModels"]: [] };
  return next;
}

function optionsOf(offer: Params): Params[] {
  return Array.isArray(offer.configOptions) ? offer.configOptions.filter(isObject) : [];
}

function optionOf(offer: Params, category: Category): Params | undefined {
  return optionsOf(offer).find((option) => option.category === category);
}
