import type { AgentConfig } from "../../config/agent-schema.ts";
import type { Config } from "../../config/schema.ts";
import type { User } from "../../users/user.ts";
import { variablesOf } from "../variables.ts";
import { modelRoutesOf } from "./model-routes.ts";
import { withStandIns } from "./stand-ins.ts";

/** For the operator: a line on each of their credentials for an agent, and on whether its workers get it. */
export function describeKeys(agent: AgentConfig, user: User, config: Config, isConfined: boolean): string[] {
  const modelRoutes = modelRoutesOf(agent, user, config);
  const given = { env: variablesOf(agent), files: agent.home.files };
  const { env, files } = withStandIns(given, { port: 0, key: "", modelRoutes });
  const places = Object.entries({ ...env, args: agent.args, "home.files": files });

  const proxied = modelRoutes.map(({ key, url, entry, isUnused }) => {
    const name = agent.modelApi ? "modelApi.key" : entry?.variable;
    const use = isUnused ? "the agent uses its own login" : `the gateway calls ${url.host}`;
    const [copy] = places.find(([, value]) => JSON.stringify(value).includes(key)) ?? [];
    if (copy) return `${name} is NOT kept out, since ${copy} holds it too; ${use}`;
    return isConfined
      ? `${name} is kept out; ${use}`
      : `${name} is not given to it, but with no sandbox it can read the gateway's; ${use}`;
  });
  const passed = agent.credentials
    .filter((name) => env[name] && !modelRoutes.some(({ entry }) => entry?.variable === name))
    .map((name) => `${name} is NOT kept out: ${reasonFor(name, agent)}`);
  const lines = [...proxied, ...passed];
  if (lines.length > 0) return lines;
  return [
    agent.preset ? "it is given no key" : "it has no modelApi, so it gets any key that its config names",
  ];
}

function reasonFor(variable: string, { modelApi, modelKeys }: AgentConfig): string {
  if (modelApi === "off") return "modelApi is off";
  if (modelKeys.length === 0) return "the agent has no modelApi";
  const file = modelKeys.find((entry) => entry.variable === variable)?.settings?.file;
  return file && !modelApi
    ? `~/${file} names a base URL. Move that to the gateway's environment`
    : "the gateway cannot make calls with such a login";
}
