import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { chore } from "../async/chores.ts";
import { notYetRemoved } from "../checkouts/folder.ts";
import { isRefusal, logIfFault } from "../rpc/errors.ts";
import { checkKeptSize, sizeOf } from "../rpc/limits.ts";
import type { NewSession, SessionDetails, SessionRecord } from "../store/tables/sessions.ts";
import type { User } from "../users/user.ts";
import type { Pool } from "../workers/pool.ts";
import { deleteAgentRecords, firstMemory } from "./binding/agent-memory.ts";
import type { Fork } from "./binding/open.ts";
import { renewedSetup, type SetupParams, splitSetup } from "./binding/setup.ts";
import type { ClientRequest } from "./client.ts";
import { logFields, type SessionContext } from "./context.ts";
import { settle } from "./files/checkout-actions.ts";
import { setupInCheckout, storeWithCheckout, wantedCheckout } from "./files/open-checkout.ts";
import { forkPoint } from "./log/history.ts";
import { checkSessionQuota } from "./quotas.ts";
import { busy, sessionDeleted, sessionNotFound, shuttingDown } from "./refusals.ts";
import { Session } from "./session.ts";
import { storeCopy } from "./sharing/copy.ts";
import { dropFormerViewers, onlyWatches, setViewers, viewerOf } from "./sharing/viewers.ts";
import { parentIdOf } from "./turns/child-ids.ts";

/** A session stays in memory this long after its last use, since a request that looked it up may still hold it. */
const LOOKUP_GRACE = 60_000;
const EXPIRED_PER_SWEEP = 200;
const SESSION_ID = /^[0-9a-f-]{36}$/;

/** Which sessions of other users a lookup finds: anyone's if the user is an admin, and those shared with them. */
export interface Reach {
  asAdmin?: boolean;
  asViewer?: boolean;
}

/** Makes, finds and deletes sessions, and holds the ones that are in use. */
export class Sessions {
  private readonly inMemory = new Map<string, { session: Session; usedAt: number }>();
  /** One at a time for each user, so that a sweep of old sessions needs one worker. */
  private readonly agentDeletes = new Map<string, Promise<void>>();
  private readonly deleting = new Map<string, Promise<void>>();
  /** The ids of sessions whose opening failed, until they are deleted. */
  private readonly unwanted = new Set<string>();
  private readonly discardAgain = chore(async () => {
    for (const id of [...this.unwanted]) await this.discard(id);
  });
  readonly resumeQueues = chore(() => this.adoptPrompts());
  /** Also for a change that this node has not heard of, and for a reload that takes a repository from a viewer. */
  readonly reviewViewers = chore(async () => {
    for (const session of [...this.loaded()])
      if (session.log.readers.size > 0) await dropFormerViewers(this.context, session);
  });
  private readonly expire = chore((now) =>
    this.deleteExpired(now).catch((err: unknown) =>
      this.context.logger.warn({ err }, "old sessions were not deleted"),
    ),
  );

  constructor(private readonly context: SessionContext) {}

  *loaded(): Generator<Session> {
    for (const { session } of this.inMemory.values()) yield session;
  }

  /** The session if it is in memory, whoever owns it. */
  peek(id: string): Session | undefined {
    return this.inMemory.get(id)?.session;
  }

  async find(user: User, id: string, reach: Reach = {}): Promise<Session | undefined> {
    const { store, cluster } = this.context;
    const parentId = parentIdOf(id);
    if (this.unwanted.has(parentId)) return undefined;
    const known = this.peek(parentId)?.record;
    const record = known ?? (SESSION_ID.test(parentId) ? await store.sessions.get(parentId) : undefined);
    if (!record) return undefined;
    const isOwn = record.owner === user.name || (reach.asAdmin && user.admin);
    if (!isOwn && !(reach.asViewer && (await this.isSharedWith(user, parentId)))) return undefined;
    if (!known && record.owner === user.name) this.checkRoom(user, record.details.size ?? 0);
    const session = this.hold(record);
    if (!cluster || session.log.writer) return session;
    if (known && !(await session.log.refresh())) {
      this.forget(session);
      return undefined;
    }
    if (session.record.state === "running") await cluster.approvals.relayUnattended(session);
    return session;
  }

  async open(user: User, id: string, reach?: Reach): Promise<Session> {
    const session = await this.find(user, id, reach);
    if (session) return session;
    throw (await this.isSharedWith(user, parentIdOf(id))) ? onlyWatches() : sessionNotFound();
  }

  share(session: Session, users: string[], by: string): Promise<string[]> {
    return setViewers(this.context, session, users, by);
  }

