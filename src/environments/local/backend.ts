import { findSystemProgram } from "../../files/programs.ts";
import type { EnvironmentSpec, Files, Limits, LocalBackend } from "../environment.ts";
import { GUEST_FILES } from "../guest/files.ts";
import { LocalEnvironment, type Prefixes } from "./environment.ts";
import { helper } from "./processes/helper.ts";
import { makeTemp } from "./temp.ts";
import { planView, type View } from "./view.ts";

// The kernel sends SIGXCPU at the soft limit, which names the cause, and SIGKILL at the hard one.
export const CPU_GRACE_SECONDS = 2;

/** What sets one local backend apart from the others. */
export interface Sandbox extends Pick<LocalBackend, "name" | "isolatesNetwork" | "canMask"> {
  /** What goes before a command to give it this view. */
  prefixes?(view: View, cwd: string, temp: string): Prefixes;
}

/** Runs programs as processes of this machine, each behind the sandbox's prefixes. */
export function localBackend({ prefixes, ...abilities }: Sandbox): LocalBackend {
  const prefixesOf = ({ files, cwd, lastsUntil, limits = {} }: EnvironmentSpec): Prefixes => {
    const view = files && prefixes && planView(lastsUntil ? withGuest(files) : files);
    const { outer = [], inner = [] } = (view && prefixes(view, cwd, files.temp)) ?? {};
    return { outer, inner: [...inner, ...limitsPrefix(limits)] };
  };
  return {
    ...abilities,
    runsImages: false,
    get local() {
      return this;
    },
    makeTemp,
    commandLine(spec, command) {
      const { outer, inner } = prefixesOf(spec);
      return [...outer, ...inner, ...command];
    },
    open: async (spec, hooks = {}) =>
      new LocalEnvironment(spec, prefixesOf(spec), abilities.isolatesNetwork, hooks),
    wasInterruptedSince: (time) => helper.interruptedAt >= time,
  };
}

/** For `sandbox: off`, and for the gateway's own tools. */
export const unconfined = localBackend({ name: "off", isolatesNetwork: false, canMask: false });

function withGuest(files: Files): Files {
  return { ...files, tools: [...(files.tools ?? []), process.execPath, ...GUEST_FILES] };
}

function limitsPrefix({ cpu, openFiles }: Limits): string[] {
  const seconds = cpu === undefined ? undefined : Math.max(1, Math.ceil(cpu / 1000));
  const limits = [
    // SIGXCPU would leave a core file in the workspace.
    ...(seconds ? [`--cpu=${seconds}:${seconds + CPU_GRACE_SECONDS}`, "--core=0"] : []),
    ...(openFiles ? [`--nofile=${openFiles}`] : []),
  ];
  return limits.length > 0 ? [findSystemProgram("prlimit") ?? "prlimit", ...limits, "--"] : [];
}
