import type { Client } from "../clients/client.ts";
import { overAcpHttp, overRpc, overWebSocket } from "../clients/transports.ts";
import { startGateway } from "../servers/gateway.ts";
import { figure, type Table } from "../table.ts";
import { burst, many, median, medianEcho, seatOf } from "../work.ts";

export const ROUTE_HEAD = ["Route", "Burst", "Lost", "Echo"];

export async function routes(): Promise<Table> {
  const { url, cwd } = await startGateway();
  return [
    ROUTE_HEAD,
    await routeRow("`/v2/rpc`", overRpc(url, "load"), cwd),
    await routeRow("`/acp` over HTTP", overAcpHttp(url, "load"), cwd),
    await routeRow("`/acp` over a WebSocket", overWebSocket(url, "load"), cwd),
  ];
}

export async function routeRow(name: string, client: Promise<Client>, cwd: string): Promise<string[]> {
  const seat = await seatOf(client, cwd);
  const bursts = await many(5, () => burst(seat), 1);
  const echo = median(await many(3, () => medianEcho(seat), 1));
  seat.client.transport.close();
  const lost = Math.max(...bursts.map((run) => run.lost));
  return [
    name,
    figure(median(bursts.map(({ rate }) => rate)), "/s"),
    figure(100 * lost, "%"),
    figure(echo, " ms"),
  ];
}