  /** Gives the id of the user's own copy of a session that they may see. */
  async copy(user: User, source: Session, signal: AbortSignal): Promise<string> {
    const id = await storeCopy(this.context, user, source, signal);
    try {
      // A `setup` can take minutes, in which the source may have been deleted, or its owner may have shut the user out.
      await this.open(user, source.id, { asAdmin: true, asViewer: true });
      await (await this.open(user, id)).checkout?.measure().catch(logIfFault);
      await checkSessionQuota(this.context.store.sessions, user, 0);
    } catch (error) {
      await this.discard(id);
      throw error;
    }
    source.audit({ event: "copy", decision: "allow", by: user.name, rule: "", subject: { copy: id } });
    return id;
  }

  async create(
    request: ClientRequest,
    { agent, signIns }: Pool,
    params: SetupParams,
    source?: SessionRecord,
    fork?: Fork,
  ): Promise<Session> {
    const { store, draining, logger } = this.context;
    const { user, uid } = request.client;
    if (draining) throw shuttingDown();
    const { pacer } = this.context.shares.of(user.name);
    const wanted = wantedCheckout(params, source);
    const checked = this.checkSetup(user, agent.name, wanted ? setupInCheckout(params) : params);
    const { stored, secrets } = splitSetup(checked, agent);
    const details: SessionDetails = {
      setup: stored,
      secrets: secrets.mcpServers ? ["mcp"] : [],
      settings: source?.details.settings ?? {},
      ...firstMemory(source),
      unsentTurns: fork?.cursorId == null ? source?.details.unsentTurns : undefined,
      copiedTurns: fork?.cursorId == null ? source?.details.copiedTurns : undefined,
      remembered: [],
    };
    if (signIns.hasSecret(user.name)) details.secrets.push("sign-in");
    const row: NewSession = {
      id: randomUUID(),
      owner: user.name,
      agent: agent.name,
      cwd: checked.cwd,
      details,
    };
    try {
      await using _spare =
        wanted && (await storeWithCheckout(this.context, request, row, { wanted, params, source }));
      if (!wanted && source)
        await store.log.copy(await forkPoint(store.log, pacer, source, fork?.cursorId), row);
      else if (!wanted) await store.sessions.create(row);
      const session = await this.open(user, row.id);
      session.changeSetup(secrets);
      session.handTo(request.client.driver);
      const measured = session.checkout?.measure().catch(logIfFault);
      if (user.maxStorage !== undefined) await measured;
      await checkSessionQuota(store.sessions, user, sizeOf(stored));
      await session.binding.use(request, async () => {}, fork);
      logger.info({ ...logFields(session.record), connection: uid }, "session created");
      return session;
    } catch (error) {
      await this.discard(row.id);
      // A shutdown has stopped its worker. Nothing is left of it, so the client may ask another node.
      throw isRefusal(error, "turn_interrupted") ? shuttingDown() : error;
    }
  }

  /** Deletes whatever was made of a session whose opening failed. If that fails too, the sweep tries again. */
  async discard(id: string): Promise<void> {
    this.unwanted.add(id);
    try {
      // A write that was reported as failed may still have been committed.
      const record = this.peek(id)?.record ?? (await this.context.store.sessions.get(id));
      if (record) await this.delete(this.hold(record));
      this.unwanted.delete(id);
    } catch (error) {
      logIfFault(error);
    }
  }

  fork(request: ClientRequest, source: Session, params: SetupParams): Promise<Session> {
    if (source.turn) throw busy();
    const pool = this.context.pools.get(request.client.user, source.record.agent);
    // An agent forks only within its folder, so in a copy it gets the conversation as a transcript.
    if (source.checkout)
      return source.betweenTurns(async () => {
        await source.checkout?.settle();
        return this.create(request, pool, params, source.record);
      });
    return source.binding.use(request, (slot) => {
      // One may have started while the source was being restored.
      if (source.turn) throw busy();
      // A copy, since the source may start a turn while its log is read.
      const record = { ...source.record };
      return this.create(request, pool, params, record, { source: slot, cursorId: params.cursorId });
    });
  }

  /** Takes the set-up that comes with a load or resume. */
  async renew(user: User, session: Session, params: SetupParams): Promise<void> {
    const { record, log, details, binding } = session;
    const checked = this.checkSetup(user, record.agent, record.checkout ? setupInCheckout(params) : params);
    const agent = this.context.config.agents.get(record.agent);
    if (!agent) return;
    const given = splitSetup(checked, agent);
    const hasServers = Boolean(params.mcpServers?.length);
    const { mcpServers, _meta } = binding.secrets;
    const secrets = {
      mcpServers: hasServers ? given.secrets.mcpServers : mcpServers,
      _meta: given.secrets._meta ?? _meta,
    };
    const setup = renewedSetup(record.details.setup, given.stored);
    const isSameSetup = isDeepStrictEqual(setup, record.details.setup);
    if (isSameSetup && isDeepStrictEqual(secrets, { mcpServers, _meta })) return;
    const writer = isSameSetup ? undefined : await log.claim();
    session.changeSetup(secrets);
    if (!writer) return;
    const needed = record.details.secrets.filter((kind) => kind !== "mcp" || !hasServers);
    details.setSetup(setup, hasServers && secrets.mcpServers ? [...needed, "mcp"] : needed);
    await writer.flushed();
  }

