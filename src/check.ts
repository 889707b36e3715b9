import { realpath } from "node:fs/promises";
import { ACP } from "../client/methods.ts";
import { AUTH_REQUIRED } from "../client/wire.ts";
import { OIDC_PREFIX } from "./config/access-schema.ts";
import type { AgentConfig } from "./config/agent-schema.ts";
import { allRepositories, type Repository, repositoriesOf } from "./config/repository-schema.ts";
import type { Config } from "./config/schema.ts";
import { mapValues } from "./config/source.ts";
import type { Connection } from "./connections/connection.ts";
import { hostActorOf } from "./egress/egress.ts";
import { finish, removeTree, withTemp } from "./environments/run.ts";
import { Gateway } from "./gateway.ts";
import { launch } from "./launch/launch.ts";
import { modelRoutesOf } from "./launch/model-keys/model-routes.ts";
import { describeKeys } from "./launch/model-keys/report.ts";
import { hasSettings } from "./launch/task.ts";
import { hasOperatorCredentials } from "./launch/variables.ts";
import { isAuthRequired, messageOf, RpcError, resultOf } from "./rpc/errors.ts";
import { fieldsOf, type Params } from "./rpc/message.ts";
import { profileOf } from "./sessions/binding/setup.ts";
import { currentValue } from "./sessions/settings.ts";
import { SqliteDatabase } from "./store/sqlite/database.ts";
import { checkPrices, type PriceCheck } from "./usage/price-check.ts";
import { mayUse, type User } from "./users/user.ts";
import type { OnStep } from "./workers/progress.ts";

export interface AgentCheck {
  agent: string;
  /** What went wrong, and how to mend it. */
  fault?: string;
  program?: string;
  startMs?: number;
  mode?: unknown;
  model?: unknown;
  /** How a session comes back on a new process. */
  restore?: "resume" | "load" | "transcript";
  /** Whether each of the operator's keys is kept out of its workers. */
  keys?: string[];
  /** The hosts that its workers reach with no rule. */
  loginHosts?: string[];
  prices?: PriceCheck;
}

interface Checkup {
  sandbox: string;
  warnings: string[];
  agents: AgentCheck[];
  repositories: RepositoryCheck[];
}

export interface RepositoryCheck {
  name: string;
  /** Why its remote cannot be read. */
  fault?: string;
  /** Present if it has a forge: the account, and what keeps that from working. */
  forge?: { account?: string; faults: string[] };
  /** Each agent that was started in its environment. None if that is the same as a session's with no repository. */
  agents: { agent: string; fault?: string }[];
}

/** Takes a line about the pull of a repository's image or, with no name, of the default one. */
type OnPull = (repository: string | undefined, line: string) => void;

/** Opens one session with each agent, as a client would. The real database is left alone, so a gateway may be running. */
export function checkAgents(config: Config, onPull: OnPull = () => {}): Promise<Checkup> {
  const cold = [...config.agents].map(
    ([name, agent]) => [name, { ...agent, pool: { ...agent.pool, warm: 0 } }] as const,
  );
  const unprepared = mapValues(config.repositories, (repository) => ({ ...repository, warm: 0 }));
  return withTemp(async (scratch) => {
    const gateway = await Gateway.start(
      { ...config, agents: new Map(cold), repositories: unprepared, logLevel: "silent" },
      new SqliteDatabase(scratch),
    );
    const agents: AgentCheck[] = [];
    for (const agent of config.agents.values()) agents.push(await checkAgent(gateway, agent, onPull));
    const repositories = await checkRepositories(gateway, onPull);
    await gateway.drain(Promise.resolve());
    await gateway.closeDatabase();
    return { sandbox: gateway.launcher.sandbox, warnings: gateway.launcher.warnings, agents, repositories };
  });
}

async function checkRepositories(gateway: Gateway, onPull: OnPull): Promise<RepositoryCheck[]> {
  const { config, checkouts } = gateway;
  const all = allRepositories(config);
  const faults = all.map((repository) => checkouts.checkRemote(repository).then(() => undefined, messageOf));
  const checks: RepositoryCheck[] = [];
  for (const [index, repository] of all.entries()) {
    const { name } = repository;
    const agents: RepositoryCheck["agents"] = [];
    for (const agent of hasSettings(repository) ? config.agents.keys() : []) {
      const user = usersOf(gateway, repository.users).find(
        (each) => mayUse(each, agent) && repositoriesOf(config, each).some((own) => own.name === name),
      );
      if (!user) continue;
      const started = startIn(gateway, user, agent, name, pullsTo(onPull, name));
      agents.push({ agent, fault: await started.then(() => undefined, messageOf) });
    }
    const forge = repository.forge && (await checkForge(gateway, repository));
    checks.push({ name, fault: await faults[index], forge, agents });
  }
  return checks;
}

async function checkForge({ forges }: Gateway, repository: Repository): Promise<RepositoryCheck["forge"]> {
  try {
    const forge = await forges.of(repository);
    const faults = await forge.missingPermissions();
    return { faults, account: faults.length > 0 ? undefined : (await forge.account()).handle };
  } catch (error) {
    return { faults: [messageOf(error)] };
  }
}

