import { existsSync } from "node:fs";
import { auditRecordOf, clip, denial } from "../audit.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf } from "../rpc/message.ts";
import type { User } from "../users/user.ts";
import { decideMcpServer } from "./mcp.ts";
import { pathDenied } from "./paths.ts";
import { Policy } from "./policy.ts";
import { SessionGate } from "./session-gate.ts";
import { type PolicyContext, SessionScope, type SessionSubject } from "./session-scope.ts";

interface Setup {
  cwd: string;
  additionalDirectories?: string[];
  mcpServers?: unknown[];
}

const MAX_SETUP_ITEMS = 100;

/** The way in to the policy: it checks how a session is set up, and makes the gate for its messages. */
export class Gate {
  constructor(private readonly context: PolicyContext) {}

  /** `/` is the user's workspace, and a relative path starts there. The folder need not exist. */
  resolveCwd(user: User, cwd: string, agent?: string): string {
    const { workspace } = user;
    const { paths } = Policy.of(this.context.config);
    const checked = paths.check({ workspace, cwd: workspace }, cwd === "/" ? "." : cwd, "write");
    if (!checked.fault) return checked.files[0];
    const entry = denial("path", checked.fault, { path: clip(cwd), in: "cwd" });
    this.context.audit(auditRecordOf({ owner: user.name, agent }, entry));
    throw pathDenied(workspace, cwd, checked.fault);
  }

  /** For each time a session is made, loaded or restored. Gives its folders resolved, or throws. */
  checkSetup(user: User, agent: string, setup: Setup): { cwd: string; additionalDirectories: string[] } {
    const directories = setup.additionalDirectories ?? [];
    const servers = setup.mcpServers ?? [];
    if (directories.length > MAX_SETUP_ITEMS || servers.length > MAX_SETUP_ITEMS) {
      const message = `A session takes up to ${MAX_SETUP_ITEMS} additional directories, and as many MCP servers.`;
      throw new Refusal("invalid_params", message);
    }
    const cwd = this.#existingFolder(user, agent, setup.cwd);
    const additionalDirectories = directories.map((each) => this.#existingFolder(user, agent, each));
    for (const server of servers) this.#checkMcpServer(user, agent, server);
    return { cwd, additionalDirectories };
  }

  forSession(subject: SessionSubject): SessionGate {
    return new SessionGate(new SessionScope(this.context, subject));
  }

  #existingFolder(user: User, agent: string, named: string): string {
    const folder = this.resolveCwd(user, named, agent);
    if (existsSync(`${folder}/.`)) return folder;
    const message = `${clip(named)} is not a folder. Name one that exists in your workspace, ${user.workspace}.`;
    throw new Refusal("invalid_params", message, { workspace: user.workspace });
  }

  #checkMcpServer(user: User, agent: string, server: unknown): void {
    const { allowed, rule, subject } = decideMcpServer(this.context.config.policy, fieldsOf(server));
    const entry = {
      event: "mcp",
      decision: allowed ? "allow" : "deny",
      by: "policy",
      rule,
      subject,
    } as const;
    this.context.audit(auditRecordOf({ owner: user.name, agent }, entry));
    if (allowed) return;
    const message = `The MCP server "${subject.name}" matches nothing in ${rule}. Leave it out, or have an operator list it there.`;
    throw new Refusal("policy_denied", message, { rule });
  }
}
