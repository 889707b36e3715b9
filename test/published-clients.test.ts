import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { SandboxAgent } from "sandbox-agent";
import { expect, test } from "vitest";
import { CLI, scratch, until } from "./support/gateway.ts";
import { PROGRAMS_PATH, program } from "./support/programs.ts";
import { realSession, runCommand } from "./support/real-session.ts";
import { serveUsers } from "./support/users.ts";

test("the sandbox-agent SDK connects, prompts, sees events, answers a permission and disposes", async () => {
  const gateway = await serveUsers();
  const sdk = await SandboxAgent.connect({ baseUrl: gateway.url, token: "owner" });
  const session = await sdk.createSession({ agent: "mock", cwd: "/" });
  const said = [];
  session.onEvent(({ payload }) => said.push(payload.params?.update?.content?.text ?? ""));
  session.onPermissionRequest(({ id }) => void session.respondPermission(id, "once"));

  expect(await session.prompt([{ type: "text", text: "trigger-permission" }])).toEqual({
    stopReason: "end_turn",
  });
  await until(() => expect(said.join("")).toBe("Permission allowed."));
  const { items } = await sdk.getEvents({ sessionId: session.id });
  expect(items.map(({ payload }) => payload.method)).toContain("session/request_permission");
  await sdk.dispose();
  expect(await (await gateway.fetch("/metrics", { token: "ops" })).text()).toContain(
    "acp_gateway_connections 0",
  );
});

test("acpx, through the bridge, has a real agent run a command, whose tokens are counted", async () => {
  const { gateway, model, workspace } = await realSession("claude");
  model.answer(runCommand.claude("echo made > made.txt"), { text: ["All ", "done."] });
  const home = scratch();
  const bridge = `${process.execPath} ${CLI} connect --url ${gateway.url} --cwd /`;
  const token = "token-of-the-owner";
  const { stdout } = await execa(
    program("acpx"),
    ["--agent", bridge, "--approve-all", "--format", "quiet", "exec", "Make it"],
    {
      cwd: home,
      env: { PATH: PROGRAMS_PATH, HOME: home, ACP_GATEWAY_TOKEN: token },
      extendEnv: false,
      stdin: "ignore",
    },
  );
  expect(stdout).toContain("All done.");
  expect(readFileSync(join(workspace, "made.txt"), "utf8")).toBe("made\n");
  const metrics = await (await gateway.fetch("/metrics", { token })).text();
  expect(metrics).toMatch(/^acp_gateway_tokens_total\{agent="claude",kind="input"\} [1-9]/m);
});
