import { toolOf } from "../../client/methods.ts";
import { fieldsOf, type Params, withGatewayMeta } from "../../src/rpc/message.ts";

export const OFFERS = ["files", "terminal", "mcp"] as const;

/** What the remote agent gets of the editor's machine. By default, nothing. */
export interface BridgeOptions {
  /** The remote folder that stands for the editor's. */
  cwd?: string;
  /** Each new session works in a checkout of this. */
  repository?: string;
  ref?: string;
  offer?: (typeof OFFERS)[number][];
}

export function initializeParamsFor({ offer = [] }: BridgeOptions, initializeParams: Params): Params {
  // `auth` would have the editor sign in by running the agent's program, which is not on its machine.
  const { fs, terminal, auth: _auth, ...others } = fieldsOf(initializeParams.clientCapabilities);
  const clientCapabilities = {
    ...others,
    ...(offer.includes("files") && { fs }),
    ...(offer.includes("terminal") && { terminal }),
  };
  return withGatewayMeta({ ...initializeParams, clientCapabilities }, { extensions: true });
}

/** An editor's MCP servers are commands on its own machine, with its user's secrets. */
export function setupFor({ cwd, offer = [] }: BridgeOptions, setup: Params): Params {
  return {
    // The gateway keeps a session's list when a load that skips part of the log names none.
    ...(setup.sessionId !== undefined && { additionalDirectories: [] }),
    ...setup,
    ...(cwd !== undefined && { cwd, additionalDirectories: undefined }),
    mcpServers: offer.includes("mcp") ? setup.mcpServers : [],
  };
}

/** The bridge does not count on the other side to ask only for what was offered. */
export function allows({ offer = [] }: BridgeOptions, method: string): boolean {
  const tool = toolOf(method);
  return tool === undefined || offer.includes(tool === "fs" ? "files" : tool);
}
