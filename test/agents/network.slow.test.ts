import { cpSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ENGINE } from "../support/engines/engine.ts";
import { until } from "../support/gateway.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { describeUnder, describeUnderEachSandbox } from "../support/sandboxes.ts";
import { downloads } from "../support/servers/downloads.ts";
import { site } from "../support/servers/site.ts";
import { systemProgram } from "../support/system-programs.ts";

const AGENTS = ["gemini", "claude", "codex"];

describeUnderEachSandbox((sandbox) => {
  test.each(AGENTS)(
    "%s installs and clones from allowed hosts, asks about another, and reaches no more",
    async (agent) => {
      const { policy, script, report, asked: askedHost, refused } = await downloads();
      const files = { "owner/try.sh": (ENGINE ? 'npm() { node npm/bin/npm-cli.js "$@"; }\n' : "") + script };
      const { model, prompt, asked, workspace } = await realSession(agent, { sandbox, policy, files });
      // The test image has no npm.
      if (ENGINE)
        cpSync(join(realpathSync(systemProgram("npm")), "../.."), `${workspace}/npm`, { recursive: true });
      model.answer(runCommand[agent]("sh try.sh"));
      expect(await prompt("Try them")).toMatchObject({ stopReason: "end_turn" });
      // Codex ends its turn while a slow command goes on.
      await until(() => expect(readFileSync(`${workspace}/report.txt`, "utf8")).toMatch(report));
      expect(asked.filter(({ kind }) => kind === "fetch")).toMatchObject([
        { title: `Connect to ${askedHost.host}` },
      ]);
      expect(refused.requests).toEqual([]);
    },
  );
});

describeUnder("bubblewrap", (sandbox) => {
  // Gemini uses no client's MCP server in a folder that it does not trust.
  test.each(["claude", "codex"])(
    "%s reaches its session's MCP server on the gateway's machine, with no rule",
    async (agent) => {
      const server = await site((_request, response) => response.writeHead(404).end(), "127.0.0.1");
      const policy = { network: "deny", mcpUrls: ["http://127.0.0.1:*/mcp"] };
      const { client } = await realSession(agent, { sandbox, policy });
      const sessionId = await client.newSession({
        mcpServers: [{ type: "http", name: "tools", url: `${server.url}/mcp`, headers: [] }],
      });
      await client.prompt(sessionId, "Hello");
      await until(() => expect(server.requests.map(({ body }) => body).join()).toContain('"initialize"'));
    },
  );
});
