import { ACP } from "../../client/methods.ts";
import { clip, denial } from "../audit.ts";
import { isRefusedMode, isRefusedOption } from "../config/agent-schema.ts";
import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, itemsOf, type Params } from "../rpc/message.ts";
import { type HostAnswer, HostQuestions, recallHost } from "./host-questions.ts";
import { maySetMode, withoutRefusedModes } from "./modes.ts";
import { areTooMany, type FileAccess, pathDenied } from "./paths.ts";
import { type GateClient, TurnPermissions } from "./permissions.ts";
import { blockedCommand, linkedPaths } from "./prompts.ts";
import type { SessionScope } from "./session-scope.ts";

/** Every message of one session passes here, in both directions. */
export class SessionGate {
  /** Made on first use, so that an idle session holds nothing. */
  #turn: TurnPermissions | undefined;
  #hosts: HostQuestions | undefined;

  constructor(private readonly scope: SessionScope) {}

  /** Throws if a client's message must not reach the agent. */
  checkClientMessage(method: string, params: Params): void {
    // An extension can carry a prompt too, to steer a turn that is running.
    if (Array.isArray(params.prompt)) this.#checkPrompt(itemsOf(params.prompt));
    if (method === ACP.setMode) this.#checkMode(params.modeId);
    if (method !== ACP.setOption) return;
    const { agent, record } = this.scope;
    if (isRefusedOption(agent, params.configId))
      this.#refuse("option", params.configId, "unsafeConfigOptions");
    const options = itemsOf(record.details.settings.configOptions);
    if (!options.some((option) => option.id === params.configId && !maySetMode(option)))
      this.#checkMode(params.value);
  }

  /** Gives the file that a user's own read or write would open, or throws. */
  resolveFile(named: string, access: FileAccess): string {
    const { actor, policy } = this.scope;
    const checked = policy.paths.check(actor, `./${named}`, access);
    if (!checked.fault) return checked.files[0];
    this.scope.audit(denial("path", checked.fault, { path: clip(named), in: "files" }));
    throw pathDenied(actor.workspace, named, checked.fault);
  }

  mayRead(file: string): boolean {
    return !this.scope.policy.paths.check(this.scope.actor, file, "read").fault;
  }

  /** The file with its links resolved, if the agent may read it without anyone being asked. */
  allowedFile(file: string): string | undefined {
    const { action, files } = this.scope.decide({ kind: "read", paths: [file] });
    return action === "allow" ? files[0] : undefined;
  }

  /** Takes note of an agent's update, and gives it back as clients may see it. */
  observe(update: Params): Params {
    const kind = update.sessionUpdate;
    if (kind === "tool_call" || kind === "tool_call_update") this.#permissions.toolCalls.note(update);
    return kind === "config_option_update" ? this.hideModes(update) : update;
  }

  /** An agent's answer, without the modes that would be refused. */
  hideModes<T>(result: T): T {
    const { agent } = this.scope;
    const message = fieldsOf(result);
    const offersModes = message.modes || message.configOptions;
    const hasUnsafe = agent?.unsafeModes.length || agent?.unsafeConfigOptions.length;
    return offersModes && hasUnsafe ? (withoutRefusedModes(message, agent) as T) : result;
  }

  /** Forgets this turn's approvals and tool calls. */
  endTurn(): void {
    this.#turn = undefined;
    this.#hosts?.withdraw();
    this.#hosts = undefined;
  }

  /** The questions about hosts in this turn. */
  hostQuestions(clientFor: (signal: AbortSignal) => GateClient): HostQuestions {
    this.#hosts ??= new HostQuestions(this.scope, clientFor);
    return this.#hosts;
  }

  recallHost(host: string): HostAnswer | undefined {
    return recallHost(this.scope, host);
  }

  /** Resolves with the result for the agent, or throws. */
  async agentRequest(method: string, params: Params, client: GateClient): Promise<unknown> {
    if (method === ACP.requestPermission) return this.#permissions.answer(params, client);
    await this.#permissions.admit(method, params, client);
    return client.forward(params);
  }

  get #permissions(): TurnPermissions {
    this.#turn ??= new TurnPermissions(this.scope);
    return this.#turn;
  }

  #checkPrompt(prompt: Params[]): void {
    const command = blockedCommand(prompt, this.scope.agent?.blockedCommands ?? []);
    if (command !== undefined) {
      const rule = `agents.${this.scope.actor.agent}.blockedCommands`;
      this.scope.audit(denial("command", rule, { command }));
      throw new Refusal("policy_denied", `The command ${command} is refused on this gateway (${rule}).`, {
        rule,
      });
    }
    const paths = [...linkedPaths(prompt)];
    if (areTooMany(paths)) {
      throw new Refusal("invalid_params", `The prompt links too many files. Link their folder instead.`);
    }
    for (const path of paths) {
      const { actor, policy } = this.scope;
      const { action, rule, denied } = policy.decide(actor, { kind: "read", paths: [path] });
      if (action !== "deny") continue;
      this.scope.audit(denial("path", rule, { path: clip(path), in: "prompt" }));
      if (denied) throw pathDenied(actor.workspace, path, denied.fault);
      throw new Refusal("policy_denied", `${rule} denies reading ${clip(path)}. Remove the link.`, { rule });
    }
  }

  #checkMode(mode: unknown): void {
    // An agent in JavaScript may take ["name"] for "name".
    if (typeof mode === "object") throw new Refusal("invalid_params", "Give the mode or value as a string.");
    if (isRefusedMode(this.scope.agent, mode)) this.#refuse("mode", mode, "unsafeModes");
  }

  #refuse(what: "mode" | "option", mode: unknown, list: string): never {
    const key = `agents.${this.scope.actor.agent}`;
    const rule = `${key}.${list}`;
    this.scope.audit(denial("mode", rule, { mode: clip(String(mode)) }));
    const message = `The ${what} ${clip(String(mode))} skips permission requests. An operator can list it in ${key}.allowModes.`;
    throw new Refusal("policy_denied", message, { rule });
  }
}
