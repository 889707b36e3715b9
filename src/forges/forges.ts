import { type ForgeConfig, forgeAddressOf } from "../config/forge-schema.ts";
import type { Repository } from "../config/repository-schema.ts";
import { Refusal } from "../rpc/errors.ts";
import type { Forge } from "./forge.ts";
import type { ForgeHttp } from "./http.ts";

/** What an adapter is given. */
export interface ForgeAccess {
  apiUrl: string;
  project: string;
  /** Empty where `app` takes its place. */
  token: string;
  app?: ForgeConfig["app"];
  http: ForgeHttp;
}

/** Each is loaded only when a repository is on such a forge. */
const ADAPTERS: Record<ForgeConfig["type"], () => Promise<new (access: ForgeAccess) => Forge>> = {
  gitea: async () => (await import("./gitea.ts")).Gitea,
  github: async () => (await import("./github.ts")).GitHub,
  gitlab: async () => (await import("./gitlab.ts")).GitLab,
};

/** Makes each repository's adapter at its first use, and again after a reload. */
export class Forges {
  private readonly adapters = new WeakMap<ForgeConfig, Promise<Forge>>();
  /** One for each account, since a forge limits all of an account's requests together. */
  private readonly connections = new Map<string, Promise<ForgeHttp>>();

  constructor(private readonly stopped: AbortSignal) {}

  of(repository: Repository): Promise<Forge> {
    const config = forgeOf(repository);
    const adapter = this.adapters.get(config) ?? this.newAdapter(repository, config);
    this.adapters.set(config, adapter);
    return adapter;
  }

  /** The password for git, if the config gives one or a way to one. */
  async gitToken(repository: Repository): Promise<string | undefined> {
    return repository.forge?.app ? (await this.of(repository)).gitToken() : repository.token;
  }

  /** How far the forge's clock was ahead of this machine's, at its latest answer. */
  async clockOffset(repository: Repository): Promise<number> {
    return (await this.connectionOf(repository)).clockOffset;
  }

  private async newAdapter(repository: Repository, config: ForgeConfig): Promise<Forge> {
    const { url, token = "" } = repository;
    const [Adapter, http] = await Promise.all([ADAPTERS[config.type](), this.connectionOf(repository)]);
    return new Adapter({ ...forgeAddressOf(url, config), token, app: config.app, http });
  }

  private connectionOf(repository: Repository): Promise<ForgeHttp> {
    const { url, token } = repository;
    const config = forgeOf(repository);
    const key = JSON.stringify([forgeAddressOf(url, config).apiUrl, token, config.app?.id]);
    const connection =
      this.connections.get(key) ??
      import("./http.ts").then(({ ForgeHttp }) => new ForgeHttp(token, this.stopped));
    this.connections.set(key, connection);
    return connection;
  }
}

/** Throws if it has none. */
export function forgeOf({ name, forge }: Repository): ForgeConfig {
  if (forge) return forge;
  const message = `The repository "${name}" has no forge. Push a branch, or ask the operator to add repositories.${name}.forge.`;
  throw new Refusal("no_forge", message);
}
