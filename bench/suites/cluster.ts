import { query, startPostgres } from "../../test/support/servers/postgres.ts";
import { overRpc } from "../clients/transports.ts";
import { startGateway } from "../servers/gateway.ts";
import { afterSuite, scratch } from "../servers/scratch.ts";
import { bySize, figure, type Table } from "../table.ts";
import { children, withCpu } from "../usage.ts";
import { stream } from "../work.ts";
import { crowd } from "./crowds.ts";
import { ROUTE_HEAD, routeRow } from "./routes.ts";

const SECONDS = 20;

export async function cluster(): Promise<Table> {
  const database = await (await durablePostgres()).createDatabase();
  const folder = scratch();
  const { url, cwd } = await startGateway({ database }, folder);
  const alone = await routeRow("One node on PostgreSQL", overRpc(url, "load"), cwd);
  const other = await startGateway({ database }, folder);
  return [
    ROUTE_HEAD,
    alone,
    await routeRow("Through a forwarding node", overRpc(url, "load", other.url), cwd),
  ];
}

/** With a second node there, since the first then announces what it writes. */
export async function databaseLoad(): Promise<Table> {
  const postgres = await durablePostgres();
  return bySize("Sessions at 20 chunks/s, on PostgreSQL", [20, 200], async (size) => {
    const config = { database: await postgres.createDatabase() };
    const nodes = [await startGateway(config), await startGateway(config)] as const;
    const seats = await crowd(nodes[0], size);
    await stream(seats, 20, 2);
    const written = async () => {
      const sql = `select txid_current() as commits, pg_current_wal_lsn() - '0/0' as wal, pg_database_size(current_database()) as size`;
      return Object.values((await query(config.database, sql))[0] ?? {}).map(Number);
    };
    const before = await written();
    const processes = () => [postgres.pid(), ...children(postgres.pid())];
    const [{ p99, lost }, cpu] = await withCpu(processes, () => stream(seats, 20, SECONDS));
    const [commits = 0, wal = 0, growth = 0] = (await written()).map(
      (value, index) => (value - Number(before[index])) / SECONDS,
    );
    for (const node of nodes) await node.stop();
    return {
      "Chunks lost": figure(lost),
      "Delay, p99": figure(p99, " ms"),
      Commits: figure(commits, "/s"),
      "PostgreSQL's CPU": figure(cpu, "%"),
      "Write-ahead log": figure(wal / 1024, " KB/s"),
      "Growth of the database": figure(growth / 1024, " KB/s"),
    };
  });
}

async function durablePostgres() {
  const postgres = await startPostgres({ fsync: true });
  afterSuite(() => postgres.remove());
  return postgres;
}
