import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { Params } from "../rpc/message.ts";
import { ignore } from "../rpc/waiting.ts";
import type { Services } from "../services.ts";
import type { SessionDetails, SessionRecord } from "../store/sessions.ts";
import type { User } from "../users/user.ts";
import type { Pools } from "../workers/pools.ts";
import { parentIdOf } from "./child-ids.ts";
import type { Call } from "./client.ts";
import type { Fork } from "./open.ts";
import { checkSessionQuota } from "./quotas.ts";
import { busy, sessionNotFound, shuttingDown } from "./refusals.ts";
import { Session } from "./session.ts";
import { type Setup, splitSetup } from "./setup.ts";

/** A session stays in memory this long after it was looked up, so that no request outlives its object. */
const LOOKUP_GRACE = 60_000;
const EXPIRED_PER_SWEEP = 200;
const SESSION_ID = /^[0-9a-f-]{36}$/;

export interface SetupParams extends Params {
  cwd: string;
  additionalDirectories?: string[];
  mcpServers?: Params[];
}

/** Makes, finds and deletes sessions, and holds the ones that are in use. */
export class Sessions {
  private readonly inMemory = new Map<string, Session>();
  private readonly secrets = new Map<string, Setup["secret"]>();
  private expiring?: Promise<void>;

  constructor(
    private readonly services: Services,
    private readonly pools: Pools,
  ) {}

  loaded(): IterableIterator<Session> {
    return this.inMemory.values();
  }

  /** The session if it is in memory, whoever owns it. */
  peek(id: string): Session | undefined {
    return this.inMemory.get(id);
  }

  /** One of the user's own sessions or, with `asAdmin` and an admin, anyone's. */
  async find(user: User, id: string, { asAdmin = false } = {}): Promise<Session | undefined> {
    const { store, cluster } = this.services;
    const parentId = parentIdOf(id);
    const known = this.inMemory.get(parentId)?.record;
    const record = known ?? (SESSION_ID.test(parentId) ? await store.sessions.get(parentId) : undefined);
    if (!record || !(record.owner === user.name || (asAdmin && user.admin))) return undefined;
    const session = this.hold(record);
    if (!cluster || session.writer) return session;
    if (known && !(await session.log.refresh())) {
      this.forget(session);
      return undefined;
    }
    if (session.record.state === "running") await cluster.approvals.mirror(session);
    return session;
  }

  async open(user: User, id: string, options?: { asAdmin: boolean }): Promise<Session> {
    const session = await this.find(user, id, options);
    if (!session) throw sessionNotFound();
    return session;
  }

  async create(
    call: Call,
    agent: AgentConfig,
    params: SetupParams,
    source?: Session,
    fork?: Fork,
  ): Promise<Session> {
    const { store, gate, draining } = this.services;
    const { user } = call.client;
    if (draining) throw shuttingDown();
    const { cwd, additionalDirectories } = gate.checkSetup(user, agent.name, params);
    const { stored, secret } = splitSetup(
      { ...params, ...(params.additionalDirectories && { additionalDirectories }) },
      agent,
    );
    const details: SessionDetails = {
      setup: stored,
      secrets: this.secretsNeeded(user, agent, secret),
      offer: source?.details.offer ?? {},
      memory: source?.details.memory ?? "empty",
      remembered: [],
    };
    const id = randomUUID();
    await store.sessions.create({ id, owner: user.name, agent: agent.name, cwd, details });
    if (source && fork?.cursorId == null) await store.log.copy(source.record, id);
    const session = await this.open(user, id);
    try {
      await checkSessionQuota(store.sessions, user);
      this.keepSecret(session, secret);
      await session.residence.use(call, async () => {}, fork);
      session.logger.info({ connection: call.client.uid }, "session created");
      return session;
    } catch (error) {
      await this.delete(session).catch(ignore);
      throw error;
    }
  }

  fork(call: Call, source: Session, params: SetupParams): Promise<Session> {
    if (source.turn) throw busy();
    const { agent } = this.pools.get(call.client.user, source.record.agent);
    return source.residence.use(call, (seat) => {
      // One may have started while the source was being restored.
      if (source.turn) throw busy();
      return this.create(call, agent, params, source, { source: seat, cursorId: params.cursorId });
    });
  }

