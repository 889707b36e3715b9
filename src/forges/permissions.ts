import { ifStatus } from "./http.ts";

/** A permission's name, and a request that needs it. One that writes is sent empty, so the forge rejects it either way. */
export type Probe = [permission: string, request: () => Promise<unknown>];

/** The permissions whose requests the forge forbids. */
export async function forbidden(probes: Probe[]): Promise<string[]> {
  const missing: string[] = [];
  for (const [permission, request] of probes) {
    const isAllowed = await request()
      .catch(ifStatus(400, 404, 409, 422))
      .then(() => true, ifStatus(403));
    if (!isAllowed) missing.push(permission);
  }
  return missing;
}
