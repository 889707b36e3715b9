import { findProgram, findSystemProgram } from "../../files/programs.ts";
import { messageOf } from "../../rpc/errors.ts";
import { bubblewrapArgs } from "./bubblewrap.ts";
import { landlockArgs, networkNamespace } from "./landlock.ts";
import { run } from "./processes/run.ts";
import { withTemp } from "./temp.ts";
import { planView, type View } from "./view.ts";

interface Backend {
  /** With `isolated`, the command gets a network namespace of its own. Throws if a program is missing. */
  prefix(isolated: boolean): Prefix;
  needs: string;
}

const BACKENDS = {
  bubblewrap: {
    prefix(isolated) {
      const command = [required("bwrap"), ...(isolated ? ["--unshare-net"] : [])];
      return (...place) => [...command, ...bubblewrapArgs(...place), "--"];
    },
    needs:
      "the bubblewrap package and user namespaces, which a container allows with the options in docs/deploy.md",
  },
  landlock: {
    prefix(isolated) {
      const namespace = isolated ? networkNamespace(required("unshare"), required("ip")) : [];
      const command = [...namespace, required("setpriv")];
      return (view) => [...command, ...landlockArgs(view, isolated || process.getuid?.() === 0), "--"];
    },
    needs: "setpriv from util-linux 2.41 or later, and Linux 6.2 or later with Landlock on",
  },
} satisfies Record<string, Backend>;

const NAMESPACE_FIX =
  "Under landlock it also needs ip from iproute2, and user namespaces. Docker's default seccomp profile forbids " +
  'those: give the container the profile that docs/deploy.md names. Or set "policy.network: open", which enforces nothing.';

const WEAKER_CHOICES = `Mend that. If your users trust each other's agents, you can write one of these instead:
  "sandbox: landlock" and "policy.network: open": an agent cannot read another user's files, but can stop their programs and the gateway, and reach their servers.
  "sandbox: off": an agent can do all that the gateway can.`;

export type Sandbox = { name: keyof typeof BACKENDS; prefix: Prefix } | { name: "off"; reasons: string[] };

/** What goes before a command to confine it. Unless `policy.network` is open, the command has no network. */
export type Prefix = (view: View, cwd: string, temp: string) => string[];

/** The first backend that really runs a program here. `isShared`: the gateway has several users. */
export async function chooseSandbox(
  wanted: keyof typeof BACKENDS | "auto" | "off",
  network: "open" | "allow" | "ask" | "deny" = "open",
  isShared = false,
): Promise<Sandbox> {
  const isolated = network !== "open";
  const usual = isShared && network === "allow" ? ", the default for several users," : "";
  const demand = `"policy.network: ${network}"${usual} needs a sandbox that gives each worker a network namespace.`;
  if (wanted === "off" && isolated) {
    throw new Error(`${demand} Remove "sandbox: off", or set "policy.network: open".`);
  }
  if (wanted === "off") return { name: "off", reasons: [] };
  const reasons: string[] = [];
  for (const name of wanted === "auto" ? candidates(isShared) : [wanted]) {
    try {
      const prefix = BACKENDS[name].prefix(isolated);
      await tryOut(prefix);
      return { name, prefix };
    } catch (error) {
      reasons.push(`${name} does not work here (${messageOf(error)}). It needs ${BACKENDS[name].needs}.`);
    }
  }
  if (isShared && wanted !== "landlock") {
    const need = "This gateway has several users, and only bubblewrap keeps their agents apart.";
    throw new Error([need, ...reasons, WEAKER_CHOICES].join("\n"));
  }
  if (isolated) throw new Error([demand, ...reasons, NAMESPACE_FIX].join(" "));
  if (wanted === "auto") return { name: "off", reasons };
  throw new Error(`${reasons.join(" ")} Mend that, or set "sandbox: auto".`);
}

/** Landlock guards what files hold. It does not stop a signal or a `chmod` that is aimed at another user. */
function candidates(isShared: boolean): (keyof typeof BACKENDS)[] {
  return isShared ? ["bubblewrap"] : ["bubblewrap", "landlock"];
}

function required(program: string): string {
  // An ordinary user's PATH often lacks the folder of ip(8).
  const file = findSystemProgram(program) ?? findProgram(program, "/usr/sbin:/sbin");
  if (!file) throw new Error(`${program} is not on PATH`);
  return file;
}

function tryOut(prefix: Prefix): Promise<unknown> {
  return withTemp((temp) => {
    const view = planView({ own: [temp], write: [], read: [], hide: [] });
    return run([...prefix(view, temp, temp), "/bin/sh", "-c", ":"], { timeout: 10_000 });
  });
}
