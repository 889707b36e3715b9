import { repositoriesOf } from "../../config/repository-schema.ts";
import { mayUse } from "../../users/user.ts";
import type { CheckoutContext } from "../context.ts";

/**
 * All in the config that a user's checkout is made from, as plain data to compare. Undefined if the user may have
 * none that is warm.
 */
export function recipeOf(
  { config, users, launcher }: Pick<CheckoutContext, "config" | "users" | "launcher">,
  names: { user: string; repository: string; agent: string },
): object | undefined {
  const user = users.peek(names.user);
  const agent = config.agents.get(names.agent);
  const repository = user && repositoriesOf(config, user).find(({ name }) => name === names.repository);
  if (!user || !agent || !repository?.warm || !mayUse(user, agent.name)) return undefined;
  const { url, image, env, setupEnv, setup, start, forward, pushBranches } = repository;
  return {
    repository: { url, image, env, setupEnv, setup, start, forward, pushBranches },
    user: { workspace: user.workspace, lone: user.lone, git: user.git },
    sandbox: {
      backend: launcher.sandbox,
      containers: config.containers,
      paths: agent.sandbox,
      PATH: agent.env.PATH,
    },
  };
}