/** Those whom the config names, or else one who could sign in. */
function usersOf({ config, users }: Gateway, named?: string[]): User[] {
  const names = named ?? [...config.auth.tokens.map(({ name }) => name), `${OIDC_PREFIX}check`];
  return users.lone ? [users.lone] : names.flatMap((name) => users.peek(name) ?? []);
}

/** Starts and initializes the agent as for a task, with an empty folder in place of a checkout. */
async function startIn(
  { launcher, pools }: Gateway,
  user: User,
  agent: string,
  repository: string,
  onStep: OnStep,
) {
  const pool = pools.get(user, agent);
  const task = { repository, folder: await realpath(await launcher.backend.makeTemp()), isEmpty: true };
  try {
    await pool.acquire(
      { user, profile: profileOf({}, pool.agent), task, onStep },
      new AbortController().signal,
    );
  } finally {
    await pool.stopTask(task);
    await removeTree(task.folder);
  }
}

function pullsTo(onPull: OnPull, repository?: string): OnStep {
  return (step, output) => step === "pull" && onPull(repository, output.trim());
}

async function checkAgent(gateway: Gateway, agent: AgentConfig, onPull: OnPull): Promise<AgentCheck> {
  const { config, users, launcher, connections, pools } = gateway;
  const token = config.auth.tokens.find((each) => mayUse(each, agent.name)) ?? config.auth.tokens[0];
  const user = users.lone ?? users.find(token?.name ?? `${OIDC_PREFIX}check`);
  if (!user)
    return { agent: agent.name, fault: "The config has no user to start it for. Add one under auth." };
  const { name, admin, lone, workspace } = user;
  const connection = connections.open({ user: { name, admin, lone, workspace }, agent: agent.name });
  const start = performance.now();
  try {
    if (launcher.backend.runsImages) {
      // The session takes this worker over, unless it has failed.
      const need = { user, profile: profileOf({}, agent), onStep: pullsTo(onPull) };
      (await pools.get(connection.user, agent.name).acquire(need, new AbortController().signal)).leave();
    }
    const initializeResult = await ask(connection, ACP.initialize, { protocolVersion: 1 });
    const settings = await ask(connection, ACP.newSession, { cwd: "/", mcpServers: [] });
    const worker = pools.get(connection.user, agent.name).workers.find(({ slots }) => slots.size > 0);
    const info = fieldsOf(worker?.initializeResult?.agentInfo && initializeResult.agentInfo);
    const startMs = performance.now() - start;
    await checkSignIn(gateway, agent, user);
    const routes = modelRoutesOf(agent, user, config);
    const urls = routes.map(({ url }) => url);
    return {
      agent: agent.name,
      program: [info.name, info.version].filter(Boolean).join(" "),
      startMs,
      mode: currentValue(settings, "mode"),
      model: currentValue(settings, "model"),
      restore: (["resume", "load"] as const).find((ability) => worker?.can(ability)) ?? "transcript",
      keys: describeKeys(agent, user, config, launcher.sandbox !== "off"),
      loginHosts: hostActorOf(agent, user, routes).loginHosts,
      prices: await checkPrices(settings, urls, config),
    };
  } catch (error) {
    return { agent: agent.name, fault: faultOf(error, agent) };
  }
}

/** Some agents open a session while signed out, and refuse only its first prompt, which would cost money. */
async function checkSignIn({ launcher, config }: Gateway, agent: AgentConfig, user: User): Promise<void> {
  const { statusArgs } = agent.signIn;
  if (statusArgs.length === 0 || hasOperatorCredentials(agent)) return;
  const spec = launcher.specOf({ ...agent, args: [...agent.args, ...statusArgs] }, user);
  const { environment, command, dispose } = await launch(launcher.backend, spec);
  const asked = `\`${[agent.command, ...statusArgs].join(" ")}\``;
  try {
    const { exitCode } = await finish(
      await environment.start(command),
      {},
      AbortSignal.timeout(config.timeouts.start),
    );
    if (exitCode !== 0) throw new Error(`it exited with status ${exitCode}`);
  } catch (error) {
    if (error instanceof DOMException && error.name === "TimeoutError")
      throw new Error(`It starts, but ${asked} did not say within timeouts.start if it is signed in.`);
    throw new RpcError(AUTH_REQUIRED, `${asked} fails`);
  } finally {
    await environment.close();
    await dispose();
  }
}

async function ask(connection: Connection, method: string, params: Params): Promise<Params> {
  return resultOf(JSON.parse(await connection.answer({ id: method, method, params })));
}

function faultOf(error: unknown, { credentials }: AgentConfig): string {
  if (!isAuthRequired(error)) return messageOf(error);
  const fix = credentials.length > 0 ? `Set ${credentials.join(" or ")} for the gateway, or sign` : "Sign";
  return `It starts, but is not signed in (${error.message}). ${fix} in another way that docs/agents.md gives.`;
}
