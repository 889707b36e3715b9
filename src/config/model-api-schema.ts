import { z } from "zod";
import type { AgentConfig } from "./agent-schema.ts";
import { httpUrl, regularExpression, text } from "./values.ts";

const format = z.enum(["anthropic", "gemini", "openai"]);
const key = text.pipe(z.string().trim().min(1));

export type ModelFormat = z.output<typeof format>;

/** The API that the gateway calls for an agent, so that the agent never holds the key. */
export const modelApiSchema = z.union(
  [z.literal("off"), z.strictObject({ format, url: httpUrl, key })],
  "write off, or a section with format, url and key",
);

/** A variable that holds a key to a model's API, and how to have the agent call the gateway instead. */
export const modelKeySchema = z.strictObject({
  variable: z.string().min(1),
  /** `NAME` or `NAME=value`. Of the entries for one variable, the first that holds counts. */
  when: z.string().optional(),
  format,
  /** Where the agent goes when the operator has set no base URL. */
  url: httpUrl,
  /** The variable from which the agent takes its base URL. */
  urlVariable: z.string().optional(),
  /** A variable that names a proxy for one of these hosts, for an agent that fits its calls to the host. */
  proxyVariable: z.strictObject({ name: z.string(), hosts: z.array(z.string()) }).optional(),
  /** More variables to set while it calls the gateway. */
  env: z.record(z.string(), text).optional(),
  /** If this file in the agent's home matches, the agent has a login of its own and makes its own calls. */
  unless: z.strictObject({ file: z.string(), matches: regularExpression }).optional(),
  /** A file in the agent's home that can set its base URL, and then wins over `urlVariable`. */
  settings: z
    .strictObject({
      file: z.string(),
      /**
       * Dotted keys, in which `{name}` is a variable or another key. The first that has a value counts. With
       * `beside: [auth=true]`, the key `provider.url` counts only if `provider.auth` is true. One condition is enough.
       */
      urls: z.array(z.strictObject({ key: z.string(), beside: z.array(z.string()).optional() })).min(1),
      /** A variable with JSON that the agent lays over the file. */
      overlay: z.string().optional(),
    })
    .optional(),
});

export type ModelKey = z.output<typeof modelKeySchema>;

/** The entry of `modelKeys` by which the agent learns of its `modelApi`. One that `env` names comes first. */
export function modelKeyOf({ modelApi, modelKeys, env }: Omit<AgentConfig, "name">): ModelKey | undefined {
  const fitting = modelKeys.filter(
    ({ format }) => typeof modelApi === "object" && format === modelApi.format,
  );
  return fitting.find(({ variable }) => variable in env) ?? fitting[0];
}
