import { writeFileSync } from "node:fs";
import path from "node:path";
import { onTestFinished, vi } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { finish } from "../../src/environments/run.ts";
import { launch } from "../../src/launch/launch.ts";
import { Launcher } from "../../src/launch/launcher.ts";
import { explainExit } from "../../src/workers/failure.ts";
import { engineConfig } from "./engines/engine.ts";
import { folderWith } from "./folder.ts";

const TWO_USERS = { tokens: ["owner", "stranger"].map((name) => ({ name, token: `token-of-the-${name}` })) };

const chomp = (text) => text.replace(/\n$/, "");

/** A scratch host with two users and one agent, `shell`, whose workers run the script that they are given. */
export async function hostWith({ files = {}, agent = {}, ...settings }) {
  const root = folderWith(files);
  const file = path.join(root, "gateway.yaml");
  const shell = JSON.parse(JSON.stringify({ command: "sh", ...agent }).replaceAll("<root>", root));
  const defaults = { dataDir: "data", workspace: "workspaces/{user}", auth: TWO_USERS, agents: { shell } };
  writeFileSync(file, JSON.stringify({ ...defaults, ...engineConfig(settings.sandbox), ...settings }));
  const config = loadConfig({ file });
  const launcher = await Launcher.create(config);

  async function prepare(name = "owner") {
    const lone = config.auth.tokens.length < 2;
    const { git } = config.auth.tokens.find((token) => token.name === name) ?? {};
    const user = { name, admin: false, lone, git, workspace: config.workspace.replace("{user}", name) };
    const spec = launcher.specOf(config.agents.get("shell"), user);
    const opened = await launch(launcher.backend, spec);
    onTestFinished(() => opened.environment.kill().then(opened.dispose));
    return {
      ...opened,
      env: opened.spec.variables,
      cwd: opened.spec.cwd,
      commandLine: () => launcher.backend.commandLine(opened.spec, opened.command),
      explainExit: (exit) => explainExit(exit, spec),
      async run(input) {
        const program = await opened.environment.start(opened.command);
        const { stdout, stderr } = await finish(program, { input });
        return { ...(await program.exited), stdout: chomp(String(stdout)), stderr: chomp(stderr) };
      },
    };
  }

  async function run(script, name = "owner") {
    const launch = await prepare(name);
    return { ...(await launch.run(script)), launch };
  }

  /** Those of these files that the owner's worker can do this to. */
  async function can(action, names) {
    const attempt = action === "read" ? 'cat "$file"' : 'echo more >> "$file"';
    const attempts = names.map(
      (name) => `file='${path.resolve(root, name)}'; (${attempt}) >/dev/null 2>&1 && echo '${name}'`,
    );
    const { stdout, stderr } = await run(["echo started", ...attempts].join("\n"));
    const [started, ...allowed] = stdout.split("\n");
    if (started !== "started") throw new Error(`The worker did not start: ${stderr}`);
    return allowed;
  }

  /** Less the one that every such host gets, since no preset protects a shell. */
  const warnings = launcher.warnings.filter((warning) => !warning.startsWith("No preset protects shell."));
  return { root, launcher, warnings, prepare, run, can };
}

/** Sets variables of the gateway's environment until the test ends. */
export function gatewayEnv(variables: Record<string, string>): void {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}
