import { createPrivateKey } from "node:crypto";
import { z } from "zod";
import { MINUTE } from "../../client/durations.ts";
import { storedRunFields } from "./run-schema.ts";
import { count, httpUrl, period, text, trimmed } from "./values.ts";

const FORGE_TYPES = ["gitea", "github", "gitlab"] as const;

const privateKey = trimmed.transform((written, context) => {
  try {
    // A variable often has the key on one line. GitHub hands out PKCS #1, and its client signs with PKCS #8.
    const key = createPrivateKey(written.replaceAll("\\n", "\n"));
    return String(key.export({ type: "pkcs8", format: "pem" }));
  } catch {
    const message = `Give the content of the App's .pem file, as in "\${file:app.pem}".`;
    context.addIssue({ code: "custom", message });
    return z.NEVER;
  }
});

export const forgeSchema = z.strictObject({
  type: trimmed.transform((type) => type.toLowerCase().replace("forgejo", "gitea")).pipe(z.enum(FORGE_TYPES)),
  /** Default: see `forgeAddressOf`. */
  apiUrl: httpUrl.optional(),
  poll: period.prefault("1m"),
  webhookSecret: trimmed.refine((secret) => secret !== "", "write a long random value").optional(),
  /** A GitHub App, in place of the repository's `token`. */
  app: z.strictObject({ id: trimmed, privateKey }).optional(),
});

export const triggersSchema = z.strictObject({
  /** Whose runs they are. */
  user: text,
  agent: z.string().optional(),
  label: trimmed.default("agent"),
  rounds: count(0).default(5),
  model: storedRunFields.model,
  approvals: storedRunFields.approvals,
  attempts: storedRunFields.attempts.default(3),
  timeoutMs: storedRunFields.timeoutMs.default(30 * MINUTE),
});

export type ForgeConfig = z.output<typeof forgeSchema>;
export type TriggersConfig = z.output<typeof triggersSchema>;

export interface ForgeAddress {
  /** With no slash at its end. */
  apiUrl: string;
  /** Such as `team/app`. On GitLab, it can have more parts. */
  project: string;
}

/** Where the API of a repository with this `http` or `https` URL is. */
export function forgeAddressOf(url: string, { type, apiUrl }: ForgeConfig): ForgeAddress {
  const { origin, hostname, pathname } = new URL(url);
  const path = pathname.replace(/(\.git)?\/*$/, "");
  if (type === "gitlab") {
    const root = (apiUrl ?? origin).replace(/(\/api\/v4)?\/*$/, "");
    const folder = new URL(root).pathname.replace(/\/?$/, "/");
    return { apiUrl: `${root}/api/v4`, project: path.slice(path.startsWith(folder) ? folder.length : 1) };
  }
  const parts = path.split("/").slice(1);
  const project = parts.splice(-2).join("/");
  const root = [origin, ...parts].join("/");
  if (type === "gitea") return { apiUrl: (apiUrl ?? root).replace(/(\/api\/v1)?\/*$/, "/api/v1"), project };
  const [, cloud] = /^(?:www\.)?(github\.com|.+\.ghe\.com)$/.exec(hostname) ?? [];
  return {
    apiUrl: apiUrl?.replace(/\/+$/, "") ?? (cloud ? `https://api.${cloud}` : `${root}/api/v3`),
    project,
  };
}
