import { z } from "zod";
import { hostPattern } from "./host.ts";
import type { McpServers } from "./mcp-schema.ts";
import { modelApiSchema, modelKeySchema } from "./model-api-schema.ts";
import { toolKind } from "./policy-schema.ts";
import { count, duration, regularExpression, size, text, textList } from "./values.ts";
import { matchesWildcard } from "./wildcard.ts";

const variables = z.record(z.string(), text).default({});

const homePath = z
  .string()
  .refine(
    (name) => name.split("/").every((segment) => !["", ".", ".."].includes(segment)),
    "write a path inside the home, such as .config/agent.json",
  );

/** The folder in a managed home that mirrors a lone user's own. */
export const OWN_FOLDER = "own";

const ownHome = z.strictObject({
  /** Variables that lead the agent to the mirror. */
  env: variables,
  /** What is mirrored at every spawn, under the same name or `as` another. The last segment may have a `*`. */
  settings: z.array(z.union([homePath, z.strictObject({ file: homePath, as: homePath })])).default([]),
  /** Files whose changes go back to the real home. With `fixedKeys`, only JSON that has no new key at its top. */
  logins: z.array(z.strictObject({ file: homePath, fixedKeys: z.boolean().optional() })).default([]),
});

export type OwnHome = z.output<typeof ownHome>;

/** One agent, after its preset has been merged in. A preset is written in this same schema. */
export const agentSchema = z.strictObject({
  preset: z.string().optional(),
  command: z.string().min(1),
  args: textList,
  cwd: z.string().optional(),
  env: variables,
  /** Variables passed on from the gateway's environment, when they are set there. */
  inheritEnv: textList,
  /** Variables that sign the agent in. When one reaches it, the operator supplies its credentials. */
  credentials: textList,
  /** Variables that are set only when the operator supplies credentials. */
  envWithCredentials: variables,
  modelApi: modelApiSchema.optional(),
  /** Those of `credentials` that the gateway keeps to itself, making the agent's model calls for it. */
  modelKeys: z.array(modelKeySchema).default([]),
  signIn: z
    .strictObject({
      /** Variables that tell the agent how to sign in, by `NAME` or `NAME=value`. The first that is set counts. */
      env: z.record(z.string(), variables).default({}),
      /** `env` is left out where this file in the home matches, since someone has chosen a way there. */
      unless: z.strictObject({ file: homePath, matches: regularExpression }).optional(),
      /** For an agent that opens a session while signed out: arguments with which its command then fails. */
      statusArgs: textList,
      /** The hosts of the agent's login and model. They need no rule, unless the gateway makes its model calls. */
      hosts: z.array(hostPattern).default([]),
    })
    .prefault({}),
  defaultModel: text.optional(),
  defaultMode: text.optional(),
  /** Modes that skip asking, with `*` for any text. They are hidden and refused, except those in `allowModes`. */
  unsafeModes: textList,
  allowModes: textList,
  /** Ids of config options that can skip asking. They are hidden and refused, except those in `allowModes`. */
  unsafeConfigOptions: textList,
  /** Ids of options that are taken out of its permission requests. */
  hiddenOptions: textList,
  /** For each kind of tool, what the agent does without asking, so that no rule holds. It is told to the operator. */
  unasked: z.partialRecord(toolKind, z.string()).default({}),
  /** Slash commands that are refused in a prompt. */
  blockedCommands: textList,
  /** Keys of a client's `_meta` that reach the agent on initialize, authenticate and session set-up. */
  passMeta: textList,
  /** The `_meta` that the gateway itself gives the agent on session set-up. It wins over a client's. */
  sessionMeta: z.record(z.string(), z.unknown()).default({}),
  /** A repository's instruction files: those that the gateway reads for the agent, and those that it reads itself. */
  instructionFiles: z.strictObject({ send: textList, own: textList }).prefault({}),
  /** A folder's settings from which the agent starts programs, and which it cannot be told to ignore. */
  refusedFiles: z
    .array(
      z.strictObject({
        path: z.string().min(1),
        /** A folder counts only if a file below it has one of these endings. */
        endings: z.array(z.string()).optional(),
        /** A file counts only if one of these keys has entries. */
        keys: z.array(z.string()).optional(),
      }),
    )
    .default([]),
  /** Methods with no session that reach the agent. A final `*` matches any ending. */
  passMethods: textList,
  /** Extension methods that act on the whole process, so that naming a session does not let them through. */
  processMethods: textList,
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
      /** What it may only read there. */
      loginReadOnly: z.array(homePath).default([]),
      /** How a confined agent gets a lone user's settings and login with no right to write them. */
      own: z.union([z.literal("off"), ownHome]).optional(),
      /** Globs for what the policy lets the agent read in its home, such as long output that it saved there. */
      readable: z.array(homePath).default([]),
    })
    .prefault({}),
  sandbox: z.strictObject({ read: textList, write: textList }).prefault({}),
  limits: z
    .strictObject({ memory: size.optional(), cpu: duration.optional(), openFiles: count(1).optional() })
    .prefault({}),
});

export interface AgentConfig extends z.output<typeof agentSchema> {
  name: string;
  /** Copies of the config's own two keys, so that a reload which changes them replaces the agent's workers. */
  instructions?: string;
  mcpServers?: McpServers;
}

export function isRefusedOption(agent: AgentConfig | undefined, id: unknown): boolean {
  const isIn = (ids: string[] = []) => ids.some((each) => each === id);
  return isIn(agent?.unsafeConfigOptions) && !isIn(agent?.allowModes);
}

/** Whether a mode skips asking, and the operator has not allowed it. Both lists take `*` for any text. */
export function isRefusedMode(agent: AgentConfig | undefined, mode: unknown): boolean {
  if (!agent || typeof mode !== "string") return false;
  const isIn = (patterns: string[]) => patterns.some((pattern) => matchesWildcard(pattern, mode));
  return isIn(agent.unsafeModes) && !isIn(agent.allowModes);
}
