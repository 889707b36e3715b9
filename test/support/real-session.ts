import path from "node:path";
import { choose, connect } from "./clients/client.ts";
import { folderWith, writeFiles } from "./folder.ts";
import { serve } from "./gateway.ts";
import { moreAgents, ownSettings, realAgents } from "./programs.ts";
import { startModel } from "./servers/model.ts";
import { sharedGateway } from "./shared-gateway.ts";

const tokenOf = (name: string) => `token-of-the-${name}`;

/**
 * A session of a real agent, for the owner of two users, through a real gateway with a stub for the model.
 * `files` start at the folder that holds the workspaces. Each permission request is answered with `reply`.
 * With `lone`, the owner is the only user, and has settings of their own. With that or `unshared`, the gateway
 * is the test's own, and its users have their plain names.
 */
export async function realSession(agent, options = {}) {
  const {
    files = {},
    reply = "allow_once",
    keys = {},
    codexSettings,
    lone = false,
    unshared = lone,
    ...config
  } = options;
  const model = await startModel();
  const settings = { ...realAgents(model, codexSettings), ...moreAgents(model) }[agent];
  const folder = folderWith(lone ? ownSettings(settings) : {});
  const users = lone ? ["owner"] : ["owner", "stranger"];
  const gateway = await (unshared ? serve : sharedGateway)(
    {
      sandbox: "auto",
      auth: { tokens: users.map((name) => ({ name, token: tokenOf(name) })) },
      ...(lone && { workspace: path.join(folder, "workspaces/owner") }),
      agents: { [agent]: { ...settings, ...keys, env: { ...settings.env, ...keys.env } } },
      ...config,
    },
    { folder },
  );
  for (const [name, content] of Object.entries(files)) {
    writeFiles(path.join(folder, "workspaces"), {
      [name.replace(/^\w+/, (user) => gateway.nameOf(user))]: content,
    });
  }
  const asked = [];
  const requestPermission = async (request) => {
    asked.push(request.toolCall);
    return choose(reply)(request);
  };
  const join = (handlers = {}, hello = {}) =>
    connect(gateway, { token: tokenOf("owner"), hello, handlers: { requestPermission, ...handlers } });
  const client = await join();
  const sessionId = await client.newSession();
  const workspace = path.join(folder, "workspaces", gateway.nameOf("owner"));
  return {
    model,
    gateway,
    client,
    join,
    sessionId,
    asked,
    workspace,
    prompt: (text) => client.prompt(sessionId, text),
  };
}

/** The tool call with which each agent's model runs a command that needs approval. */
export const runCommand = {
  gemini: (command) => ({ tool: { name: "run_shell_command", args: { command } } }),
  claude: (command) => ({ tool: { name: "Bash", args: { command } } }),
  opencode: (command) => ({ tool: { name: "bash", args: { command } } }),
  qwen: (command) => runCommand.gemini(command),
  copilot: (command) => ({ tool: { name: "bash", args: { command, description: "Runs it" } } }),
  codex: (cmd) => ({
    tool: {
      name: "exec_command",
      args: { cmd, sandbox_permissions: "require_escalated", justification: "It writes a file." },
    },
  }),
};
