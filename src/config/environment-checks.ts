import type { AgentConfig } from "./agent-schema.ts";
import type { Problem } from "./error.ts";
import { presetsAsWritten } from "./presets.ts";
import type { Settings } from "./schema.ts";

const ENGINES: string[] = ["docker", "kubernetes"];

/** Finds what a repository asks of its environment, and the sandbox or an agent cannot give. */
export function* unusableEnvironments({ repositories, sandbox, agents }: Settings): Generator<Problem> {
  const all = Object.entries(repositories);
  const owners = all.some(([, { env }]) => Object.keys(env).length > 0)
    ? ownersOfVariables(agents)
    : undefined;
  for (const [name, { image, limits, env }] of all) {
    const at = (...path: string[]) => ["repositories", name, ...path];
    if (!ENGINES.includes(sandbox)) {
      const message = 'This needs a container. Set "sandbox" to docker or kubernetes, or remove this key.';
      if (image !== undefined) yield { path: at("image"), message };
      if (limits.cpus !== undefined) yield { path: at("limits", "cpus"), message };
    }
    for (const variable of Object.keys(env)) {
      const agent = owners?.get(variable);
      if (agent === undefined) continue;
      yield {
        path: at("env", variable),
        message:
          `The agent "${agent}" runs in the same environment, and takes its login or settings from this variable. ` +
          "Set it in the script that needs it.",
      };
    }
  }
}

/** For each variable that signs an agent in, leads it to the gateway or makes it ask, that agent's name. */
function ownersOfVariables(agents: Settings["agents"]): Map<string, string> {
  const presets = presetsAsWritten();
  const pairs = Object.entries(agents).flatMap(([name, agent]) => {
    const preset = presets.find((each) => each.name === agent.preset);
    return [...Object.keys(preset?.env ?? {}), ...variablesOfLogin(agent)].map(
      (each) => [each, name] as const,
    );
  });
  return new Map(pairs);
}

function variablesOfLogin(agent: Omit<AgentConfig, "name">): string[] {
  const { credentials, modelKeys, envWithCredentials, signIn, home, env } = agent;
  const sections = [
    envWithCredentials,
    ...Object.values(signIn.env),
    typeof home.own === "object" ? home.own.env : {},
  ];
  return [
    ...credentials,
    ...sections.flatMap(Object.keys),
    ...Object.keys(env).filter((name) => /\{model(Url|Key)\}/.test(env[name] ?? "")),
    ...modelKeys.flatMap(({ variable, urlVariable, proxyVariable, settings, env = {} }) =>
      [variable, urlVariable, proxyVariable?.name, settings?.overlay, ...Object.keys(env)].flatMap(
        (name) => name ?? [],
      ),
    ),
  ];
}
