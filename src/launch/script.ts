import path from "node:path";
import type { Config } from "../config/schema.ts";
import type { Program } from "../environments/local/processes/messages.ts";
import type { Sandbox } from "../environments/local/sandbox.ts";
import { planView } from "../environments/local/view.ts";
import { gatewayPaths, workspaceRoots } from "./private-paths.ts";

/** A shell script of the gateway's own, which works on files that an agent can write. */
export interface ScriptPlan {
  script: string;
  args: string[];
  env: Record<string, string>;
  /** The one program that it needs besides the system's. */
  tool: string;
  temp: string;
  /** No agent may be able to replace these folders with links. */
  write: string[];
  read: string[];
}

/** Confines it as a worker is, but with no home, no credentials and no way through the egress proxy. */
export function confineScript(plan: ScriptPlan, config: Config, sandbox: Sandbox): Program {
  const { script, tool, temp, write, read } = plan;
  const PATH = [path.dirname(tool), "/usr/bin", "/bin"].join(path.delimiter);
  const prefix = () => {
    if (sandbox.name === "off") return [];
    const view = planView({
      own: [...write, temp],
      write: [],
      read,
      command: { program: tool, cwd: temp, files: [], searchPath: "" },
      hide: [...gatewayPaths(config), ...workspaceRoots(config)],
    });
    return sandbox.prefix(view, temp, temp);
  };
  const [command = "", ...args] = [...prefix(), "/bin/sh", "-ec", script, "sh", ...plan.args];
  return { command, args, cwd: temp, env: { PATH, HOME: temp, TMPDIR: temp, LC_ALL: "C", ...plan.env } };
}
