import { RequestError, type SessionConfigOption, type SessionModeState } from "@agentclientprotocol/sdk";

const CHOICES = {
  mode: [
    { value: "default", name: "Default" },
    { value: "plan", name: "Plan" },
  ],
  model: [
    { value: "mock-small", name: "Mock Small" },
    { value: "mock-large", name: "Mock Large" },
  ],
};

export type Settings = Record<keyof typeof CHOICES, string>;

export const DEFAULT_SETTINGS: Settings = { mode: "default", model: "mock-small" };

/** The mode is offered both ways, since clients know one or the other. */
export function describeSettings({ mode, model }: Settings): {
  modes: SessionModeState;
  configOptions: SessionConfigOption[];
} {
  return {
    modes: {
      currentModeId: mode,
      availableModes: CHOICES.mode.map(({ value, name }) => ({ id: value, name })),
    },
    configOptions: [
      {
        id: "mode",
        category: "mode",
        name: "Mode",
        type: "select",
        currentValue: mode,
        options: CHOICES.mode,
      },
      {
        id: "model",
        category: "model",
        name: "Model",
        type: "select",
        currentValue: model,
        options: CHOICES.model,
      },
    ],
  };
}

export function withChoice(settings: Settings, id: string, value: unknown): Settings {
  if (id !== "mode" && id !== "model")
    throw RequestError.invalidParams({ id }, "the options are mode and model");
  const values = CHOICES[id].map((choice) => choice.value);
  if (typeof value === "string" && values.includes(value)) return { ...settings, [id]: value };
  throw RequestError.invalidParams({ value }, `the ${id} is one of ${values.join(", ")}`);
}
