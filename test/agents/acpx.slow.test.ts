import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { CLI, scratch } from "../support/gateway.ts";
import { PROGRAMS_PATH, program } from "../support/programs.ts";
import { realSession, runCommand } from "../support/real-session.ts";

test("acpx, through the bridge, has a real agent run a command, whose tokens are counted", async () => {
  const { gateway, model, workspace } = await realSession("claude", { unshared: true });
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
