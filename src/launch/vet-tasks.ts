import { parseHost } from "../config/host.ts";
import type { Config } from "../config/schema.ts";
import { secretsOfRepository } from "./task.ts";
import { SECRET_NAME, SHORTEST_SECRET } from "./variables.ts";

/** Like `vet`, for the repositories. `canIsolate`: this host can give a task a loopback of its own. */
export function vetTasks(config: Config, canIsolate: boolean): string[] {
  if (canIsolate) return shortSecrets(config);
  checkSharedPorts(config);
  const starts = Object.entries(config.repositories)
    .filter(([, { start }]) => start)
    .map(
      ([name]) =>
        `All tasks share this machine's loopback, so the servers of repositories.${name}.start meet on their ports, ` +
        "also those of an agent and its verify. Have it use Unix sockets in $TMPDIR, or use a sandbox.",
    );
  return [...starts, ...shortSecrets(config)];
}

function checkSharedPorts({ repositories }: Config): void {
  const first = new Map<string, { name: string; host: string }>();
  for (const [name, { forward }] of Object.entries(repositories)) {
    for (const [port, target] of Object.entries(forward)) {
      const host = JSON.stringify(parseHost(target));
      const other = first.get(port) ?? { name, host };
      first.set(port, other);
      if (other.host === host) continue;
      throw new Error(
        `The repositories "${other.name}" and "${name}" forward port ${port} to different hosts, and all tasks share ` +
          "this machine's loopback. Give one of them another port, or use a sandbox.",
      );
    }
  }
}

function shortSecrets(config: Config): string[] {
  return Object.entries(config.repositories).flatMap(([name, repository]) => {
    const short = secretsOfRepository(config, name).filter(
      ({ length }) => length > 0 && length < SHORTEST_SECRET,
    );
    return (["env", "setupEnv"] as const).flatMap((key) =>
      Object.entries(repository[key])
        .filter(([variable, value]) => SECRET_NAME.test(variable) && short.includes(value))
        .map(
          ([variable]) =>
            `repositories.${name}.${key}.${variable} has fewer than ${SHORTEST_SECRET} characters, so it is not ` +
            "removed from output. If it is a secret, choose a longer one.",
        ),
    );
  });
}
