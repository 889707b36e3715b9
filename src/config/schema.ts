import { z } from "zod";
import { DAY } from "../../client/durations.ts";
import { authSchema } from "./access-schema.ts";
import { type AgentConfig, agentSchema } from "./agent-schema.ts";
import { callbacksSchema } from "./callbacks-schema.ts";
import { containersSchema, kubernetesSchema } from "./containers-schema.ts";
import { mcpServersSchema } from "./mcp-schema.ts";
import { notificationsSchema } from "./notification-schema.ts";
import { policySchema } from "./policy-schema.ts";
import { repositoriesSchema } from "./repository-schema.ts";
import { schedulesSchema } from "./schedule-schema.ts";
import { pricesSchema } from "./usage-schema.ts";
import { count, duration, httpUrl, period, text } from "./values.ts";

// Past 2^31 ms, a Node timer fires at once.
const fitsTimer = [(ms: number) => ms <= 24 * DAY, "Write a time of 24d or less."] as const;
const timeout = period.refine(...fitsTimer);

// An agent's name becomes a folder's name and a part of URLs.
const agentName = z
  .string()
  .regex(/^[a-z0-9][\w.-]*$/i, "Name an agent with letters, digits and . _ - only.");

export const configSchema = z.strictObject({
  host: z.string().min(1).default("127.0.0.1"),
  port: count(0).max(65535).default(2468),
  dataDir: z.string().min(1).optional(),
  workspace: z.string().min(1).optional(),
  defaultAgent: z.string().optional(),
  sandbox: z.enum(["auto", "bubblewrap", "landlock", "docker", "kubernetes", "off"]).default("auto"),
  containers: containersSchema.prefault({}),
  kubernetes: kubernetesSchema.prefault({}),
  database: z.string().optional(),
  /** Where clients reach the gateway. Default: as each request says. */
  publicUrl: httpUrl.optional(),
  /** Where the other nodes reach this one. Default: the address that reaches the database. */
  nodeUrl: z.url().optional(),
  /** Sessions untouched for this long are deleted. Default: never. */
  retention: period.optional(),
  /** Audit records older than this are deleted. Default: never. */
  auditRetention: period.optional(),
  logLevel: z.enum(["debug", "info", "warn", "error", "silent"]).default("info"),
  cors: z.strictObject({ origins: z.array(z.string()).default([]) }).prefault({}),
  auth: authSchema.prefault({}),
  agents: z.record(agentName, agentSchema),
  /** House rules, which every agent gets. */
  instructions: text.optional(),
  mcpServers: mcpServersSchema.default({}),
  policy: policySchema.prefault({}),
  repositories: repositoriesSchema,
  schedules: schedulesSchema,
  callbacks: callbacksSchema.optional(),
  notifications: notificationsSchema,
  prices: pricesSchema.default({}),
  timeouts: z
    .strictObject({
      start: timeout.prefault("30s"),
      queue: timeout.prefault("30s"),
      checkout: timeout.prefault("10m"),
      stall: timeout.prefault("1h"),
      ask: timeout.prefault("10m"),
      idle: timeout.prefault("5m"),
      stale: timeout.prefault("1h"),
      drain: duration.refine(...fitsTimer).prefault("30s"),
      sweep: timeout.prefault("30s"),
      cancel: timeout.prefault("10s"),
      connection: timeout.prefault("1h"),
      lease: timeout.refine((ms) => ms >= 1000, "Write a time of 1s or more.").prefault("8s"),
    })
    .prefault({}),
  breaker: z.strictObject({ failures: count(1).default(3), reset: timeout.prefault("60s") }).prefault({}),
});

/** A config as it is written, in a file or as an object. */
export interface ConfigInput extends Omit<z.input<typeof configSchema>, "agents"> {
  agents?: Record<string, Partial<z.input<typeof agentSchema>> | null>;
}

/** What the schema accepted, with its paths as they were written. */
export type Settings = z.output<typeof configSchema>;

/** A config ready for use: defaults filled in, presets merged, paths absolute, times in milliseconds. */
export interface Config extends Omit<Settings, "dataDir" | "workspace" | "agents" | "policy"> {
  /** The file that it was read from. */
  file?: string;
  /** The files that it names with `file:`, which no worker may read. */
  secretFiles?: string[];
  /** By repository, the values that variables and files have put into its `env`. */
  envSecrets?: ReadonlyMap<string, string[]>;
  dataDir: string;
  /** May hold `{user}`. */
  workspace: string;
  defaultAgent: string;
  agents: ReadonlyMap<string, AgentConfig>;
  policy: Required<Settings["policy"]>;
}
