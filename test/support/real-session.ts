import path from "node:path";
import { choose, connect } from "./client.ts";
import { folderWith } from "./folder.ts";
import { serve } from "./gateway.ts";
import { startModel } from "./model.ts";
import { realAgents } from "./programs.ts";

const tokenOf = (name: string) => `token-of-the-${name}`;

/**
 * A session of a real agent, for the owner of two users, through a real gateway with a stub for the model.
 * `files` start at the folder that holds the workspaces. Each permission request is answered with `reply`.
 */
export async function realSession(agent, { files = {}, reply = "allow_once", keys = {}, ...config } = {}) {
  const model = await startModel();
  const folder = folderWith(Object.fromEntries(Object.entries(files).map(inWorkspaces)));
  const settings = realAgents(model)[agent];
  const gateway = await serve(
    {
      sandbox: "auto",
      auth: { tokens: ["owner", "stranger"].map((name) => ({ name, token: tokenOf(name) })) },
      agents: { [agent]: { ...settings, ...keys, env: { ...settings.env, ...keys.env } } },
      ...config,
    },
    { folder },
  );
  const asked = [];
  const requestPermission = async (request) => {
    asked.push(request.toolCall);
    return choose(reply)(request);
  };
  const join = (handlers = {}, hello = {}) =>
    connect(gateway, { token: tokenOf("owner"), hello, handlers: { requestPermission, ...handlers } });
  const client = await join();
  const sessionId = await client.newSession();
  const workspace = path.join(folder, "workspaces/owner");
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

const inWorkspaces = ([name, content]) => [`workspaces/${name}`, content];

/** The tool call with which each agent's model runs a command that needs approval. */
export const runCommand = {
  gemini: (command) => ({ tool: { name: "run_shell_command", args: { command } } }),
  claude: (command) => ({ tool: { name: "Bash", args: { command } } }),
  codex: (cmd) => ({
    tool: {
      name: "exec_command",
      args: { cmd, sandbox_permissions: "require_escalated", justification: "It writes a file." },
    },
  }),
};
