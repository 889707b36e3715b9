import type { Config } from "../config/schema.ts";
import { realPath } from "../files/real-path.ts";
import { areTooMany, PathChecker, type PathFault } from "./paths.ts";
import { applyRules, compileRules, type Rule, type Ruling, stricter } from "./rules.ts";
import { kindsOf, type ToolUse } from "./tool-use.ts";

export interface Actor {
  user: string;
  agent: string;
  workspace: string;
  cwd: string;
  /** The gateway's only user, whose agents run with the real home of the gateway's account. */
  lone?: boolean;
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

  /** A call that counts as several kinds gets the strictest of their verdicts. */
  decide(actor: Actor, call: ToolUse): Verdict {
    // A rule that allows a folder must not allow an MCP tool that uploads a file from it.
    const readings = call.onlyMentionsPaths ? [call, { ...call, paths: [] }] : [call];
    return readings
      .flatMap((reading) => kindsOf(call).map((kind) => this.#decideAs(actor, { ...reading, kind })))
      .reduce(stricter);
  }

  /** Paths are checked first, then the rules. Without a rule, reading inside the workspace is allowed. */
  #decideAs(actor: Actor, call: ToolUse): Verdict {
    if (areTooMany(call.paths)) return { action: "deny", rule: "too many paths", files: [] };
    const onlyReads = call.kind === "read" || call.kind === "search";
    const files: string[] = [];
    let readsOwnFile = false;
    for (const path of call.paths) {
      const checked = this.paths.check(actor, path, onlyReads ? "read" : "write");
      if (!checked.fault) {
        files.push(...checked.files);
        continue;
      }
      // An MCP tool may mean a file on its own server, and no rule could allow what is denied here.
      if (call.onlyMentionsPaths && checked.fault === "outside the workspace") continue;
      // An agent with no tool for reading uses a command, which the rules on commands then decide.
      const own = onlyReads || call.kind === "execute" ? this.paths.ownFile(actor, path) : undefined;
      if (!own) return deny(path, checked.fault);
      files.push(own);
      readsOwnFile = true;
    }
    if (call.cwd !== undefined) {
      const { fault } = this.paths.check(actor, call.cwd, "write");
      if (fault) return deny(call.cwd, fault);
    }

    const rules = this.#rules.filter(
      ({ kind = call.kind, agent = actor.agent, user = actor.user }) =>
        kind === call.kind && agent === actor.agent && user === actor.user,
    );
    const reading = readsOwnFile ? "read of the agent's own file" : "read inside the workspace";
    const fallback: Ruling =
      onlyReads && files.length > 0 ? { action: "allow", rule: reading } : this.#default;
    const root = realPath(actor.workspace) ?? actor.workspace;
    return { ...applyRules(rules, call, { root, files }, fallback), files };
  }
}

function deny(path: string, fault: PathFault): Verdict {
  return { action: "deny", rule: fault, files: [], denied: { path, fault } };
}
