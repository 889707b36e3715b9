import { createHash } from "node:crypto";
import { mcpServersOf, readsFromHome } from "../../launch/house-rules.ts";
import { fieldsOf, itemsOf, type Params } from "../../rpc/message.ts";
import type { Worker } from "../../workers/worker.ts";
import type { SetupParams } from "./setup.ts";

/** Instructions for an agent that takes them only in a prompt. The session keeps the `digest` of the last that it sent. */
export interface Preface {
  text: string;
  digest: string;
}

/** Adds the operator's MCP servers and instructions, and `fileTexts`, to a session's set-up as far as the agent takes them there. */
export function withHouseRules(
  given: SetupParams,
  worker: Worker,
  fileTexts: string[],
): { setup: Params; preface?: Preface } {
  const { agent, user } = worker;
  const setup = { ...given, ...(agent.mcpServers && { mcpServers: allServers(given, worker) }) };
  const rules =
    agent.instructions && !readsFromHome(agent, user, "{instructions}") ? [agent.instructions] : [];
  const text = [...rules, ...fileTexts].join("\n\n");
  if (!text) return { setup };
  // ACP's own field would replace a system prompt that is given in `_meta`.
  if (worker.can("systemPrompt") && fieldsOf(given._meta).systemPrompt === undefined) {
    const { mode = "append", content } = fieldsOf(given.systemPrompt);
    const systemPrompt = { mode, content: [{ type: "text", text }, ...itemsOf(content)] };
    return { setup: { ...setup, systemPrompt } };
  }
  const digest = createHash("sha256").update(text).digest("base64url");
  return { setup, preface: { text: `<instructions>\n${text}\n</instructions>\n\n`, digest } };
}

/** A client's server cannot replace the operator's of the same name. */
function allServers({ mcpServers = [] }: SetupParams, worker: Worker): Params[] {
  const { agent, user, egress, initializeResult } = worker;
  const { http } = fieldsOf(fieldsOf(initializeResult?.agentCapabilities).mcpCapabilities);
  const operators = mcpServersOf(agent, egress?.address);
  const clients = mcpServers.filter(({ name }) => !operators.some((server) => server.name === name));
  if (readsFromHome(agent, user, "{mcpCommand}")) return clients;
  return [...operators.filter(({ url }) => http || !url), ...clients];
}
