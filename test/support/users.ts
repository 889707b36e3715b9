import { join } from "node:path";
import { serve } from "./gateway.ts";

/** A gateway with the users ops (an admin), owner and stranger. Each one's token is their name. */
export async function serveUsers(config = {}, ownerSettings = {}) {
  const tokens = [
    { name: "ops", token: "ops", admin: true },
    { name: "owner", token: "owner", ...ownerSettings },
    { name: "stranger", token: "stranger" },
  ];
  const gateway = await serve({ auth: { tokens }, ...config });
  return Object.assign(gateway, {
    workspaceOf: (name) => join(gateway.folder, "workspaces", name),
    audit: async (token, query = {}) =>
      (await gateway.fetch(`/v2/audit?${new URLSearchParams(query)}`, { token })).json(),
  });
}
