import type { Config } from "../config/schema.ts";
import type { Call } from "./call.ts";
import { areTooMany, PathChecker, type PathFault } from "./paths.ts";
import { realPath } from "./real-path.ts";
import { applyRules, compileRules, type Rule, type Ruling } from "./rules.ts";

export interface Caller {
  user: string;
  agent: string;
  workspace: string;
  cwd: string;
}

export interface Verdict extends Ruling {
  /** The call's paths, resolved. */
  files: string[];
  denied?: { path: string; fault: PathFault };
}

const compiled = new WeakMap<Config, Policy>();

/** One config's policy, ready to decide calls. */
export class Policy {
  readonly paths: PathChecker;
  readonly #rules: Rule[];
  readonly #default: Ruling;

  static of(config: Config): Policy {
    const policy = compiled.get(config) ?? new Policy(config);
    compiled.set(config, policy);
    return policy;
  }

  private constructor(config: Config) {
    this.paths = new PathChecker(config);
    this.#rules = compileRules(config.policy);
    this.#default = { action: config.policy.default, rule: "policy.default" };
  }

  /** Paths are checked first, then the rules. Without a rule, reading inside the workspace is allowed. */
  decide(caller: Caller, call: Call): Verdict {
    if (areTooMany(call.paths)) return { action: "deny", rule: "too many paths", files: [] };
    const onlyReads = call.kind === "read" || call.kind === "search";
    const files: string[] = [];
    for (const path of call.paths) {
      const checked = this.paths.check(caller, path, onlyReads ? "read" : "write");
      if (checked.fault) return deny(path, checked.fault);
      files.push(...checked.files);
    }
    if (call.cwd !== undefined) {
      const { fault } = this.paths.check(caller, call.cwd, "write");
      if (fault) return deny(call.cwd, fault);
    }

    const rules = this.#rules.filter(
      ({ kind = call.kind, agent = caller.agent, user = caller.user }) =>
        kind === call.kind && agent === caller.agent && user === caller.user,
    );
    const fallback: Ruling =
      onlyReads && files.length > 0 ? { action: "allow", rule: "read inside the workspace" } : this.#default;
    const root = realPath(caller.workspace) ?? caller.workspace;
    return { ...applyRules(rules, call, { root, files }, fallback), files };
  }
}

function deny(path: string, fault: PathFault): Verdict {
  return { action: "deny", rule: fault, files: [], denied: { path, fault } };
}
