import { z } from "zod";
import { imageName } from "./containers-schema.ts";
import { forgeSchema, triggersSchema } from "./forge-schema.ts";
import { hostAndPort, PROXY_PORT } from "./host.ts";
import { count, size, text, trimmed } from "./values.ts";

// A repository's name becomes a folder's name.
const name = z
  .string()
  .regex(/^[a-z0-9][\w.-]{0,99}$/i, "Name a repository with up to 100 letters, digits and . _ - only.");

/** The variables that the gateway sets in every environment, each with what to do instead. */
const RESERVED: [RegExp, string][] = [
  [/^(HOME|TMPDIR)$/, "The gateway gives each task this folder, and others cannot be written. Remove it."],
  [
    /^((https?|no)_proxy|NODE_USE_ENV_PROXY)$/i,
    "The gateway sets this to lead programs to itself. For a proxy of your own, set it for the gateway.",
  ],
  [
    /^GIT_CONFIG_GLOBAL$/,
    "The gateway needs this for git to reach origin. Add settings with GIT_CONFIG_COUNT.",
  ],
  [/^ACP_GATEWAY_/, "Names that start with ACP_GATEWAY_ are the gateway's own. Choose another."],
];

/** Linux starts no program that has a longer one. */
const MAX_VARIABLE_BYTES = 127 * 1024;

const variableName = z
  .string()
  .regex(/^[A-Za-z_]\w*$/, "Name a variable with letters, digits and _ only, and no digit first.")
  .superRefine((name, context) => {
    const [, message] = RESERVED.find(([pattern]) => pattern.test(name)) ?? [];
    if (message) context.addIssue({ code: "custom", message });
  });

const variableValue = text
  .refine((value) => !value.includes("\0"), "a variable cannot hold a NUL character")
  .refine((value) => Buffer.byteLength(value) <= MAX_VARIABLE_BYTES, "a variable can hold up to 127 KB");

const variables = z.record(variableName, variableValue).default({});

const port = z
  .string()
  // Only root may listen on a lower one.
  .refine(
    (key) => /^[1-9]\d*$/.test(key) && Number(key) >= 1024 && Number(key) < 2 ** 16,
    "Write a port from 1024 to 65535.",
  )
  .refine((key) => Number(key) !== PROXY_PORT, "The gateway's proxy has this port. Choose another.");

const repository = z
  .strictObject({
    url: trimmed.refine((url) => /^[^-]/.test(url), "write what you would give to git clone"),
    /** The password for an http or https URL. */
    token: trimmed
      .refine((token) => /^[ -~]+$/.test(token), "write the token on one line, in ASCII")
      .optional(),
    /** Default: all. */
    users: z.array(text).optional(),
    image: imageName.optional(),
    /** For `setup`, the agent, `verify` and a shell alike. */
    env: variables,
    /** For `setup` alone. */
    setupEnv: variables,
    /** Shell commands. */
    setup: text.optional(),
    start: text.optional(),
    verify: text.optional(),
    /** A warm checkout repeats `setup` only if a file that matches one of these has changed. Default: any file. */
    setupInputs: z.array(text).optional(),
    /** Checkouts kept ready for each user who has used it lately. */
    warm: count(0).default(0),
    /** Loopback ports that lead out, for clients that speak no proxy. */
    forward: z.record(port, hostAndPort).default({}),
    limits: z
      .strictObject({
        memory: size.refine((bytes) => bytes > 0, "write a size above zero, such as 4GB").optional(),
        cpus: z.number().min(0.01).optional(),
        processes: count(1).optional(),
      })
      .prefault({}),
    pushBranches: z
      .array(text.refine((glob) => glob !== "", "write a branch or a glob"))
      .default(["agents/**"]),
    forge: forgeSchema.optional(),
    triggers: triggersSchema.optional(),
  })
  .superRefine(({ url, token, setupEnv }, context) => {
    const refuse = (key: string, message: string) =>
      context.addIssue({ code: "custom", path: [key], message });
    if ("PATH" in setupEnv) refuse("setupEnv", 'a task has one PATH, so move it to "env"');
    const parsed = URL.canParse(url) ? new URL(url) : undefined;
    const isHttp = /^https?:/i.test(url);
    if (isHttp && !parsed) refuse("url", "write a whole URL, such as https://git.example.com/team/app.git");
    // Hosts also take a token in place of the user's name.
    else if (parsed?.password || (isHttp && parsed?.username && token === undefined))
      refuse("url", 'agents can read the URL, so move its credential to the key "token"');
    else if (token !== undefined && !isHttp) refuse("token", "a token works only with an http or https URL");
  });

export const repositoriesSchema = z.record(name, repository).default({});

export type RepositoryConfig = z.output<typeof repository>;
export type Repository = RepositoryConfig & { name: string };

type Listed = { repositories: Record<string, RepositoryConfig> };

export function allRepositories({ repositories }: Listed): Repository[] {
  return Object.entries(repositories).map(([name, repository]) => ({ ...repository, name }));
}

/** Those that this user may use. */
export function repositoriesOf(config: Listed, user: { name: string }): Repository[] {
  return allRepositories(config).filter(({ users }) => users?.includes(user.name) ?? true);
}

/** As git tells a path from `https://host/path` and `host:path`. */
export function isLocalPath(url: string): boolean {
  return !/^[^/]*:/.test(url);
}

/** A path, or a `file://` URL. */
export function isOnThisMachine(url: string): boolean {
  return isLocalPath(url) || url.startsWith("file://");
}
