import { mkdir } from "node:fs/promises";
import type { CommandResult } from "../../client/checkouts.ts";
import { onAbort } from "../async/waiting.ts";
import { type AgentConfig, agentSchema } from "../config/agent-schema.ts";
import { egressForCommand } from "../egress/egress.ts";
import { type LaunchOptions, launch } from "../launch/launch.ts";
import { namedLimitsOf } from "../launch/limits.ts";
import { scriptOf } from "../launch/script.ts";
import type { LaunchSpec } from "../launch/spec.ts";
import { secretsOfRepository } from "../launch/task.ts";
import { logIfFault, messageOf, RpcError } from "../rpc/errors.ts";
import { taskHome } from "../users/folder-name.ts";
import type { User } from "../users/user.ts";
import { runScript, type ScriptPlace } from "../workers/scripts.ts";
import { Scrubber } from "../workers/scrub.ts";
import type { CheckoutContext } from "./context.ts";
import { failure, inTurn, stoppedByShutdown } from "./programs.ts";
import { type OnProgress, stepsTo } from "./progress.ts";
import { Origin } from "./remote/origin.ts";
import { allowedRepository } from "./repositories.ts";
import { taskOf } from "./task.ts";
import type { WorkTree } from "./work-tree.ts";

const SHORTAGE =
  "\nThe machine was short of memory, processes or disk space, which may be why this failed.\n";

export interface ActingAs {
  user: User;
  /** The session's agent. */
  agent: string;
}

type Script = NonNullable<LaunchOptions["script"]> & { text: string };

/** Makes the task's home, and runs a repository's `setup` with it. */
export async function runSetup(
  context: CheckoutContext,
  workTree: WorkTree,
  caller: ActingAs & { signal?: AbortSignal; onProgress: OnProgress },
  text: string,
): Promise<CommandResult> {
  const { config, launcher } = context;
  const { user, signal, onProgress } = caller;
  const { record } = workTree;
  // Such a user's tools have all of their own settings and logins, which no links could give them.
  if (!(user.lone && launcher.sandbox === "off"))
    await mkdir(taskHome(config.dataDir, user.name, record.sessionId), {
      recursive: true,
      mode: 0o700,
    }).catch((error: unknown) => Promise.reject(failure("setup", messageOf(error))));
  const variables = record.isFromFork ? undefined : allowedRepository(config, record)?.setupEnv;
  return run(context, workTree, caller, { name: "setup", text, variables }, signal, onProgress);
}

/** A command with no loopback of its own waits for its user's others. The wait does not count toward its time limit. */
export function runVerify(
  context: CheckoutContext,
  workTree: WorkTree,
  caller: ActingAs,
  text: string,
): Promise<CommandResult> {
  const { signal } = workTree.job;
  const script = { name: "verify", text } as const;
  const verify = () => run(context, workTree, caller, script, signal);
  if (specFor(context, workTree, caller, script).hosts) return verify();
  return inTurn(context.shares.of(caller.user.name).unisolatedVerifies, signal, verify);
}

/** An agent can change what a script does, so it is confined as the agent is. */
function run(
  context: CheckoutContext,
  workTree: WorkTree,
  { user, agent }: ActingAs,
  script: Script,
  callersSignal: AbortSignal | undefined,
  onProgress: OnProgress = () => {},
): Promise<CommandResult> {
  return inTurn(context.shares.of(user.name).slowPrograms, callersSignal, async () => {
    const { launcher, config, resources } = context;
    const { record, folder } = workTree;
    const stop = new AbortController();
    using _caller = onAbort(callersSignal, (reason) => stop.abort(reason));
    using _shutdown = onAbort(context.stopped, () => stop.abort(stoppedByShutdown(script.name)));
    const spec = specFor(context, workTree, { user, agent }, script);
    const backend = launcher.backendOf(spec);
    const origin = new Origin(context, record);
    const egress = await egressForCommand(
      context,
      { user, agent, sessionId: record.sessionId, origin },
      spec,
    );
    using _egress = { [Symbol.dispose]: egress.close };

    const onStep = stepsTo(onProgress);
    const bounds = { timeout: config.timeouts.checkout, signal: stop.signal };
    const onPull = (line: string) => onStep("pull", `${line}\n`);
    const opened = await launch(backend, spec, egress, { ...bounds, script, onPull });
    const { environment, temp } = opened;
    const { runsImages } = backend;
    const limits = namedLimitsOf({ ...spec, agent: { ...spec.agent, name: agent } });
    const watched = runsImages ? undefined : limits;
    using _tracked = resources.track({
      user,
      agent,
      limits: watched,
      environment,
      temp,
      stop: (reason) => stop.abort(reason),
    });
    const scrubber = new Scrubber();
    scrubber.learn(secretsOfRepository(config, record.repository));
    try {
      const place = { ...bounds, environment, runsImages, folder, limits, scrubber };
      const { exitCode, output } = await runIn(place, script, spec, (output) => onStep("setup", output));
      return { exitCode, output: exitCode !== 0 && resources.wasExhausted() ? output + SHORTAGE : output };
    } catch (error) {
      throw error instanceof RpcError ? error : failure(script.name, scrubber.scrub(messageOf(error)));
    } finally {
      // A server that a test has left running may have left its process group too.
      await environment.kill().catch(logIfFault);
      void opened.dispose();
    }
  });
}

/** `start` may need what `setup` installs, so it runs only before `verify`. */
async function runIn(
  place: ScriptPlace,
  { name, text }: Script,
  { task }: LaunchSpec,
  onSetupOutput: (output: string) => void,
): Promise<CommandResult> {
  if (name === "setup") {
    onSetupOutput("");
    return runScript(place, name, text, onSetupOutput);
  }
  const started = task?.start === undefined ? undefined : await runScript(place, "start", task.start);
  if (!started || started.exitCode === 0) return runScript(place, name, text);
  return {
    ...started,
    output: `${started.output}\nverify did not run, because repositories.${task?.repository}.start failed.\n`,
  };
}

function specFor(
  { launcher, config }: CheckoutContext,
  { record }: WorkTree,
  { user, agent }: ActingAs,
  { name, text }: Script,
): LaunchSpec {
  const { interpreter } = scriptOf(text, launcher.backend.runsImages);
  const task = taskOf(config, record);
  // Downloads can hold what `setupEnv` has paid for, or the token itself, so only this repository's `setup` sees them.
  const shared = name === "setup" && task.home ? `_downloads ${record.repository}` : "_commands";
  // Code from a fork could also leave something in a cache, for a later `setup` to run.
  const home = record.isFromFork ? `_forks ${record.repository}` : shared;
  return launcher.specOf(shellLike(config.agents.get(agent), interpreter, home), user, task);
}

/**
 * A shell with the agent's sandbox, limits and PATH, and no other of its variables. `name`, which no agent can have,
 * chooses the managed home that keeps its caches between checkouts.
 */
function shellLike(agent: AgentConfig | undefined, interpreter: string[], name: string): AgentConfig {
  const env = agent?.env.PATH === undefined ? {} : { PATH: agent.env.PATH };
  const shell = agentSchema.parse({ command: "/bin/sh", args: interpreter, env });
  return { ...shell, name, ...(agent && { sandbox: agent.sandbox, limits: agent.limits }) };
}
