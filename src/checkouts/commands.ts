import type { Server } from "node:net";
import type { CommandResult } from "../../client/checkouts.ts";
import { type AgentConfig, agentSchema } from "../config/agent-schema.ts";
import { listenerForCommand } from "../egress/command.ts";
import type { Listener } from "../egress/listener.ts";
import type { Launch } from "../launch/launcher.ts";
import { PROXY_PORT } from "../launch/network.ts";
import { logIfFault } from "../rpc/errors.ts";
import { MARKER_VARIABLE, newMarker } from "../spawner/descendants.ts";
import { killMarked } from "../spawner/terminate.ts";
import type { User } from "../users/user.ts";
import { inTurn, type Job, runProgram, TimedOut } from "./programs.ts";
import type { WorkTree } from "./work-tree.ts";

/** As timeout(1) has it. */
const TIMED_OUT = 124;

/** The command comes on stdin, since `{user}` and the like would be filled in in an argument. */
const SHELL = 'cd "$CHECKOUT" && unset CHECKOUT && exec /bin/sh -c "$(cat)" >&2';

export interface ActingAs {
  user: User;
  /** The session's agent. */
  agent: string;
}

/** Runs a repository's `setup` or `verify`. An agent can change what these do, so they are confined as it is. */
export function runCommand(
  tree: WorkTree,
  { user, agent }: ActingAs,
  command: string,
  job: Job,
): Promise<CommandResult> {
  const { context, record } = tree;
  return inTurn(context.shares.of(user.name).slowPrograms, job.signal, async () => {
    const { launcher, config } = context;
    const listener =
      launcher.wayOut && listenerForCommand(context, { user: user.name, agent, sessionId: record.sessionId });
    const address = listener && { port: PROXY_PORT, key: listener.key, modelRoutes: [] };
    const launch = await launcher.prepare(shellLike(config.agents.get(agent)), user, address);
    return run(tree, launch, listener, { ...job, input: command });
  });
}

async function run(
  { context, folder }: WorkTree,
  launch: Launch,
  listener: Listener | undefined,
  job: Job,
): Promise<CommandResult> {
  const marker = newMarker(context.config.dataDir);
  const env = { ...launch.env, CHECKOUT: folder, [MARKER_VARIABLE]: marker };
  const onHandle = listener && ((handle: unknown) => listener.adopt(handle as Server));
  let output = "";
  const onStderr = (tail: string) => {
    output = tail;
    job.onStderr?.(tail);
  };
  try {
    const { exitCode } = await runProgram(context, { ...launch, env }, { ...job, onStderr, onHandle });
    return { exitCode, output };
  } catch (error) {
    if (!(error instanceof TimedOut)) throw error;
    return { exitCode: TIMED_OUT, output: `${output}\n${error.message}\n` };
  } finally {
    listener?.close();
    // A server that a test has left running may have left its process group too.
    killMarked(marker).finally(launch.dispose).catch(logIfFault);
  }
}

/** A shell with the agent's sandbox and limits, and none of its variables. Its home keeps caches between checkouts. */
function shellLike(agent: AgentConfig | undefined): AgentConfig {
  const shell = agentSchema.parse({ command: "/bin/sh", args: ["-c", SHELL] });
  // No agent can have this name.
  return { ...shell, name: "_commands", ...(agent && { sandbox: agent.sandbox, limits: agent.limits }) };
}
