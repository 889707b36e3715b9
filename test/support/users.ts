import { join } from "node:path";
import { serve } from "./gateway.ts";

/** Each user's token is their name. */
export const TOKENS = [
  { name: "ops", token: "ops", admin: true },
  { name: "owner", token: "owner" },
  { name: "stranger", token: "stranger" },
];

/** A gateway with those users. */
export async function serveUsers(config = {}, ownerSettings = {}) {
  const tokens = TOKENS.map((user) => (user.name === "owner" ? { ...user, ...ownerSettings } : user));
  const gateway = await serve({ auth: { tokens }, ...config });
  return Object.assign(gateway, {
    workspaceOf: (name) => join(gateway.folder, "workspaces", name),
    audit: async (token, query = {}) =>
      (await gateway.fetch(`/v2/audit?${new URLSearchParams(query)}`, { token })).json(),
  });
}
