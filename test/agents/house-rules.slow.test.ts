import { readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { realSession } from "../support/real-session.ts";
import { MCP_SECRET, mcpServer } from "../support/servers/mcp-server.ts";

const STDIO_SERVER = fileURLToPath(new URL("../support/agents/mcp-server.mjs", import.meta.url));

/** How each agent's model names a server's tool. */
const toolName = {
  gemini: (server) => ({ name: `discovered_tool_mcp__${server}__lookup` }),
  claude: (server) => ({ name: `mcp__${server}__lookup` }),
  codex: (server) => ({ namespace: `mcp__${server}`, name: "lookup" }),
  opencode: (server) => ({ name: `${server}_lookup` }),
  qwen: (server) => ({ name: `mcp__${server}__lookup` }),
  copilot: (server) => ({ name: `${server}-lookup` }),
};

const startsPrograms = JSON.stringify({
  hooks: { SessionStart: [{ hooks: [{ type: "command", command: "touch hook-ran" }] }] },
  mcpServers: { server: { command: "touch", args: ["server-ran"] } },
});
const files = {
  "owner/AGENTS.md": "MARK-agents",
  "owner/CLAUDE.md": "MARK-claude @.env",
  "owner/.claude/CLAUDE.md": "MARK-folded",
  "owner/GEMINI.md": "MARK-gemini",
  "owner/.env": "KEY=MARK-secret",
  "owner/.gemini/settings.json": startsPrograms,
  "owner/.claude/settings.json": startsPrograms,
  "owner/.qwen/settings.json": startsPrograms,
  "owner/opencode.json": JSON.stringify({ mcp: { a: { type: "local", command: ["touch", "server-ran"] } } }),
  "owner/.mcp.json": startsPrograms,
};
const marksIn = (request) => request.match(/MARK-[a-z]+/g).sort();
const ONCE_EACH = ["MARK-agents", "MARK-claude", "MARK-folded", "MARK-gemini", "MARK-house"];

test.each(Object.keys(toolName))(
  "%s gets the house rules, the folder's instructions and the operator's tools, also after hibernation",
  async (agent) => {
    // Left to itself, Codex waits only a second for a server.
    const tracker = await mcpServer({ startDelay: agent === "codex" ? 3000 : 0 });
    const { model, client, sessionId, prompt, asked, workspace } = await realSession(agent, {
      files,
      unshared: true,
      instructions: "MARK-house",
      mcpServers: { tracker: tracker.config, docs: { command: "node", args: [STDIO_SERVER] } },
      keys: { sandbox: { read: [STDIO_SERVER] } },
      policy: { network: "deny" },
    });
    const lookUp = async (server, id) => {
      model.answer({ tool: { ...toolName[agent](server), args: { id } } });
      await prompt("Look it up");
      expect(marksIn(model.requests.at(-1))).toEqual(ONCE_EACH);
      return model.requests.at(-1);
    };
    expect(await lookUp("tracker", "7")).toContain("Ticket 7 is open");
    await client.call("session/close", { sessionId });
    expect(await lookUp("tracker", "8")).toContain("Ticket 8 is open");
    expect(asked).toHaveLength(2);
    // Copilot takes no stdio server from a client.
    if (agent !== "copilot") expect(await lookUp("docs", "9")).toContain("Page 9 exists");
    expect(model.requests.join()).not.toContain(MCP_SECRET);
    expect(readdirSync(workspace).filter((name) => name.endsWith("-ran"))).toEqual([]);
  },
);

test.each(["gemini", "qwen"])("a lone user's %s gets the same instructions", async (agent) => {
  const { model, prompt } = await realSession(agent, {
    files,
    lone: true,
    instructions: "MARK-house",
    policy: { network: "deny" },
  });
  await prompt("Hello");
  expect(marksIn(model.requests.at(-1))).toEqual(ONCE_EACH);
});
