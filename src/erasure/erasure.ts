import { existsSync } from "node:fs";
import { type Erased, labelOf } from "../../client/users.ts";
import { sleep } from "../async/waiting.ts";
import { type AuditRecord, auditRecordOf } from "../audit.ts";
import type { Checkouts } from "../checkouts/checkouts.ts";
import { checkoutFolder, checkpointsFolder } from "../checkouts/places.ts";
import { OIDC_PREFIX } from "../config/access-schema.ts";
import type { Config } from "../config/schema.ts";
import type { Connections } from "../connections/connections.ts";
import { removeTree } from "../environments/run.ts";
import { isRefusal, logIfFault, messageOf, Refusal } from "../rpc/errors.ts";
import type { Runs } from "../runs/runs.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { Store } from "../store/store.ts";
import type { Accounts } from "../tokens/accounts.ts";
import type { StoredTokens } from "../tokens/stored-tokens.ts";
import { homesOf } from "../users/folder-name.ts";
import { type User, userRemoved } from "../users/user.ts";
import type { Users } from "../users/users.ts";
import type { Pools } from "../workers/pools.ts";
import { eraseFolders } from "./folders.ts";

const SESSIONS_PER_READ = 100;
const SETUP_GRACE = 15_000;
const POLL_INTERVAL = 100;

interface ErasureContext {
  readonly config: Config;
  readonly users: Users;
  readonly store: Store;
  readonly tokens: Pick<StoredTokens, "changed" | "revoke">;
  readonly accounts: Pick<Accounts, "read">;
  readonly connections: Pick<Connections, "refreshUsers">;
  readonly sessions: Pick<Sessions, "loaded" | "find" | "delete">;
  readonly checkouts: Pick<Checkouts, "removeWith" | "dropWarm">;
  readonly runs: Pick<Runs, "sweep">;
  readonly pools: Pick<Pools, "dismiss">;
  audit(record: AuditRecord): void;
}

/**
 * Erases a user: every node does `stop`, one does `erase`, and every node does `resume`. Each step can be repeated,
 * so an erasure that was cut short is finished by another.
 */
export class Erasure {
  constructor(private readonly context: ErasureContext) {}

  /** A mistyped name must not cost the folder that `{user}` would make of it. */
  async knows(name: string): Promise<boolean> {
    const { config, store } = this.context;
    if (config.auth.tokens.some((token) => token.name === name)) return true;
    return existsSync(homesOf(config.dataDir, name)) || store.userRows.hasBeenSeen(name);
  }

  /** Shuts the user out of this node. Resolves when nothing here writes to their files any more. */
  async stop(name: string): Promise<void> {
    const { users, tokens, connections, sessions, runs, pools, checkouts } = this.context;
    users.roster.suspend(name);
    tokens.changed(name);
    runs.sweep(Date.now());
    const own = [...sessions.loaded()].filter(({ record }) => record.owner === name);
    const fileWork = own.flatMap(({ fileOperation, uploads }) => [fileOperation, ...uploads]);
    for (const session of own) {
      session.abort(userRemoved());
      session.cancel();
    }
    connections.refreshUsers();
    const warm = checkouts.dropWarm("its user is being erased", name);
    await Promise.allSettled([pools.dismiss(name, userRemoved()), warm, ...fileWork]);
  }

  async erase(name: string, admin: User): Promise<Erased> {
    const { config, users, store, accounts } = this.context;
    await accounts.read(name);
    const { profiles } = users.roster;
    // The audit goes on naming them by their id, so one record says who that was.
    const person = labelOf({ name, ...profiles.get(name) });
    const audit = (change: string, counts?: object) => {
      const subject = { title: `${person} was ${change}`, change, ...counts };
      const entry = { event: "user", decision: "deny", by: admin.name, rule: "admin" } as const;
      this.context.audit(auditRecordOf({ owner: name }, { ...entry, subject }));
    };
    try {
      const tokens = await store.tokens.list(name);
      for (const token of tokens) await this.context.tokens.revoke(token, admin.name);
      if (name.startsWith(OIDC_PREFIX)) await store.accounts.erase(name, Date.now());
      const workedIn = await store.userRows.folders(name);
      // On a full disk this fails until the sessions have made room.
      await store.userRows.emptyJournal().catch(logIfFault);
      const sessions = await this.eraseSessions(name, admin);
      const runs = await store.runs.deleteOwnedBy(name);
      await store.userRows.eraseRest(name);
      await store.audit.forgetTitles(name);
      await this.removeStrayCheckouts(name);
      const folders = await eraseFolders(config, store.userRows, name, workedIn);
      await this.forgetCheckouts(name);
      await store.userRows.emptyJournal();
      await store.userRows.emptyWriteAheadFile();
      const counts = { sessions, runs, tokens: tokens.length };
      audit("erased", counts);
      return { ...counts, ...folders, hasConfigToken: config.auth.tokens.some((each) => each.name === name) };
    } catch (error) {
      audit("partly erased");
      const cause = messageOf(error).replace(/\.$/, "");
      throw new Refusal("storage_failed", `Not all was erased: ${cause}. Mend that, and erase them again.`);
    }
  }

  resume(name: string): void {
    const { users, tokens } = this.context;
    users.forgetWorkspace(name);
    users.roster.resume(name);
    tokens.changed(name);
  }

  private async eraseSessions(owner: string, admin: User): Promise<number> {
    const { store, sessions } = this.context;
    for (let count = 0; ; ) {
      const page = await store.sessions.list({ owner, limit: SESSIONS_PER_READ });
      if (page.sessions.length === 0) return store.sessions.finishDeleting().then(() => count);
      for (const { id } of page.sessions) {
        const session = await sessions.find(admin, id, { asAdmin: true });
        if (!session) continue;
        await sessions.delete(session).catch((error: unknown) => {
          // One that was being opened has deleted itself.
          if (!isRefusal(error, "session_not_found")) throw error;
        });
        count++;
      }
    }
  }

  /** Those with no session. One that was being set up has been cancelled, and its node removes it in a moment. */
  private async removeStrayCheckouts(owner: string): Promise<void> {
    const { store, checkouts } = this.context;
    const deadline = Date.now() + SETUP_GRACE;
    while ((await store.checkouts.ofOwner(owner)).length > 0 && Date.now() < deadline)
      await sleep(POLL_INTERVAL);
    for (const { record } of await store.checkouts.ofOwner(owner))
      await checkouts.removeWith(record, async () => {});
  }

  /** A checkout that could not be removed by itself may have gone with its workspace. */
  private async forgetCheckouts(owner: string): Promise<void> {
    const { config, store } = this.context;
    for (const { record } of await store.checkouts.ofOwner(owner)) {
      const folder = checkoutFolder(record);
      if (existsSync(folder)) throw new Error(`the checkout ${folder} cannot be removed`);
      await removeTree(checkpointsFolder(config, record));
      await store.checkouts.delete(record.sessionId);
    }
  }
}
