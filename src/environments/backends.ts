import { messageOf } from "../rpc/errors.ts";
import type { EngineSettings } from "./containers/engine.ts";
import type { Backend, LocalBackend } from "./environment.ts";
import { unconfined } from "./local/backend.ts";
import { bubblewrap } from "./local/bubblewrap.ts";
import { landlock } from "./local/landlock.ts";
import { outputOf, withTemp } from "./run.ts";

/** By the name that `sandbox` has in the config. `create` throws if a program is missing. */
export const BACKENDS = {
  bubblewrap: {
    create: bubblewrap,
    needs:
      "the bubblewrap package and user namespaces, which a container allows with the options in docs/deploy.md",
  },
  landlock: {
    create: landlock,
    needs: "setpriv from util-linux 2.41 or later, and Linux 6.2 or later with Landlock on",
  },
} satisfies Record<string, { create(isolatesNetwork: boolean): LocalBackend; needs: string }>;

const NAMESPACE_FIX =
  "Under landlock it also needs ip from iproute2, and user namespaces. Docker's default seccomp profile forbids " +
  'those: give the container the profile that docs/deploy.md names. Or set "policy.network: open", which enforces nothing.';

const WEAKER_CHOICES = `Mend that. If your users trust each other's agents, you can write one of these instead:
  "sandbox: landlock" and "policy.network: open": an agent cannot read another user's files, but can stop their programs and the gateway, and reach their servers.
  "sandbox: off": an agent can do all that the gateway can.`;

/**
 * The first backend that really runs a program here. `isShared`: the gateway has several users.
 * `reasons` say why those before it did not.
 */
export async function chooseBackend(
  wanted: keyof typeof BACKENDS | "auto" | "off",
  network: "open" | "allow" | "ask" | "deny" = "open",
  isShared = false,
): Promise<{ backend: LocalBackend; reasons: string[] }> {
  const isolated = network !== "open";
  const usual = isShared && network === "allow" ? ", the default for several users," : "";
  const demand = `"policy.network: ${network}"${usual} needs a sandbox that gives each worker a network namespace.`;
  if (wanted === "off" && isolated) {
    throw new Error(`${demand} Remove "sandbox: off", or set "policy.network: open".`);
  }
  if (wanted === "off") return { backend: unconfined, reasons: [] };
  const reasons: string[] = [];
  for (const name of wanted === "auto" ? candidates(isShared) : [wanted]) {
    try {
      const backend = BACKENDS[name].create(isolated);
      await tryOut(backend);
      return { backend, reasons };
    } catch (error) {
      reasons.push(`${name} does not work here (${messageOf(error)}). It needs ${BACKENDS[name].needs}.`);
    }
  }
  if (isShared && wanted !== "landlock") {
    const need = "This gateway has several users, and only bubblewrap keeps their agents apart.";
    throw new Error([need, ...reasons, WEAKER_CHOICES].join("\n"));
  }
  if (isolated) throw new Error([demand, ...reasons, NAMESPACE_FIX].join(" "));
  if (wanted === "auto") return { backend: unconfined, reasons };
  throw new Error(`${reasons.join(" ")} Mend that, or set "sandbox: auto".`);
}

/** The engines, by their names in the config. Their clients are large, so each is loaded only where it is used. */
const ENGINES = {
  docker: () => import("./containers/docker/engine.ts"),
  kubernetes: () => import("./containers/kubernetes/engine.ts"),
};

export function isEngine(name: string): name is keyof typeof ENGINES {
  return name in ENGINES;
}

/** Throws if the engine does not answer, or the gateway's own git cannot be confined. */
export async function chooseEngine(name: keyof typeof ENGINES, settings: EngineSettings): Promise<Backend> {
  if (process.platform !== "linux")
    throw new Error(
      `"sandbox: ${name}" needs a gateway on Linux, whose Node the containers run. Use the gateway's image.`,
    );
  const [{ backend: local, reasons }, { createEngine }, { containerBackend }] = await Promise.all([
    chooseBackend("auto"),
    ENGINES[name](),
    import("./containers/backend.ts"),
  ]);
  if (local === unconfined) {
    const need = `"sandbox: ${name}" also needs bubblewrap or Landlock, to confine the gateway's own git.`;
    throw new Error([need, ...reasons].join("\n"));
  }
  return containerBackend(await createEngine(settings), local, settings);
}

/** The same sandbox with an isolated network, if that works here. */
export async function withOwnLoopback({ name }: Backend): Promise<Backend | undefined> {
  if (name !== "bubblewrap" && name !== "landlock") return undefined;
  return chooseBackend(name, "allow").then(
    ({ backend }) => backend,
    () => undefined,
  );
}

/** Landlock guards what files hold. It does not stop a signal or a `chmod` that is aimed at another user. */
function candidates(isShared: boolean): (keyof typeof BACKENDS)[] {
  return isShared ? ["bubblewrap"] : ["bubblewrap", "landlock"];
}

function tryOut(backend: LocalBackend): Promise<unknown> {
  return withTemp((temp) => {
    const spec = { files: { own: [temp], write: [], read: [], hide: [], temp }, cwd: "/", variables: {} };
    return outputOf({ backend, spec, command: ["/bin/sh", "-c", ":"] }, 10_000);
  });
}
