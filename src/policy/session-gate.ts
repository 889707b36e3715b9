import { Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import { clip, denial } from "./audit.ts";
import { itemsOf } from "./loose.ts";
import { maySetMode, withoutModes } from "./modes.ts";
import { areTooMany, pathDenied } from "./paths.ts";
import { type GateClient, TurnPermissions } from "./permissions.ts";
import { blockedCommand, linkedPaths } from "./prompts.ts";
import type { SessionScope } from "./session-scope.ts";

/** Every message of one session passes here, in both directions. */
export class SessionGate {
  /** Made on first use, so that an idle session holds nothing. */
  #turn: TurnPermissions | undefined;
  /** Ids of the config options that are known not to set the mode. */
  #otherOptions: unknown[] | undefined;

  constructor(private readonly scope: SessionScope) {}

  /** Throws if a client's message must not reach the agent. */
  checkClientMessage(method: string, params: Params): void {
    // An extension can carry a prompt too, to steer a turn that is running.
    if (Array.isArray(params.prompt)) this.#checkPrompt(itemsOf(params.prompt));
    if (method === "session/set_mode") this.#checkMode(params.modeId);
    if (method === "session/set_config_option" && !this.#otherOptions?.includes(params.configId)) {
      this.#checkMode(params.value);
    }
  }

  /** Takes note of an agent's update, and gives it back as clients may see it. */
  observe(update: Params): Params {
    const kind = update.sessionUpdate;
    if (kind === "tool_call" || kind === "tool_call_update") this.#permissions.toolCalls.note(update);
    return kind === "config_option_update" ? this.hideModes(update) : update;
  }

  /** An agent's answer, without the modes that would be refused. */
  hideModes<T>(result: T): T {
    const refused = this.scope.refusedModes;
    const message = fieldsOf(result);
    if (Array.isArray(message.configOptions)) {
      this.#otherOptions = itemsOf(message.configOptions).flatMap((each) =>
        maySetMode(each) ? [] : [each.id],
      );
    }
    const offersModes = message.modes || message.configOptions;
    return offersModes && refused.length > 0 ? (withoutModes(message, refused) as T) : result;
  }

  /** Forgets this turn's approvals and tool calls. */
  endTurn(): void {
    this.#turn = undefined;
  }

  /** Resolves with the result for the agent, or throws. */
  async agentRequest(method: string, params: Params, client: GateClient): Promise<unknown> {
    if (method === "session/request_permission") return this.#permissions.answer(params, client);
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
      const rule = `agents.${this.scope.caller.agent}.blockedCommands`;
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
      const { caller, policy } = this.scope;
      const { action, rule, denied } = policy.decide(caller, { kind: "read", paths: [path] });
      if (action !== "deny") continue;
      this.scope.audit(denial("path", rule, { path: clip(path), in: "prompt" }));
      if (denied) throw pathDenied(caller.workspace, path, denied.fault);
      throw new Refusal("policy_denied", `${rule} denies reading ${clip(path)}. Remove the link.`, { rule });
    }
  }

  #checkMode(mode: unknown): void {
    // An agent in JavaScript may take ["name"] for "name".
    if (typeof mode === "object") throw new Refusal("invalid_params", "Give the mode or value as a string.");
    if (!this.scope.refusedModes.includes(mode)) return;
    const key = `agents.${this.scope.caller.agent}`;
    const rule = `${key}.unsafeModes`;
    this.scope.audit(denial("mode", rule, { mode }));
    const message = `The mode ${mode} skips permission requests. An operator can list it in ${key}.allowModes.`;
    throw new Refusal("policy_denied", message, { rule });
  }
}
