import type { Socket } from "node:net";
import pg from "pg";
import { ignore } from "../rpc/waiting.ts";
import { clientConfig } from "../store/postgres.ts";

const CHANNEL = "acp_gateway";
const QUERY_TIMEOUT = 3000;

/** What nodes tell each other. PostgreSQL carries up to 8,000 bytes, so news names things and does not hold them. */
export type News =
  | { type: "grew"; heads: [sessionId: string, head: number][] }
  | { type: "cancel" | "release" | "deleted" | "unattended"; sessionId: string }
  | { type: "answered"; sessionId: string; id: string; optionId: string | null; by: string }
  | { type: "settled"; id: string }
  | { type: "spent"; requests: [user: string, count: number][] }
  | { type: "nodes" };

interface Audience {
  hear(news: News): void;
  /** The line was down, so any news may have been missed. */
  catchUp(): void;
}

/** This node's own connection to PostgreSQL, for news and its lease. Neither may wait behind the log's writes. */
export class Line {
  private client?: Promise<pg.Client>;
  private isClosed = false;

  constructor(
    private readonly url: string,
    private readonly node: string,
    private readonly audience: Audience,
  ) {}

  /** Connects first, if the line is down. */
  async query<Row extends pg.QueryResultRow>(sql: string, ...values: unknown[]): Promise<Row[]> {
    if (this.isClosed) throw new Error("This node has left the cluster.");
    this.client ??= this.connect();
    const { client } = this;
    try {
      return (await (await client).query<Row>(sql, values)).rows;
    } catch (error) {
      this.hangUp(client);
      throw error;
    }
  }

  /** Lost news costs time and nothing else: what it is about is in the tables, or is asked for again. */
  announce(news: News): void {
    this.query("select pg_notify($1, $2)", CHANNEL, JSON.stringify({ ...news, from: this.node })).catch(
      ignore,
    );
  }

  /** This machine's address on the network that reaches the database. */
  async localAddress(): Promise<string | undefined> {
    return ((await this.client)?.connection.stream as Socket | undefined)?.localAddress;
  }

  close(): void {
    this.isClosed = true;
    this.hangUp(this.client);
  }

  private async connect(): Promise<pg.Client> {
    const client = new pg.Client({ ...clientConfig(this.url), query_timeout: QUERY_TIMEOUT });
    client.on("error", ignore).on("notification", ({ payload }) => {
      try {
        const { from, ...news } = JSON.parse(payload ?? "{}");
        if (from !== this.node) this.audience.hear(news);
      } catch {
        // As in a cancel for a child that has ended. It must not take the line down.
      }
    });
    try {
      await client.connect();
      await client.query(`listen ${CHANNEL}`);
    } catch (error) {
      client.end().catch(ignore);
      throw error;
    }
    this.audience.catchUp();
    return client;
  }

  private hangUp(client: Promise<pg.Client> | undefined): void {
    if (client === this.client) this.client = undefined;
    client?.then((open) => open.end()).catch(ignore);
  }
}
