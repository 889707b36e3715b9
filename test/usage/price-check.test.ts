import { expect, test } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { checkPrices, faultsInPrices } from "../../src/usage/price-check.ts";

const upstreams = [new URL("https://llm.example.com")];
const auth = { tokens: [{ name: "ci", token: "ci", budget: { usd: 5, per: "day" } }] };
const offering = (currentValue, labels = {}) => {
  const options = Object.entries(labels).map(([value, name]) => ({ value, name }));
  return { configOptions: [{ category: "model", currentValue, options }] };
};

test("a model with no price is a fault under a budget in dollars, and otherwise a warning", async () => {
  const check = (config) => checkPrices(offering("gpt-99[high]"), upstreams, configFrom(config));
  expect(await check({ auth })).toEqual({ fault: expect.stringContaining('"gpt-99": { like: … }') });
  expect(await check({})).toEqual({ warning: expect.stringContaining("shows no dollars") });
  expect(await check({ auth, prices: { "gpt-99": { like: "gpt-5" } } })).toEqual({});
});

test("it is only a warning for an agent that makes its own calls, which may report a cost or no usage", async () => {
  expect(await checkPrices(offering("mock-small"), [], configFrom({ auth }))).toEqual({
    warning: expect.stringContaining("once the agent reports tokens and no cost"),
  });
});

test("the other models that an agent offers are named, and an alias is known by its label", async () => {
  const settings = offering("default", {
    default: "Default",
    opus: "Opus 5.5",
    epic: "Epic 9",
    "gpt-99": "",
  });
  expect(await checkPrices(settings, upstreams, configFrom({ auth }))).toEqual({
    warning: expect.stringContaining("cannot use: epic, gpt-99."),
  });
});

test("a `like` that leads to no price is a fault", async () => {
  expect(await faultsInPrices({ good: { like: "gpt-5" }, bad: { like: "gtp-5" } })).toEqual([
    expect.stringContaining('prices.bad.like: "gtp-5" has no price'),
  ]);
});
