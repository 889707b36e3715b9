import { z } from "zod";
import { imageName } from "./containers-schema.ts";
import { hostAndPort } from "./host.ts";
import { count, size, text, trimmed } from "./values.ts";

// A repository's name becomes a folder's name.
const name = z
  .string()
  .regex(/^[a-z0-9][\w.-]{0,99}$/i, "Name a repository with up to 100 letters, digits and . _ - only.");

const variables = z
  .record(z.string().regex(/^[A-Za-z_]\w*$/, "Name a variable with letters, digits and _ only."), text)
  .default({});

const port = z
  .string()
  .refine((key) => /^[1-9]\d*$/.test(key) && Number(key) < 2 ** 16, "Write a port from 1 to 65535.");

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
        memory: size.optional(),
        cpus: z.number().positive().optional(),
        processes: count(1).optional(),
      })
      .prefault({}),
    pushBranches: z
      .array(text.refine((glob) => glob !== "", "write a branch or a glob"))
      .default(["agents/**"]),
  })
  .superRefine(({ url, token }, context) => {
    const refuse = (key: string, message: string) =>
      context.addIssue({ code: "custom", path: [key], message });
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

/** Those that this user may use. */
export function repositoriesOf(
  { repositories }: { repositories: Record<string, RepositoryConfig> },
  user: { name: string },
): Repository[] {
  return Object.entries(repositories)
    .filter(([, { users }]) => users?.includes(user.name) ?? true)
    .map(([name, repository]) => ({ ...repository, name }));
}

/** As git tells a path from `https://host/path` and `host:path`. */
export function isLocalPath(url: string): boolean {
  return !/^[^/]*:/.test(url);
}

/** A path, or a `file://` URL. */
export function isOnThisMachine(url: string): boolean {
  return isLocalPath(url) || url.startsWith("file://");
}