  /** Takes the set-up that comes with a load or resume. A client that names no MCP server keeps the session's. */
  async renew(user: User, session: Session, params: SetupParams): Promise<void> {
    const { gate, config } = this.services;
    const { additionalDirectories } = gate.checkSetup(user, session.record.agent, params);
    const agent = config.agents.get(session.record.agent);
    if (!agent) return;
    const { stored, secret } = splitSetup(params, agent);
    const hasServers = Boolean(params.mcpServers?.length);
    const setup = {
      ...session.details.setup,
      ...(hasServers && { mcpServers: stored.mcpServers }),
      ...(additionalDirectories.length > 0 && { additionalDirectories }),
    };
    const next = {
      mcpServers: (hasServers ? secret : session.secret).mcpServers,
      _meta: secret._meta ?? session.secret._meta,
    };
    const asBefore = { mcpServers: session.secret.mcpServers, _meta: session.secret._meta };
    const isSameSetup = isDeepStrictEqual(setup, session.details.setup);
    if (isSameSetup && isDeepStrictEqual(next, asBefore)) return;
    const writer = isSameSetup ? undefined : await session.log.claim();
    this.keepSecret(session, next);
    if (!session.residence.isBusy) session.residence.hibernate();
    if (!writer) return;
    const { details } = session;
    details.setup = setup;
    if (hasServers) details.secrets = details.secrets.filter((kind) => kind !== "mcp");
    if (hasServers && next.mcpServers) details.secrets.push("mcp");
    writer.saveRecord();
    await writer.flushed();
  }

  async delete(session: Session): Promise<void> {
    await session.close();
    await this.services.store.traces.flushed();
    await this.services.store.sessions.delete(session.record.key);
    this.services.cluster?.announce({ type: "deleted", sessionId: session.id });
    this.forget(session);
  }

  /** Drops a deleted session from memory. */
  forget(session: Session): void {
    this.inMemory.delete(session.id);
    this.secrets.delete(session.id);
    for (const reader of session.log.readers) reader.drop();
  }

  /** Closes the turns that a gateway left open when it died. */
  async recover(): Promise<void> {
    const abandoned = await this.services.store.sessions.abandoned();
    await Promise.all(abandoned.map((record) => this.hold(record).log.recover()));
  }

  sweep(now: number): void {
    for (const session of this.inMemory.values()) {
      session.sweep(now);
      const { log, residence, openedAt } = session;
      const isUsed = log.readers.size > 0 || log.isUnsettled || residence.seat || residence.isBusy;
      if (!isUsed && now - openedAt > LOOKUP_GRACE) this.inMemory.delete(session.id);
    }
    const { retention } = this.services.config;
    if (retention === undefined) return;
    this.expiring ??= this.deleteUntouchedSince(now - retention)
      .catch((error: unknown) => this.services.logger.warn({ err: error }, "old sessions were not deleted"))
      .finally(() => {
        this.expiring = undefined;
      });
  }

  private async deleteUntouchedSince(time: number): Promise<void> {
    for (const record of await this.services.store.sessions.untouchedSince(time, EXPIRED_PER_SWEEP)) {
      const session = this.hold(record);
      if (!session.residence.isBusy && session.record.updatedAt < time) await this.delete(session);
    }
  }

  private hold(record: SessionRecord): Session {
    const session =
      this.inMemory.get(record.id) ??
      new Session(record, this.secrets.get(record.id) ?? {}, this.services, this.pools);
    this.inMemory.set(record.id, session);
    session.openedAt = Date.now();
    return session;
  }

  private keepSecret(session: Session, secret: Setup["secret"]): void {
    session.secret = secret;
    if (secret.mcpServers || secret._meta) this.secrets.set(session.id, secret);
    else this.secrets.delete(session.id);
  }

  private secretsNeeded(user: User, agent: AgentConfig, secret: Setup["secret"]): SessionDetails["secrets"] {
    const needed: SessionDetails["secrets"] = secret.mcpServers ? ["mcp"] : [];
    return this.pools.signIns.hasSecret(user.name, agent.name) ? [...needed, "sign-in"] : needed;
  }
}
