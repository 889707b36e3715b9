import type { CommandResult } from "../../client/checkouts.ts";
import { onAbort } from "../async/waiting.ts";
import { type AgentConfig, agentSchema } from "../config/agent-schema.ts";
import { egressForCommand } from "../egress/egress.ts";
import { finish } from "../environments/run.ts";
import { type Launch, launch } from "../launch/launch.ts";
import type { UserProgram } from "../resources/program.ts";
import { logIfFault } from "../rpc/errors.ts";
import type { User } from "../users/user.ts";
import type { CheckoutContext } from "./context.ts";
import { inTime, inTurn, type Job, TimedOut } from "./programs.ts";
import { Origin } from "./remote/origin.ts";
import { scriptOf } from "./script.ts";
import type { WorkTree } from "./work-tree.ts";

/** As timeout(1) has it. */
const TIMED_OUT = 124;
const SHORTAGE =
  "\nThe machine was short of memory, processes or disk space, which may be why this failed.\n";

/** The script comes on stdin, since `{user}` and the like would be filled in in an argument. */
const START = `script="$TMPDIR/script"; cat > "$script"; cd "$CHECKOUT" && unset CHECKOUT && exec "$@" "$script" < /dev/null >&2`;

export interface ActingAs {
  user: User;
  /** The session's agent. */
  agent: string;
}

/** Runs a repository's `setup` or `verify`. An agent can change what these do, so they are confined as it is. */
export function runCommand(
  context: CheckoutContext,
  workTree: WorkTree,
  { user, agent }: ActingAs,
  command: string,
  job: Job,
): Promise<CommandResult> {
  return inTurn(context.shares.of(user.name).slowPrograms, job.signal, async () => {
    const { launcher, config } = context;
    const { backend } = launcher;
    const origin = new Origin(context, workTree.record);
    const egress = await egressForCommand(
      context,
      { user, agent, sessionId: workTree.record.sessionId, origin },
      backend.isolatesNetwork,
    );
    using _listener = { [Symbol.dispose]: () => egress.listener.close() };
    const { interpreter, text } = scriptOf(command);
    const like = config.agents.get(agent);
    const shell = await launch(backend, launcher.specOf(shellLike(like, interpreter), user), egress);
    return await run(context, workTree, { user, agent: like }, shell, { ...job, input: text });
  });
}

/** A command with no loopback of its own waits for its user's others. The wait does not count toward its time limit. */
export function runVerify(
  context: CheckoutContext,
  workTree: WorkTree,
  caller: ActingAs,
  command: string,
): Promise<CommandResult> {
  const { job } = workTree;
  const verify = () => runCommand(context, workTree, caller, command, job);
  const { backend } = context.launcher;
  if (backend.isolatesNetwork) return verify();
  return inTurn(context.shares.of(caller.user.name).unisolatedVerifies, job.signal, verify);
}

async function run(
  context: CheckoutContext,
  { folder }: WorkTree,
  owner: Pick<UserProgram, "user" | "agent">,
  { environment, command, temp, dispose }: Launch,
  job: Job,
): Promise<CommandResult> {
  const overused = new AbortController();
  using _watch = onAbort(job.signal, (reason) => overused.abort(reason));
  using _tracked = context.resources.track({
    ...owner,
    environment,
    temp,
    stop: (reason) => overused.abort(reason),
  });
  let output = "";
  const onStderr = (tail: string) => {
    output = tail;
    job.onStderr?.(tail);
  };
  try {
    const { exitCode } = await inTime(context, { ...job, signal: overused.signal }, async (signal) =>
      finish(await environment.start(command, { CHECKOUT: folder }), { ...job, onStderr }, signal),
    );
    return {
      exitCode,
      output: exitCode !== 0 && context.resources.wasExhausted() ? output + SHORTAGE : output,
    };
  } catch (error) {
    if (!(error instanceof TimedOut)) throw error;
    return { exitCode: TIMED_OUT, output: `${output}\n${error.message}\n` };
  } finally {
    // A server that a test has left running may have left its process group too.
    await environment.kill().catch(logIfFault);
    void dispose();
  }
}

/** A shell with the agent's sandbox and limits, and none of its variables. Its home keeps caches between checkouts. */
function shellLike(agent: AgentConfig | undefined, interpreter: string[]): AgentConfig {
  const shell = agentSchema.parse({ command: "/bin/sh", args: ["-c", START, "sh", ...interpreter] });
  // No agent can have this name.
  return { ...shell, name: "_commands", ...(agent && { sandbox: agent.sandbox, limits: agent.limits }) };
}
