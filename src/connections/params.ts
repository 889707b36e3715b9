import { z } from "zod";
import { WHEN_BUSY } from "../../client/sessions.ts";
import { AGENT_META } from "../../client/wire.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, GATEWAY_META, type Params, stringOf } from "../rpc/message.ts";
import { validate } from "../rpc/validation.ts";

/* Only what the gateway acts on is checked here. The rest is the agent's to judge, and passes untouched. */

const object = z.looseObject({});
const absentIfNull = <Schema extends z.ZodType>(schema: Schema) =>
  schema.nullish().transform((value) => value ?? undefined);
const withOurMeta = <Shape extends z.ZodRawShape>(shape: Shape) =>
  absentIfNull(z.looseObject({ [GATEWAY_META]: z.looseObject(shape).optional() }));

const sessionId = z.string().max(1024);
const promptId = z.string().max(128);
const setup = {
  cwd: z.string(),
  additionalDirectories: absentIfNull(z.array(z.string())),
  mcpServers: absentIfNull(z.array(object)),
  configOptions: absentIfNull(
    z
      .array(z.looseObject({ configId: z.string(), value: z.union([z.string(), z.boolean()]) }))
      .max(100)
      .refine(
        (all) => new Set(all.map(({ configId }) => configId)).size === all.length,
        "a configId is repeated",
      ),
  ),
};

export const initializeParams = z.looseObject({
  clientCapabilities: absentIfNull(
    object.refine((value) => JSON.stringify(value).length < 65_536, "it is over 64 KB"),
  ),
});
export const sessionParams = z.looseObject({ sessionId });
export const newParams = z.looseObject({
  ...setup,
  _meta: withOurMeta({
    checkout: absentIfNull(z.strictObject({ repository: z.string(), ref: absentIfNull(z.string()) })),
  }),
});
export const loadParams = z.looseObject({
  sessionId,
  ...setup,
  _meta: withOurMeta({ after: z.int().min(0).optional(), turns: z.int().min(0).optional() }),
});
export const listParams = z.looseObject({ cwd: absentIfNull(z.string()), cursor: absentIfNull(z.string()) });
export const promptParams = z.looseObject({
  sessionId,
  prompt: z.array(z.looseObject({ type: z.string() })).max(10_000),
  _meta: withOurMeta({
    hidden: z.enum(["user", "assistant", "turn"]).optional(),
    promptId: promptId.optional(),
    whenBusy: z.enum(WHEN_BUSY).optional(),
  }),
});
export const withdrawParams = z.looseObject({ sessionId, promptId });

export function parseParams<Schema extends z.ZodType>(schema: Schema, params: Params): z.output<Schema> {
  const result = validate(schema, params);
  if ("faults" in result) throw new Refusal("invalid_params", result.faults);
  return result.value;
}

/** The agent that a client names in the `_meta` of `initialize` or `session/new`. */
export function agentNamedIn(params: Params): string | undefined {
  const { agent } = fieldsOf(fieldsOf(params._meta)[AGENT_META]);
  return agent == null ? undefined : stringOf(agent);
}
