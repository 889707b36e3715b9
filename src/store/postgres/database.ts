import { hash, randomUUID } from "node:crypto";
import pg from "pg";
import { HOUR } from "../../../client/durations.ts";
import { ignore } from "../../async/waiting.ts";
import type { Database } from "../database.ts";
import { codeOf, describe, Faults } from "../faults.ts";
import { pendingMigrations } from "../migrations.ts";
import type { Sql } from "../sql.ts";
import { PostgresAppender } from "./appender.ts";
import { connect, isTurnedAway, PostgresClient } from "./client.ts";

const POOL_SIZE = 8;
/** Any number does, as long as every node uses the same one. */
const MIGRATION_LOCK = 24_682_468;
/**
 * A node that is paused in a transaction must not keep its row locks from the node that takes over.
 * PgBouncer would refuse this setting as a start-up parameter.
 */
const BEGIN = "begin; set local idle_in_transaction_session_timeout = 5000";
/** The classes of SQLSTATE that are about one statement: its data, a constraint, a deadlock or a size. */
const STATEMENTS_FAULT = /^(2[123]|40|54)...$/;

/** PostgreSQL, which several nodes share. */
export class PostgresDatabase implements Database {
  readonly dialect = "postgres";
  readonly node = randomUUID();
  readonly process = this.node;
  readonly faults = new Faults((...statements) => this.write(...statements));
  readonly appender = new PostgresAppender((text, values) =>
    this.writing(this.withClient(async (client) => (await this.run(client, { text, values })).rows)),
  );
  private readonly pool: pg.Pool;
  /** The name under which each statement is prepared. */
  private readonly names = new Map<string, string>();

  static async open(url: string): Promise<PostgresDatabase> {
    let db: PostgresDatabase | undefined;
    try {
      db = new PostgresDatabase(url, await workingConfig(url));
      await db.transaction(migrate);
      return db;
    } catch (error) {
      await db?.close();
      throw unusable(error);
    }
  }

  private constructor(
    private readonly url: string,
    config: pg.ClientConfig,
  ) {
    this.pool = new pg.Pool({ ...config, max: POOL_SIZE, Client: PostgresClient });
    // A connection that breaks fails its own query, and is replaced at the next.
    this.pool.on("error", ignore);
  }

  async read<Row>(query: Sql): Promise<Row[]> {
    try {
      return (await this.withClient((client) => this.run(client, query))).rows;
    } catch (error) {
      throw this.faults.report(error);
    }
  }

  write(...statements: Sql[]): Promise<boolean> {
    const apply = async (client: pg.PoolClient) => {
      for (const [index, statement] of statements.entries()) {
        if ((await this.run(client, statement)).rowCount === 0 && index === 0) return false;
      }
      return true;
    };
    return this.writing(statements.length === 1 ? this.withClient(apply) : this.transaction(apply));
  }

  /** The server looks after its own disk. */
  erase(statement: Sql): Promise<boolean> {
    return this.write(statement);
  }

  transaction<T>(work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    return this.withClient(async (client) => {
      await client.query(BEGIN);
      const result = await work(client);
      await client.query("commit");
      return result;
    });
  }

  async close(): Promise<void> {
    this.faults.stop();
    if (!this.pool.ending) await this.pool.end();
  }

  private writing<T>(work: Promise<T>): Promise<T> {
    return work.catch((error: unknown) => {
      throw this.faults.report(error, { stopsWrites: !STATEMENTS_FAULT.test(codeOf(error)) });
    });
  }

  private async withClient<T>(work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    const client = await this.pool.connect().catch(async (error: unknown) => {
      if (!isTurnedAway(error)) throw error;
      // The server may have gained or lost TLS, or its certificate may have changed, since the last time.
      Object.assign(this.pool.options, await workingConfig(this.url));
      return this.pool.connect();
    });
    try {
      const result = await work(client);
      client.release();
      return result;
    } catch (error) {
      // Dropping the connection rolls back, whatever state it is in.
      client.release(true);
      throw error;
    }
  }

  private run(
    client: pg.PoolClient,
    { text, values }: Pick<Sql, "text" | "values">,
  ): Promise<pg.QueryResult> {
    const name = this.names.get(text) ?? hash("sha1", text);
    this.names.set(text, name);
    return client.query({ name, text, values });
  }
}

/** Connects, and changes nothing. */
export async function ping(url: string): Promise<void> {
  await workingConfig(url).catch((error: unknown) => Promise.reject(unusable(error)));
}

async function workingConfig(url: string): Promise<pg.ClientConfig> {
  const { client, config } = await connect(url);
  await client.end();
  return config;
}

/** Nodes that start together queue at the lock, and all but the first find nothing to do. */
async function migrate(client: pg.PoolClient): Promise<void> {
  // A step that rewrites a large table takes longer than any other query may.
  const runLong = (text: string) => client.query({ text, query_timeout: HOUR } as pg.QueryConfig);
  await client.query("set local statement_timeout = 0; set local lock_timeout = 0");
  await runLong(`select pg_advisory_xact_lock(${MIGRATION_LOCK})`);
  await client.query("create table if not exists format (version integer primary key)");
  const { rows } = await client.query<{ version: number }>(
    "select coalesce(max(version), 0) as version from format",
  );
  let version = rows[0]?.version ?? 0;
  for (const step of pendingMigrations("postgres", version, "It")) {
    await runLong(`${step}; insert into format values (${++version})`);
  }
}

/** Runs one query without joining the cluster or migrating its database. */
export async function readOnce(url: string, query: string): Promise<unknown[]> {
  try {
    const { client } = await connect(url);
    return (await client.query(query).finally(() => client.end())).rows;
  } catch (error) {
    throw unusable(error);
  }
}

/** The URL is not repeated, since it may hold a password. */
function unusable(error: unknown): Error {
  return new Error(
    `PostgreSQL cannot be used: ${describe(error)}. Check the server, and the URL in "database".`,
  );
}
