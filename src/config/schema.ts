import { z } from "zod";
import { authSchema, policySchema } from "./access-schema.ts";
import { type AgentConfig, agentSchema } from "./agent-schema.ts";
import { count, duration } from "./values.ts";

export const configSchema = z.strictObject({
  host: z.string().default("127.0.0.1"),
  port: count(0).max(65535).default(2468),
  dataDir: z.string().optional(),
  workspace: z.string().optional(),
  defaultAgent: z.string().optional(),
  sandbox: z.enum(["auto", "bubblewrap", "landlock", "off"]).default("auto"),
  database: z.string().optional(),
  /** Where the other nodes reach this one. Default: the address that reaches the database. */
  nodeUrl: z.url().optional(),
  /** Sessions untouched for this long are deleted. Default: never. */
  retention: duration.optional(),
  logLevel: z.enum(["debug", "info", "warn", "error", "silent"]).default("info"),
  cors: z.strictObject({ origins: z.array(z.string()).default([]) }).prefault({}),
  auth: authSchema.prefault({}),
  agents: z.record(z.string(), agentSchema).optional(),
  policy: policySchema.prefault({}),
  timeouts: z
    .strictObject({
      start: duration.prefault("30s"),
      queue: duration.prefault("30s"),
      stall: duration.prefault("1h"),
      ask: duration.prefault("10m"),
      idle: duration.prefault("5m"),
      stale: duration.prefault("1h"),
      drain: duration.prefault("30s"),
      sweep: duration.prefault("30s"),
      cancel: duration.prefault("10s"),
      connection: duration.prefault("1h"),
    })
    .prefault({}),
  breaker: z.strictObject({ failures: count(1).default(3), reset: duration.prefault("60s") }).prefault({}),
});

/** A config ready for use: defaults filled in, presets merged, paths absolute, times in milliseconds. */
export interface Config extends Omit<z.output<typeof configSchema>, "dataDir" | "workspace" | "agents"> {
  /** The file that it was read from. */
  file?: string;
  dataDir: string;
  /** May hold `{user}`. */
  workspace: string;
  defaultAgent: string;
  agents: ReadonlyMap<string, AgentConfig>;
}
