import { z } from "zod";
import { count, duration, size, text } from "./values.ts";

const names = z.array(text).default([]);

const homePath = z
  .string()
  .refine(
    (name) => name.split("/").every((segment) => !["", ".", ".."].includes(segment)),
    "write a path inside the home, such as .config/agent.json",
  );

/** One agent, after its preset has been merged in. A preset is written in this same schema. */
export const agentSchema = z.strictObject({
  preset: z.string().optional(),
  command: z.string().min(1),
  args: names,
  cwd: z.string().optional(),
  env: z.record(z.string(), text).default({}),
  /** Variables passed on from the gateway's environment, when they are set there. */
  inheritEnv: names,
  /** Variables that sign the agent in. When one reaches it, the operator supplies its credentials. */
  credentials: names,
  /** Variables that are set only when the operator supplies credentials. */
  envWithCredentials: z.record(z.string(), text).default({}),
  defaultModel: text.optional(),
  defaultMode: text.optional(),
  /** Modes that skip asking. They are hidden and refused, except those in `allowModes`. */
  unsafeModes: names,
  allowModes: names,
  /** Slash commands that are refused in a prompt. */
  blockedCommands: names,
  /** Keys of a client's `_meta` that reach the agent on initialize, authenticate and session set-up. */
  passMeta: names,
  /** The `_meta` that the gateway itself gives the agent on session set-up. It wins over a client's. */
  sessionMeta: z.record(z.string(), z.unknown()).default({}),
  /** Methods with no session that reach the agent. A final `*` matches any ending. */
  passMethods: names,
  structuredTags: z.enum(["raw", "event", "both"]).default("raw"),
  trace: z.boolean().default(false),
  pool: z
    .strictObject({
      warm: count(0).default(1),
      maxProcesses: count(1).default(16),
      sessionsPerProcess: count(1).default(1),
      maxQueue: count(0).default(256),
      /** Sessions that a shared worker serves before it is retired. Default: 8 × sessionsPerProcess. */
      retireAfter: count(1).optional(),
    })
    .prefault({}),
  home: z
    .strictObject({
      /** Written into the managed home at every spawn. A mapping becomes TOML or JSON, by the name. */
      files: z.record(homePath, z.union([z.string(), z.record(z.string(), z.unknown())])).default({}),
      /** Removed from the managed home at every spawn: what an agent could grant itself rights with. */
      remove: z.array(homePath).default([]),
      /** What the agent may write in a lone user's own home. */
      login: z.array(homePath).default([]),
    })
    .prefault({}),
  sandbox: z.strictObject({ read: names, write: names }).prefault({}),
  limits: z
    .strictObject({ memory: size.optional(), cpu: duration.optional(), openFiles: count(1).optional() })
    .prefault({}),
});

export type AgentConfig = z.output<typeof agentSchema> & { name: string };
