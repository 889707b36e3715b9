import { Refusal } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import type { Database, Value } from "./database.ts";
import { isFree, isOurs } from "./leases.ts";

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
}

/** What it takes to bring a session back on a new worker. It holds no secret. */
export interface SessionDetails {
  agentSessionId?: string;
  /** The client's set-up parameters, less `cwd`, `_meta` and the values of MCP servers' secrets. */
  setup: Params;
  /** The client's secrets that the session was set up with. */
  secrets: ("mcp" | "sign-in")[];
  /** The modes, models and options that the agent offers, with their current values. */
  offer: Params;
  /** What the agent's own session knows: nothing yet, the conversation, or less than the log does. */
  memory: "empty" | "whole" | "lost";
  /** What the user allowed "always". */
  remembered: string[];
  /** The ids that clients gave their latest prompts. */
  promptIds?: unknown[];
}

export interface SessionRecord extends SessionSummary {
  /** Rises whenever a writer claims the session, which shuts the previous writer out. */
  epoch: number;
  /** The seq of the last entry in its log. */
  head: number;
  details: SessionDetails;
}

export type NewSession = Pick<SessionRecord, "id" | "owner" | "agent" | "cwd" | "details">;

export interface SessionQuery {
  owner?: string;
  agent?: string;
  cwd?: string;
  cursor?: string;
  limit: number;
}

const SUMMARY = `key, id, owner, agent, cwd, title, state, turns, bytes,
  created_at as "createdAt", updated_at as "updatedAt"`;

export class SessionTable {
  constructor(private readonly db: Database) {}

  async create({ id, owner, agent, cwd, details }: NewSession): Promise<void> {
    await this.db.write([
      `insert into sessions (id, owner, agent, cwd, state, turns, bytes, created_at, updated_at, epoch, details)
       values (?1, ?2, ?3, ?4, 'idle', 0, 0, ?5, ?5, 0, ?6)`,
      ...[id, owner, agent, cwd, Date.now(), JSON.stringify(details)],
    ]);
  }

  async get(id: string): Promise<SessionRecord | undefined> {
    const [row] = await this.select("id = ?1", id);
    return row;
  }

  /**
   * Makes the caller the session's only writer, and gives the session as it then stands. Undefined when it
   * is gone, or another node holds it.
   */
  async claim(id: string): Promise<SessionRecord | undefined> {
    const claimed = await this.db.write([
      `update sessions set epoch = epoch + 1, node = ?2 where id = ?1 and ${isFree(this.db, "sessions")}`,
      ...[id, this.db.node],
    ]);
    const [row] = claimed ? await this.select(`id = ?1 and ${isOurs(this.db)}`, id) : [];
    return row;
  }

  async release({ key, epoch }: SessionRecord): Promise<void> {
    await this.db.write(["update sessions set node = null where key = ?1 and epoch = ?2", key, epoch]);
  }

  /** Most recently used first. */
  async list({
    cursor,
    limit,
    ...filters
  }: SessionQuery): Promise<{ sessions: SessionSummary[]; nextCursor?: string }> {
    const values: Value[] = [...parseCursor(cursor), limit + 1];
    const conditions = (["owner", "agent", "cwd"] as const).flatMap((column) => {
      const value = filters[column];
      return value === undefined ? [] : [`and ${column} = ?${values.push(value)}`];
    });
    const rows = await this.db.read<SessionSummary>(
      `select ${SUMMARY} from sessions where (updated_at, key) < (?1, ?2) ${conditions.join(" ")}
       order by updated_at desc, key desc limit ?3`,
      ...values,
    );
    const last = rows.length > limit ? rows[limit - 1] : undefined;
    return { sessions: rows.slice(0, limit), nextCursor: last && `${last.updatedAt}.${last.key}` };
  }

  async usage(owner: string): Promise<{ sessions: number; bytes: number }> {
    const [row] = await this.db.read<{ sessions: number; bytes: number }>(
      "select count(*) as sessions, cast(coalesce(sum(bytes), 0) as bigint) as bytes from sessions where owner = ?1",
      owner,
    );
    return row ?? { sessions: 0, bytes: 0 };
  }

  /** Sessions whose log ends in the middle of a turn that no live node is running. */
  abandoned(): Promise<SessionRecord[]> {
    const { node } = this.db;
    return this.select(
      `state = 'running' and ${isFree(this.db, "sessions")} and not ${node === null ? "false" : isOurs(this.db)}`,
    );
  }

  untouchedSince(time: number, limit: number): Promise<SessionRecord[]> {
    return this.select("updated_at < ?1 and state <> 'running' limit ?2", time, limit);
  }

  async delete(key: number): Promise<void> {
    await this.db.write(
      ["delete from sessions where key = ?1", key],
      ["delete from log where session = ?1", key],
      ["delete from turns where session = ?1", key],
      ["delete from traces where session = ?1", key],
    );
  }

  private async select(condition: string, ...values: Value[]): Promise<SessionRecord[]> {
    const rows = await this.db.read<Omit<SessionRecord, "details"> & { details: string }>(
      `select ${SUMMARY}, epoch, details, coalesce((select max(last_seq) from log where session = key), 0) as head
       from sessions where ${condition}`,
      ...values,
    );
    return rows.map((row) => ({ ...row, details: JSON.parse(row.details) }));
  }
}

function parseCursor(cursor: string | undefined): number[] {
  if (cursor === undefined) return [Number.MAX_SAFE_INTEGER, 0];
  if (/^\d{1,15}\.\d{1,15}$/.test(cursor)) return cursor.split(".").map(Number);
  throw new Refusal(
    "invalid_params",
    "This cursor is not from this gateway. Send the nextCursor of the last page.",
  );
}
