import { absolute } from "./resolve.ts";

/** A top-level key set from outside the file. */
export interface Override {
  value: string | number;
  /** The flag or variable, for error messages. */
  origin: string;
}

const VARIABLES = {
  host: "ACP_GATEWAY_HOST",
  port: "ACP_GATEWAY_PORT",
  dataDir: "ACP_GATEWAY_DATA_DIR",
  workspace: "ACP_GATEWAY_WORKSPACE",
  defaultAgent: "ACP_GATEWAY_DEFAULT_AGENT",
  sandbox: "ACP_GATEWAY_SANDBOX",
  database: "ACP_GATEWAY_DATABASE",
  nodeUrl: "ACP_GATEWAY_NODE_URL",
  logLevel: "ACP_GATEWAY_LOG_LEVEL",
};

/** Flags win over variables. An empty variable counts as unset, which is how Compose passes one on. */
export function overridesFrom(
  flags: Record<string, string | number | undefined>,
  env: NodeJS.ProcessEnv,
): Map<PropertyKey, Override> {
  const overrides = new Map<PropertyKey, Override>();
  for (const [key, origin] of Object.entries(VARIABLES)) {
    const value = env[origin]?.trim();
    if (!value) continue;
    // These were not written in the file, so they do not start at its folder.
    const isPath = key === "dataDir" || key === "workspace";
    overrides.set(key, { origin, value: isPath ? absolute(value, process.cwd()) : value });
  }
  for (const [key, value] of Object.entries(flags)) {
    if (value !== undefined) overrides.set(key, { origin: `--${key}`, value });
  }
  return overrides;
}
