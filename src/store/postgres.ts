import { createHash, randomUUID } from "node:crypto";
import pg from "pg";
import { messageOf } from "../rpc/errors.ts";
import { ignore } from "../rpc/waiting.ts";
import { type Database, type Statement, storageFailed, type Value } from "./database.ts";
import { pendingMigrations } from "./migrations.ts";

const POOL_SIZE = 8;
/** Any number does, as long as every node uses the same one. */
const MIGRATION_LOCK = 24_682_468;

export function clientConfig(url: string): pg.ClientConfig {
  return {
    connectionString: url,
    application_name: "acp-gateway",
    connectionTimeoutMillis: 5000,
    query_timeout: 15_000,
    keepAlive: true,
    // A node that is paused in a transaction must not keep its row locks from the node that takes over.
    idle_in_transaction_session_timeout: 5000,
    types: {
      getTypeParser: (type: number) =>
        type === pg.types.builtins.INT8 ? Number : pg.types.getTypeParser(type),
    },
  };
}

/** PostgreSQL, which several nodes share. */
export class PostgresDatabase implements Database {
  readonly dialect = "postgres";
  readonly node = randomUUID();
  private readonly prepared = new Map<string, { name: string; text: string }>();

  static async open(url: string): Promise<PostgresDatabase> {
    const pool = new pg.Pool({ ...clientConfig(url), max: POOL_SIZE });
    // A connection that breaks fails its own query, and is replaced at the next.
    pool.on("error", ignore).on("connect", (client) => client.on("error", ignore));
    const db = new PostgresDatabase(pool);
    try {
      await db.transaction(migrate);
      return db;
    } catch (error) {
      await pool.end();
      throw unusable(error);
    }
  }

  private constructor(private readonly pool: pg.Pool) {}

  async read<Row>(sql: string, ...values: Value[]): Promise<Row[]> {
    const { rows } = await this.run(this.pool, [sql, ...values]).catch(fail);
    return rows as Row[];
  }

  write(...statements: Statement[]): Promise<boolean> {
    const apply = async (client: pg.Pool | pg.PoolClient) => {
      for (const [index, statement] of statements.entries()) {
        if ((await this.run(client, statement)).rowCount === 0 && index === 0) return false;
      }
      return true;
    };
    return (statements.length === 1 ? apply(this.pool) : this.transaction(apply)).catch(fail);
  }

  async transaction<T>(work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    const client = await this.pool.connect();
    try {
      await client.query("begin");
      const result = await work(client);
      await client.query("commit");
      client.release();
      return result;
    } catch (error) {
      // Dropping the connection rolls back, whatever state it is in.
      client.release(true);
      throw error;
    }
  }

  async close(): Promise<void> {
    if (!this.pool.ending) await this.pool.end();
  }

  private run(client: pg.Pool | pg.PoolClient, [sql, ...values]: Statement): Promise<pg.QueryResult> {
    let query = this.prepared.get(sql);
    if (!query) {
      query = {
        name: createHash("sha1").update(sql).digest("hex"),
        text: sql.replaceAll(/\?(\d+)/g, "$$$1"),
      };
      this.prepared.set(sql, query);
    }
    return client.query({ ...query, values });
  }
}

/** Connects, and changes nothing. */
export async function ping(url: string): Promise<void> {
  const client = new pg.Client(clientConfig(url));
  await client.connect().catch((error: unknown) => Promise.reject(unusable(error)));
  await client.end();
}

/** Nodes that start together queue at the lock, and all but the first find nothing to do. */
async function migrate(client: pg.PoolClient): Promise<void> {
  await client.query("select pg_advisory_xact_lock($1)", [MIGRATION_LOCK]);
  await client.query("create table if not exists format (version integer primary key)");
  const { rows } = await client.query<{ version: number }>(
    "select coalesce(max(version), 0) as version from format",
  );
  let version = rows[0]?.version ?? 0;
  for (const step of pendingMigrations("postgres", version, "It")) {
    await client.query(`${step}; insert into format values (${++version})`);
  }
}

/** The URL is not repeated, since it may hold a password. */
function unusable(error: unknown): Error {
  return new Error(
    `PostgreSQL cannot be used: ${describe(error)}. Check the server, and the URL in "database".`,
  );
}

function fail(error: unknown): never {
  throw storageFailed(describe(error));
}

/** A failure to connect to each address of a name has no message of its own. */
function describe(error: unknown): string {
  return messageOf(error instanceof AggregateError ? error.errors[0] : error);
}
