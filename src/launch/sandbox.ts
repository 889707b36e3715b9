import { execa } from "execa";
import type { Config } from "../config/schema.ts";
import { bubblewrapArgs } from "./bubblewrap.ts";
import { removeTree } from "./home.ts";
import { landlockArgs } from "./landlock.ts";
import { findSystemProgram } from "./locate.ts";
import { makeTemp } from "./temp.ts";
import { planView, type View } from "./view.ts";

const BACKENDS = {
  bubblewrap: {
    program: "bwrap",
    args: bubblewrapArgs,
    needs: "the bubblewrap package, and user namespaces, which containers usually forbid",
  },
  landlock: {
    program: "setpriv",
    args: landlockArgs,
    needs: "setpriv from util-linux 2.41 or later, and Linux 6.2 or later with Landlock on",
  },
};

export type Sandbox = { name: keyof typeof BACKENDS; prefix: Prefix } | { name: "off"; reasons: string[] };

/** What goes before a command to confine it. */
type Prefix = (view: View, cwd: string, temp: string) => string[];

/** The first backend that really runs a program here. */
export async function chooseSandbox(wanted: Config["sandbox"]): Promise<Sandbox> {
  if (wanted === "off") return { name: "off", reasons: [] };
  const reasons: string[] = [];
  for (const name of wanted === "auto" ? (["bubblewrap", "landlock"] as const) : [wanted]) {
    const { program, args, needs } = BACKENDS[name];
    const file = findSystemProgram(program);
    const prefix: Prefix = (...place) => [file ?? program, ...args(...place), "--"];
    const fault = file ? await faultOf(prefix) : `${program} is not on PATH`;
    if (!fault) return { name, prefix };
    reasons.push(`${name} does not work here (${fault}). It needs ${needs}.`);
  }
  if (wanted === "auto") return { name: "off", reasons };
  throw new Error(`${reasons.join(" ")} Mend that, or set "sandbox: auto".`);
}

async function faultOf(prefix: Prefix): Promise<string | undefined> {
  const temp = await makeTemp();
  try {
    const view = planView({ own: [temp], write: [], read: [], hide: [] });
    const [program = "", ...args] = [...prefix(view, temp, temp), "/bin/sh", "-c", ":"];
    const result = await execa(program, args, { reject: false, stdin: "ignore", timeout: 10_000 });
    if (!result.failed) return undefined;
    return result.stderr.split("\n")[0] || `${program} ended with ${result.signal ?? result.exitCode}`;
  } finally {
    await removeTree(temp);
  }
}
