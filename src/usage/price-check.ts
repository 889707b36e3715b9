import type { Config } from "../config/schema.ts";
import type { Prices } from "../config/usage-schema.ts";
import { fieldsOf, itemsOf, type Params, textOf } from "../rpc/message.ts";
import { howToPrice } from "./budget.ts";
import { bareName, loadCatalog } from "./catalog.ts";
import { hasPrice } from "./prices.ts";

const MAX_NAMED = 5;
/** With such a choice the agent picks one of its other models, which are checked by themselves. */
const PICKS_ANOTHER = /^(default|auto)\b/;

export interface PriceCheck {
  /** A user with a budget in dollars would be refused from their first prompt on. */
  fault?: string;
  warning?: string;
}

interface Choice {
  id: string;
  label: string;
}

/**
 * Finds an agent's models that have no price. `settings` is its answer to session/new, and `upstreams` are the base
 * URLs that the gateway calls for it.
 */
export async function checkPrices(
  settings: Params,
  upstreams: URL[],
  { prices, auth }: Pick<Config, "prices" | "auth">,
): Promise<PriceCheck> {
  const hasBudget = [...auth.tokens, auth.oidc].some((each) => each?.budget?.usd !== undefined);
  const { current, choices } = choicesOf(settings);
  const unpriced = new Set<string>();
  for (const choice of choices) if (!(await isPriced(choice, upstreams, prices))) unpriced.add(choice.id);

  if (unpriced.has(current)) {
    const lack = `Its model "${current}" has no price, so`;
    const fix = `To mend it, ${howToPrice(current)}`;
    const refusal = `${lack} a user with a budget in dollars is refused`;
    if (upstreams.length > 0)
      return hasBudget
        ? { fault: `${refusal}. ${fix}` }
        : { warning: `${lack} its usage shows no dollars. ${fix}` };
    // An agent that makes its own calls may say what they cost, or cost nothing.
    if (hasBudget) return { warning: `${refusal} once the agent reports tokens and no cost. ${fix}` };
  }
  const [first] = unpriced;
  if (!hasBudget || first === undefined) return {};
  const named = [...unpriced].slice(0, MAX_NAMED).join(", ");
  const more = unpriced.size > MAX_NAMED ? ` and ${unpriced.size - MAX_NAMED} more` : "";
  return {
    warning:
      `It offers models that have no price, which a user with a budget in dollars cannot use: ${named}${more}. ` +
      `For each one that you want, ${howToPrice(first)}`,
  };
}

/** A message for each `like` that leads to no price. The config is read before the catalog, so it cannot tell. */
export async function faultsInPrices(prices: Prices): Promise<string[]> {
  const faults = [];
  for (const [model, { like }] of Object.entries(prices)) {
    if (!(await hasPrice({ model }, prices)))
      faults.push(
        `prices.${model}.like: "${like}" has no price either. Name a model that has, or give input and output.`,
      );
  }
  return faults;
}

function choicesOf(settings: Params): { current: string; choices: Choice[] } {
  const { currentModelId, availableModels } = fieldsOf(settings.models);
  const { currentValue, options } =
    itemsOf(settings.configOptions).find(({ category }) => category === "model") ?? {};
  const ungrouped = itemsOf(options).flatMap((option) =>
    option.options ? itemsOf(option.options) : [option],
  );
  const choices = [...itemsOf(availableModels), ...ungrouped].map(({ modelId, value, name }) => ({
    id: bareName(textOf(modelId ?? value) ?? ""),
    label: textOf(name) ?? "",
  }));
  const current = bareName(textOf(currentModelId ?? currentValue) ?? "");
  if (!choices.some(({ id }) => id === current)) choices.push({ id: current, label: "" });
  return { current, choices: choices.filter(({ id }) => id) };
}

async function isPriced({ id, label }: Choice, upstreams: URL[], prices: Prices): Promise<boolean> {
  if (PICKS_ANOTHER.test(id)) return true;
  // An agent with several providers puts the provider first, and leaves that out of its calls.
  for (const model of new Set([id, id.replace(/^[^/]*\//, "")])) {
    for (const url of [...upstreams, undefined])
      if (await hasPrice({ model, upstream: url && url.origin + url.pathname }, prices)) return true;
  }
  // An alias such as `opus` has the version in its label, "Opus 5.5", which is the end of the model's name.
  if (/\d/.test(id) || !/\d/.test(label)) return false;
  const slug = (text: string) => `-${text.toLowerCase().replace(/\W+/g, "-")}`;
  const listed = (await (await loadCatalog()).waitForUpdate())?.flatMap(({ models }) => models) ?? [];
  const names = [...Object.keys(prices), ...listed.map((model) => model.id)];
  return names.some((name) => slug(name).endsWith(slug(label)));
}
