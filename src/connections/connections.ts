import { setTimeout as sleep } from "node:timers/promises";
import { Refusal } from "../rpc/errors.ts";
import { shuttingDown } from "../sessions/refusals.ts";
import {
  type ClientIdentity,
  Connection,
  type ConnectionObserver,
  type ConnectionsContext,
} from "./connection.ts";

const MAX_CONNECTIONS_PER_USER = 20_000;
const LAST_WORDS_GRACE = 2000;

/** Every open connection. */
export class Connections {
  private readonly all = new Set<Connection>();
  private readonly perUser = new Map<string, number>();
  private isStopped = false;

  constructor(private readonly context: ConnectionsContext) {}

  get size(): number {
    return this.all.size;
  }

  open(identity: ClientIdentity, observer?: ConnectionObserver): Connection {
    const count = this.perUser.get(identity.user.name) ?? 0;
    if (this.isStopped) throw shuttingDown();
    if (count >= MAX_CONNECTIONS_PER_USER) {
      throw new Refusal(
        "quota_exceeded",
        `You have ${count} connections open. Close the ones that you do not use.`,
      );
    }
    const connection = new Connection(this.context, identity, this.forget, observer);
    this.perUser.set(identity.user.name, count + 1);
    this.all.add(connection);
    return connection;
  }

  refreshUsers(): void {
    for (const connection of this.all) connection.refreshUser();
  }

  sweep(now: number): void {
    for (const connection of this.all) connection.sweep(now);
  }

  /** Gives streams a moment to send what they hold. No connection is opened after it. */
  async finishSending(): Promise<void> {
    const deadline = Date.now() + LAST_WORDS_GRACE;
    do await sleep(10);
    while ([...this.all].some((connection) => connection.hasMoreToSend) && Date.now() < deadline);
    this.isStopped = true;
  }

  closeAll(): void {
    for (const connection of this.all) connection.close();
  }

  private readonly forget = (connection: Connection): void => {
    const { name } = connection.user;
    if (this.all.delete(connection)) this.perUser.set(name, (this.perUser.get(name) ?? 1) - 1);
  };
}
