import type { Params } from "../../rpc/message.ts";
import { readCursor } from "../cursor.ts";
import { eraseRows } from "../erase-rows.ts";
import { isFree, isOurs } from "../leases.ts";
import { contains, matching, type Sql, sql } from "../sql.ts";
import { ownerContains } from "./accounts.ts";
import { unclosedAmong } from "./audit.ts";
import type { CheckoutRecord } from "./checkouts.ts";
import { forgetRequests } from "./runs.ts";
import { Table } from "./table.ts";
import { isSharedWith, type Viewer } from "./viewers.ts";

export type SessionState = "idle" | "running" | "interrupted";

export interface SessionSummary {
  key: number;
  id: string;
  owner: string;
  agent: string;
  cwd: string;
  title: string | null;
  /** `interrupted`: the gateway stopped during the last turn. */
  state: SessionState;
  turns: number;
  bytes: number;
  createdAt: number;
  updatedAt: number;
  checkout?: CheckoutRecord;
  /** Apart from `bytes`, which only the log's writer changes. */
  checkoutBytes: number | null;
}

/** What it takes to bring a session back on a new worker. It holds no secret. */
export interface SessionDetails {
  agentSessionId?: string;
  /** The client's set-up parameters, less `cwd`, `_meta` and the values of MCP servers' secrets. */
  setup: Params;
  /** The client's secrets that the session was set up with. */
  secrets: ("mcp" | "sign-in")[];
  /** The modes, models and options that the agent offers, with their current values. */
  settings: Params;
  /** What the agent's own session knows: nothing yet, the conversation, or less than the log does. */
  memory: "empty" | "whole" | "lost";
  /** The digest of the instructions that the agent's own session was last sent in a prompt. */
  prefaced?: string;
  /** What the user allowed "always". */
  remembered: string[];
  /** The ids that clients gave their latest prompts. */
  promptIds?: unknown[];
  /** The agent's ids for all its records of this session, if it can delete them. */
  agentRecords?: string[];
  /** The parent of each subagent that is at work. Absent when none is. */
  runningChildren?: Record<string, string>;
  /** What the agent last said that the session has cost. */
  reportedUsd?: number;
  /** What the agent is told with its next prompt, such as that files were put back. */
  notes?: string[];
  /** The latest requests whose prompts steered a turn, each with that turn. */
  steeredBy?: [origin: string, turn: number][];
  /** The turns whose prompts may not have reached the agent, which is told of them with the next. */
  unsentTurns?: number[];
  /** In a copy, how many of the first turns are its source's. They have no checkpoints here. */
  copiedTurns?: number;
  /** How much of the session's `bytes` these details count for. */
  size?: number;
}

export interface SessionRecord extends SessionSummary {
  /** Rises whenever a writer claims the session, which shuts the previous writer out. */
  epoch: number;
  /** The seq of the last entry in its log. */
  head: number;
  details: Readonly<SessionDetails>;
}

export type NewSession = Pick<SessionRecord, "id" | "owner" | "agent" | "cwd" | "details">;

export interface SessionQuery {
  owner?: string;
  sharedWith?: Viewer;
  agent?: string;
  cwd?: string;
  titleContains?: string;
  userContains?: string;
  cursor?: string;
  limit: number;
}

const SUMMARY = sql`key, id, owner, agent, cwd, title, state, turns, bytes,
  created_at as "createdAt", updated_at as "updatedAt",
  (select record from checkouts where session_id = sessions.id) as checkout,
  (select bytes from checkouts where session_id = sessions.id) as "checkoutBytes"`;

type Row<T> = Omit<T, "checkout"> & { checkout: string | null };

/** The owner of a session that is being deleted. No user has this name. */
export const NOBODY = sql`''`;

export class SessionTable extends Table {
  async create(session: NewSession): Promise<void> {
    await this.db.write(insertSession(session));
  }

  async get(id: string): Promise<SessionRecord | undefined> {
    return (await this.select(sql`id = ${id}`))[0];
  }

  /**
   * Makes the caller the session's only writer, and gives the session as it then stands. Undefined when it
   * is gone, or another node holds it.
   */
  async claim(id: string): Promise<SessionRecord | undefined> {
    const claimed = await this.db.write(sql`
      update sessions set epoch = epoch + 1, node = ${this.db.node}
      where id = ${id} and ${isFree(this.db, "sessions")}`);
    const [row] = claimed ? await this.select(sql`id = ${id} and ${isOurs(this.db)}`) : [];
    return row;
  }

  async release({ key, epoch }: SessionRecord): Promise<void> {
    await this.db.write(sql`update sessions set node = null where key = ${key} and epoch = ${epoch}`);
  }

