import type { Socket } from "node:net";
import type pg from "pg";
import { ignore } from "../async/waiting.ts";
import { logIfFault } from "../rpc/errors.ts";
import { connect } from "../store/postgres/client.ts";
import { type Sql, sql } from "../store/sql.ts";
import type { Cluster } from "./cluster.ts";

const CHANNEL = "acp_gateway";
const QUERY_TIMEOUT = 3000;

/** What nodes tell each other. PostgreSQL carries up to 8,000 bytes, so an event only names what it is about. */
export type ClusterEvent =
  | { type: "grew"; heads: [sessionId: string, head: number][] }
  | { type: "cancel" | "release" | "deleted" | "unattended" | "prompts" | "viewers"; sessionId: string }
  | { type: "answered"; sessionId: string; id: string; optionId: string | null; by: string }
  | { type: "settled" | "cancelRun"; id: string }
  | { type: "spent"; requests: [user: string, count: number][] }
  | { type: "tokens"; owner: string }
  | { type: "nodes" | "runs" };

/** This node's own connection to PostgreSQL, for events and its lease. Neither may wait behind the log's writes. */
export class ControlConnection {
  private client?: Promise<pg.Client>;
  private isClosed = false;

  constructor(
    private readonly url: string,
    private readonly node: string,
    private readonly subscriber: Pick<Cluster, "onEvent" | "catchUp">,
  ) {}

  /** Connects first, if the connection is down. */
  async query<Row extends pg.QueryResultRow>(query: Sql): Promise<Row[]> {
    if (this.isClosed) throw new Error("This node has left the cluster.");
    this.client ??= this.connect();
    const { client } = this;
    try {
      return (await (await client).query<Row>(query)).rows;
    } catch (error) {
      this.hangUp(client);
      throw error;
    }
  }

  /** A lost event costs time and nothing else: what it is about is in the tables, or is asked for again. */
  announce(event: ClusterEvent): void {
    this.query(sql`select pg_notify(${CHANNEL}, ${JSON.stringify({ ...event, from: this.node })})`).catch(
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
    const { client } = await connect(this.url, { query_timeout: QUERY_TIMEOUT });
    client.on("notification", ({ payload }) => {
      try {
        const { from, ...event } = JSON.parse(payload ?? "{}");
        if (from !== this.node) this.subscriber.onEvent(event);
      } catch (error) {
        // As in a cancel for a child that has ended. It must not end the connection.
        logIfFault(error);
      }
    });
    try {
      await client.query(`listen ${CHANNEL}`);
    } catch (error) {
      client.end().catch(ignore);
      throw error;
    }
    this.subscriber.catchUp();
    return client;
  }

  private hangUp(client: Promise<pg.Client> | undefined): void {
    if (client === this.client) this.client = undefined;
    client?.then((open) => open.end()).catch(ignore);
  }
}
