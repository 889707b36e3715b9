import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { ignore, onAbort } from "../../async/waiting.ts";
import { type AuditEntry, denial } from "../../audit.ts";
import type { Config } from "../../config/schema.ts";
import type { Environment } from "../../environments/environment.ts";
import { Refusal, type RpcError } from "../../rpc/errors.ts";
import type { Params } from "../../rpc/message.ts";
import { type User, userRemoved } from "../../users/user.ts";
import type { Worker } from "../../workers/worker.ts";
import type { ClientRequest } from "../client.ts";
import type { SessionContext } from "../context.ts";
import { settle } from "../files/checkout-actions.ts";
import { shuttingDown } from "../refusals.ts";
import type { Session } from "../session.ts";

/** What a hold is taken for. */
export interface Purpose {
  event: "shell" | "forward";
  /** For the audit. `title` goes before "was opened". */
  subject: { title: string } & Params;
  /** Why it is not allowed, if it is not. It is asked before the session wakes, after that, and at each reload. */
  denial(policy: Config["policy"], worker?: Worker): { rule: string; message: string } | undefined;
}

/** It lasts until it is ended, from either side. */
export interface Hold {
  readonly id: string;
  readonly worker: Worker;
  readonly environment: Environment;
  /** Aborts with the reason. */
  readonly ended: AbortSignal;
  /** `outcome` is added to the audit's record. */
  release(outcome?: Params): void;
}

interface Entry {
  purpose: Purpose;
  ending: AbortController;
  /** Absent while the session wakes. */
  hold?: Hold;
}

/** The shells and forwards that are open in one session's environment. While there is one, the session keeps its worker. */
export class Holds {
  private readonly entries = new Set<Entry>();

  constructor(
    private readonly session: Session,
    private readonly context: Pick<SessionContext, "config" | "draining" | "pools">,
  ) {}

  get size(): number {
    return this.entries.size;
  }

  /** Wakes the session if need be. The hold ends when the signal aborts. */
  async take(purpose: Purpose, signal: AbortSignal): Promise<Hold> {
    const entry: Entry = { purpose, ending: new AbortController() };
    const { ending } = entry;
    // Each connection of a forward listens.
    setMaxListeners(0, ending.signal);
    if (this.context.draining) throw shuttingDown();
    const { user } = this.session;
    if (!user) throw userRemoved();
    this.checkPolicy(purpose);
    this.entries.add(entry);
    onAbort(ending.signal, () => {
      this.entries.delete(entry);
      this.session.binding.touch();
    });
    onAbort(signal, (reason) => ending.abort(reason));
    try {
      const worker = await this.wake(user, ending.signal);
      ending.signal.throwIfAborted();
      const { environment } = worker;
      if (!environment || worker !== this.session.binding.worker) throw reasonFor(worker);
      if (worker.isRetired) throw retired();
      this.checkPolicy(purpose, worker);
      entry.hold = this.audited(entry, worker, environment);
      return entry.hold;
    } catch (error) {
      ending.abort(error);
      throw error;
    }
  }

  find(id: string): { hold: Hold; purpose: Purpose } | undefined {
    for (const { hold, purpose } of this.entries) if (hold?.id === id) return { hold, purpose };
  }

  endAll(reason: RpcError): void {
    for (const { ending } of this.entries) ending.abort(reason);
  }

  /** Ends those that the policy no longer allows, and those that would keep a worker with outdated settings. */
  review(): void {
    for (const { purpose, ending, hold } of this.entries) {
      const denied = purpose.denial(this.context.config.policy, hold?.worker);
      if (denied) ending.abort(new Refusal("policy_denied", denied.message, { rule: denied.rule }));
      else if (hold?.worker.isRetired) ending.abort(retired());
    }
  }

  /** The session has lost its worker, or left it. */
  onUnbound(): void {
    for (const { ending, hold } of this.entries) if (hold) ending.abort(reasonFor(hold.worker));
  }

  private checkPolicy({ event, subject, denial: denialOf }: Purpose, worker?: Worker): void {
    const denied = denialOf(this.context.config.policy, worker);
    if (!denied) return;
    this.session.audit(denial(event, denied.rule, subject));
    throw new Refusal("policy_denied", denied.message, { rule: denied.rule });
  }

  private async wake(user: User, signal: AbortSignal): Promise<Worker> {
    // `use` would replace a worker whose set-up is outdated, under the holds that are open.
    for (const { hold } of this.entries) if (hold) return hold.worker;
    const { session } = this;
    // Else the end of an undo or a `verify` that a crash has cut short would take the person's edits away.
    await settle(session);
    // The next prompt finds the worker as the user's usual client would have had it initialized.
    const profile = this.context.pools.get(user, session.record.agent).usualProfiles.of(user.name);
    return session.binding.use(requestOf(user, JSON.parse(profile ?? "{}"), signal), async (it) => it.worker);
  }

  private audited({ purpose, ending }: Entry, worker: Worker, environment: Environment): Hold {
    const { event, subject } = purpose;
    const openedAt = Date.now();
    const id = randomUUID();
    const audit = (action: "opened" | "closed", more?: AuditEntry["subject"]) =>
      this.session.audit({
        event,
        decision: "allow",
        by: this.session.record.owner,
        rule: event === "shell" ? "policy.shell" : "owner",
        subject: { ...subject, title: `${subject.title} was ${action}`, action, ...more },
        ...(action === "opened" ? { opening: id } : { closing: id }),
      });
    audit("opened");
    let outcome: Params | undefined;
    onAbort(ending.signal, (reason) => {
      const byGateway = reason instanceof Refusal && reason.reason !== "request_cancelled";
      audit("closed", {
        durationMs: Date.now() - openedAt,
        ...(byGateway ? { reason: reason.reason } : outcome),
      });
    });
    const release = (given?: Params) => {
      outcome = given;
      ending.abort(new Refusal("request_cancelled", "It was closed."));
    };
    return { id, worker, environment, ended: ending.signal, release };
  }
}

/** A request with no client behind it to answer the agent. */
function requestOf(user: User, initializeParams: Params, signal: AbortSignal): ClientRequest {
  const request = async (method: string) => {
    throw new Refusal("client_unavailable", `Nobody is there to answer ${method}. Go on without it.`);
  };
  const client = { uid: randomUUID(), user, initializeParams, capabilities: {}, awaySince: -Infinity };
  return { id: "", signal, client: { ...client, request, notify: ignore, notice: ignore } };
}

function reasonFor({ state, isRetired }: Worker): Refusal {
  if (state.type === "stopping") return state.reason;
  if (isRetired) return retired();
  return new Refusal(
    "environment_closed",
    "The session has left its environment for a new one. Open this again.",
  );
}

function retired(): Refusal {
  return new Refusal(
    "environment_closed",
    "The session's environment is being replaced, as after a change of the gateway's config. " +
      "Open this again, once no turn runs in the session.",
  );
}