  /** Most recently used first. */
  async list(query: SessionQuery): Promise<{ sessions: SessionSummary[]; nextCursor?: string }> {
    const { owner, sharedWith, agent, cwd, titleContains, userContains, cursor, limit } = query;
    const { dialect } = this.db;
    const rows = await this.db.read<Row<SessionSummary>>(sql`
      select ${SUMMARY} from sessions where ${pastCursor(cursor)} and owner <> ${NOBODY}
        and ${matching({ "owner =": owner, "agent =": agent, "cwd =": cwd })}
        and ${sharedWith ? isSharedWith(sharedWith) : sql`true`}
        and ${contains(dialect, "title", titleContains)} and ${ownerContains(dialect, userContains)}
      order by updated_at desc, key desc limit ${limit + 1}`);
    const last = rows.length > limit ? rows[limit - 1] : undefined;
    return {
      sessions: rows.slice(0, limit).map(withCheckout),
      nextCursor: last && `${last.updatedAt}.${last.key}`,
    };
  }

  isShared(id: string, viewer: Viewer): Promise<boolean> {
    return this.hasRows(sql`select 1 from sessions where id = ${id} and ${isSharedWith(viewer)}`);
  }

  async usage(owner: string): Promise<{ sessions: number; bytes: number }> {
    const [row] = await this.db.read<{ sessions: number; bytes: number }>(sql`
      select count(*) as sessions, cast(coalesce(sum(bytes), 0) +
        (select coalesce(sum(size), 0) from prompts where turn is null
          and (select owner from sessions where key = session) = ${owner}) +
        (select coalesce(sum(bytes), 0) from checkouts where owner = ${owner}) as bigint) as bytes
      from sessions where owner = ${owner}`);
    return row ?? { sessions: 0, bytes: 0 };
  }

  /** Sessions that were left at work, mostly in the middle of a turn, and that no live node holds. */
  abandoned(): Promise<SessionRecord[]> {
    const runsHere = this.db.node === null ? sql`false` : isOurs(this.db);
    // Between turns, only the audit knows of a question that waited or a shell that was open.
    const wasAtWork = sql`id in (select id from sessions where state = 'running'
      union select session_id from (${unclosedAmong(sql`true`)}) as unclosed)`;
    return this.select(sql`${wasAtWork} and ${isFree(this.db, "sessions")} and not ${runsHere}`);
  }

  /** Those of the ids whose sessions have not been deleted. */
  existing(ids: string[]): Promise<string[]> {
    // One parameter, since each text of a query stays prepared.
    const list = JSON.stringify(ids);
    const asked =
      this.db.dialect === "sqlite"
        ? sql`select value from json_each(${list})`
        : sql`select json_array_elements_text(cast(${list} as json))`;
    return this.values(sql`select id from sessions where id in (${asked})`);
  }

  untouchedSince(time: number, limit: number): Promise<SessionRecord[]> {
    return this.select(sql`updated_at < ${time} and state <> 'running' limit ${limit}`);
  }

  /**
   * The session is gone at the first commit, and its rows follow in batches. Until the last, its own row
   * stays as a tombstone, so that `finishDeleting` can go on after a crash.
   */
  async delete(key: number, onGone?: () => void): Promise<void> {
    await this.db.erase(sql`
      update sessions set id = 'deleted ' || key, owner = ${NOBODY}, state = 'idle', epoch = epoch + 1, details = '{}'
      where key = ${key}`);
    onGone?.();
    for (const table of ["prompts", "log", "traces", "turns"] as const) await eraseRows(this.db, table, key);
    for (const statement of forgetRequests(sql`id in (select run from run_results where session = ${key})`))
      await this.db.erase(statement);
    await eraseRows(this.db, "run_results", key);
    await this.db.erase(sql`delete from viewers where session = ${key}`);
    await this.db.erase(sql`delete from sessions where key = ${key}`);
  }

  /** Completes the deletes that a crash or a fault cut short. */
  async finishDeleting(): Promise<void> {
    const keys = await this.values<number>(sql`select key from sessions where owner = ${NOBODY}`);
    for (const key of keys) await this.delete(key);
  }

  private async select(condition: Sql): Promise<SessionRecord[]> {
    const rows = await this.db.read<Row<Omit<SessionRecord, "details">> & { details: string }>(sql`
      select ${SUMMARY}, epoch, details, coalesce((select max(last_seq) from log where session = key), 0) as head
      from sessions where owner <> ${NOBODY} and ${condition}`);
    return rows.map((row) => ({
      ...withCheckout(row),
      head: Math.max(row.head, this.db.appender.tailOf?.(row.key)?.lastSeq ?? 0),
      details: JSON.parse(row.details),
    }));
  }
}

export function insertSession({ id, owner, agent, cwd, details }: NewSession): Sql {
  const now = Date.now();
  return sql`
    insert into sessions (id, owner, agent, cwd, state, turns, bytes, created_at, updated_at, epoch, details)
    values (${id}, ${owner}, ${agent}, ${cwd}, 'idle', 0, 0, ${now}, ${now}, 0, ${JSON.stringify(details)})`;
}

function withCheckout<T extends { checkout: string | null }>({ checkout, ...row }: T) {
  return { ...row, ...(checkout && { checkout: JSON.parse(checkout) as CheckoutRecord }) };
}

function pastCursor(cursor: string | undefined): Sql {
  if (cursor === undefined) return sql`true`;
  const [updatedAt, key] = readCursor(cursor, /^\d{1,15}$/);
  return sql`(updated_at, key) < (${updatedAt}, ${Number(key)})`;
}
