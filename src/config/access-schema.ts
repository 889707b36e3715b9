import { z } from "zod";
import { budgetSchema } from "./usage-schema.ts";
import { count, duration, size, text, textList, trimmed } from "./values.ts";

/** Starts the name of every user who signs in with OIDC, and of no other. */
export const OIDC_PREFIX = "oidc:";

const userName = text
  .refine((name) => name !== "", "give the user a name")
  .refine((name) => !name.startsWith(OIDC_PREFIX), `only OIDC users' names start with ${OIDC_PREFIX}`);

// A secret that was kept in a file often ends in a newline, which no header can carry.
const token = trimmed.refine(
  (value) => /^[ -~]*$/.test(value),
  "write the token in ASCII, as a header must be",
);

const credential = trimmed.refine((value) => value !== "", "give this key a value, or remove it");

const inCommit = text.refine(
  (value) => /^[^<>\p{Cc}]+$/u.test(value) && value.trim() !== "",
  "write one line of text, with no < or >",
);

const allowance = {
  workspace: z.string().optional(),
  /** The agents that the user may use. Default: all. */
  agents: z.array(z.string()).optional(),
  maxSessions: count(0).optional(),
  /** Bytes of sessions and files. */
  maxStorage: size.optional(),
  requestsPerMinute: count(1).optional(),
  budget: budgetSchema.optional(),
};

export const authSchema = z.strictObject({
  tokens: z
    .array(
      z.strictObject({
        name: userName,
        token,
        admin: z.boolean().default(false),
        /** Whom this user's commits name. */
        git: z.strictObject({ name: inCommit.optional(), email: inCommit.optional() }).optional(),
        ...allowance,
      }),
    )
    .default([]),
  oidc: z
    .strictObject({
      issuer: z.url(),
      /** Of the access tokens that programs send. Without it, none is taken. */
      audience: z.union([text, z.array(text).min(1)]).optional(),
      /** What MCP clients are told to ask the issuer for. */
      scopes: z
        .array(text.refine((scope) => /^[!#-[\]-~]+$/.test(scope), "write one scope, with no space or quote"))
        .optional(),
      /** With it, the console signs in by redirect. */
      clientId: credential.optional(),
      clientSecret: credential.optional(),
      /** Added to the request that the browser takes to the issuer. */
      params: z.record(z.string(), text).default({}),
      /** The claim that names the user. */
      userClaim: z.string().default("sub"),
      /** Values of that claim. */
      admins: textList,
      groupsClaim: z.string().min(1).default("groups"),
      /** Who may enter, besides admins. Default: everyone whom the issuer signs in. */
      groups: z.array(text).optional(),
      adminGroups: textList,
      /** Personal tokens stop when their owner has not signed in for this long. */
      maxAbsence: duration.prefault("30d"),
      ...allowance,
    })
    .optional(),
  /** Lets one user's workspace lie inside another's. */
  nestedWorkspaces: z.boolean().default(false),
});

export type OidcSettings = NonNullable<z.output<typeof authSchema>["oidc"]>;