  /** Also succeeds if another request, here or on another node, has been first. */
  delete(session: Session): Promise<void> {
    const done =
      this.deleting.get(session.id) ??
      this.closeAndErase(session)
        .catch((error: unknown) => {
          if (!isRefusal(error, "session_not_found")) throw error;
          this.forget(session);
        })
        .finally(() => this.deleting.delete(session.id));
    this.deleting.set(session.id, done);
    return done;
  }

  private async closeAndErase(session: Session): Promise<void> {
    const { store, cluster } = this.context;
    const { record } = session;
    const { worker } = session.binding;
    session.holds.endAll(sessionDeleted());
    await session.queue.withdrawAll();
    await session.close();
    // What `start` has left running would go on writing in the folders that are about to be removed.
    if (session.checkout) await this.context.pools.stopTask(session.checkout.folder);
    await store.traces.flushed();
    const erase = async () => {
      await store.sessions.delete(record.key, () => {
        cluster?.announce({ type: "deleted", sessionId: record.id });
        this.forget(session);
      });
      await session.checkout?.stop(sessionNotFound());
    };
    const isWhole = await (record.checkout
      ? this.context.checkouts.removeWith(record.checkout, erase)
      : erase());
    // A worker that is leaving may write its own record of the session once more.
    const left = worker?.state.type === "stopping" ? worker.stop() : undefined;
    const ready = Promise.all([this.agentDeletes.get(record.owner), left]);
    this.agentDeletes.set(
      record.owner,
      ready.then(() => deleteAgentRecords(record, this.context)),
    );
    if (isWhole === false) throw notYetRemoved();
  }

  /** Drops a session from memory. */
  forget(session: Session): void {
    this.inMemory.delete(session.id);
    session.unload();
  }

  /** Closes the turns, questions, shells and forwards that a gateway left open when it died. */
  async recover(): Promise<void> {
    const abandoned = await this.context.store.sessions.abandoned();
    const sessions = abandoned.map((record) => this.hold(record));
    await Promise.all(sessions.map(({ log }) => log.recover()));
    // At once, so that what a person changes from now on is not taken for a turn's or a verify's doing.
    for (const session of sessions) settle(session).catch(logIfFault);
  }

  sweep(now: number): void {
    const { timeouts } = this.context.config;
    for (const held of this.inMemory.values()) {
      const { log, binding, checkout, queue } = held.session;
      try {
        held.session.sweep(now);
      } catch (error) {
        logIfFault(error);
      }
      const isInUse = !binding.isHibernating || binding.isBusy || checkout?.isBusy || !queue.isEmpty;
      if (isInUse || log.readers.size > 0 || log.needsRecovery) held.usedAt = now;
      // Its secrets are nowhere else, so they wait for their client as long as a connection does.
      const hasSecrets = binding.secrets.mcpServers || binding.secrets._meta;
      if (now - held.usedAt > Math.max(LOOKUP_GRACE, hasSecrets ? timeouts.connection : 0))
        this.forget(held.session);
    }
    this.discardAgain(now);
    this.resumeQueues(now);
    this.reviewViewers(now);
    this.expire(now);
  }

  /** Goes on with the prompts that a gateway left queued when it stopped. */
  private async adoptPrompts(): Promise<void> {
    const { store, draining } = this.context;
    for (const id of draining ? [] : await store.prompts.adopt()) {
      const record = this.peek(id)?.record ?? (await store.sessions.get(id));
      if (record) this.hold(record).queue.refreshSoon();
    }
  }

  private async deleteExpired(now: number): Promise<void> {
    const { retention } = this.context.config;
    if (retention === undefined) return;
    const time = now - retention;
    for (const record of await this.context.store.sessions.untouchedSince(time, EXPIRED_PER_SWEEP)) {
      const session = this.hold(record);
      if (!session.binding.isBusy && session.record.updatedAt < time) await this.delete(session);
    }
  }

  private async isSharedWith(user: User, id: string): Promise<boolean> {
    const { config, store } = this.context;
    return SESSION_ID.test(id) && store.sessions.isShared(id, viewerOf(config, user));
  }

  private hold(record: SessionRecord): Session {
    const session = this.peek(record.id) ?? new Session(record, this.context);
    this.inMemory.set(record.id, { session, usedAt: Date.now() });
    return session;
  }

  /** Gives the parameters with their folders resolved. */
  private checkSetup(user: User, agent: string, params: SetupParams): SetupParams {
    checkKeptSize("a session's set-up", params);
    this.checkRoom(user, sizeOf(params));
    const { cwd, additionalDirectories } = this.context.gate.checkSetup(user, agent, params);
    return { ...params, cwd, ...(params.additionalDirectories && { additionalDirectories }) };
  }

  private checkRoom(user: User, bytes: number): void {
    const { settings } = this.context.shares.of(user.name);
    if (!settings.hasRoom(bytes)) throw settings.refusal();
  }
}
