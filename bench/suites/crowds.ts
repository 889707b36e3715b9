import { setTimeout as sleep } from "node:timers/promises";
import { overRpc } from "../clients/transports.ts";
import { type Server, startGateway } from "../servers/gateway.ts";
import { bySize, figure, type Table } from "../table.ts";
import { megabytes, withCpu } from "../usage.ts";
import { echo, many, type Seat, seatOf, stream } from "../work.ts";

/** Long enough for two sweeps and four heartbeats. */
const IDLE_WATCH = 60_000;
const SETTLE = 10_000;

export function streaming(): Promise<Table> {
  return bySize("Sessions at 20 chunks/s", [100, 1000], async (size) => {
    const gateway = await startGateway();
    const seats = await crowd(gateway, size);
    await stream(seats, 20, 3);
    const [{ median, p99, lost }, cpu] = await withCpu(
      () => [gateway.pid],
      () => stream(seats, 20, 20),
    );
    const memory = megabytes(gateway.pid);
    await gateway.stop();
    return {
      "Chunks lost": figure(lost),
      "Delay, median": figure(median, " ms"),
      "Delay, p99": figure(p99, " ms"),
      "Gateway's CPU": figure(cpu, "%"),
      "Gateway's memory": figure(memory, " MB"),
    };
  });
}

export function idle(): Promise<Table> {
  return bySize("Connected idle sessions", [1000, 10_000], async (size) => {
    const gateway = await startGateway();
    await crowd(gateway, size);
    await sleep(SETTLE);
    const [, cpu] = await withCpu(
      () => [gateway.pid],
      () => sleep(IDLE_WATCH),
    );
    const memory = megabytes(gateway.pid);
    await gateway.stop();
    return { "Gateway's memory": figure(memory, " MB"), "Gateway's CPU": figure(cpu, "%") };
  });
}

/** Each has its own connection and stream, and has had a turn. */
export function crowd({ url, cwd }: Server, size: number): Promise<Seat[]> {
  return many(size, async () => {
    const seat = await seatOf(overRpc(url, "load"), cwd);
    await echo(seat);
    return seat;
  });
}
