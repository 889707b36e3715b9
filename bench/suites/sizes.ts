import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { SqliteDatabase } from "../../src/store/sqlite/database.ts";
import { storeOn } from "../../src/store/store.ts";
import type { SessionDetails } from "../../src/store/tables/sessions.ts";
import { overRpc } from "../clients/transports.ts";
import { LOAD_AGENT, startGateway } from "../servers/gateway.ts";
import { scratch } from "../servers/scratch.ts";
import { bySize, figure, type Table } from "../table.ts";
import { megabytes } from "../usage.ts";
import { echo, many, median, seatOf, timed } from "../work.ts";

const UPDATES_PER_TURN = 1000;

export function stored(): Promise<Table> {
  return bySize("Stored sessions", [10_000, 100_000], async (size) => {
    const folder = scratch();
    const { db, sessions } = storeOn(new SqliteDatabase(join(folder, "data")));
    const details: SessionDetails = { setup: {}, secrets: [], settings: {}, memory: "empty", remembered: [] };
    await many(
      size,
      () => sessions.create({ id: randomUUID(), owner: "local", agent: "load", cwd: folder, details }),
      5000,
    );
    await db.close();
    const runs = await many(5, () => startAndList(folder), 1);
    return {
      "Start-up": figure(median(runs.map(({ start }) => start)), " ms"),
      "First page of the list": figure(median(runs.map(({ list }) => list)), " ms"),
    };
  });
}

async function startAndList(folder: string): Promise<{ start: number; list: number }> {
  const begun = performance.now();
  const gateway = await startGateway({}, folder);
  const start = performance.now() - begun;
  const client = await overRpc(gateway.url, "load");
  const list = median(await many(21, () => timed(() => client.request("session/list", {})), 1));
  await gateway.stop();
  return { start, list };
}

export function history(): Promise<Table> {
  return bySize("Updates in one session", [20_000, 100_000, 1_000_000], async (size) => {
    const folder = scratch();
    const writer = await startGateway({}, folder);
    const { client, sessionId } = await seatOf(overRpc(writer.url, "load"), writer.cwd);
    await many(size / UPDATES_PER_TURN, () => client.prompt(sessionId, `burst ${UPDATES_PER_TURN}`), 1);
    await writer.stop();

    const { url, cwd, pid, stop } = await startGateway({}, folder);
    const reader = await overRpc(url, "load");
    const load = (meta: object) =>
      timed(() =>
        reader.request("session/load", { sessionId, cwd, mcpServers: [], _meta: { "acp-gateway": meta } }),
      );
    const last = median(await many(9, () => load({ turns: 20 }), 1));
    let peak = 0;
    const watch = setInterval(() => {
      peak = Math.max(peak, megabytes(pid));
    }, 10);
    reader.chunks = 0;
    const whole = await load({}).finally(() => clearInterval(watch));
    await stop();
    return {
      "Its last 20 turns": figure(last, " ms"),
      "A full replay": figure(whole, " ms"),
      "Updates missing from it": figure(size - reader.chunks),
      "Gateway's peak memory in it": figure(peak, " MB"),
    };
  });
}

export function large(): Promise<Table> {
  return bySize("A neighbour's longest wait, by MB in a message", [2, 20], async (size) => {
    const { url, cwd, stop } = await startGateway({ agents: { load: LOAD_AGENT } });
    const [sender, neighbour] = [
      await seatOf(overRpc(url, "load"), cwd),
      await seatOf(overRpc(url, "load"), cwd),
    ];
    await many(500, () => echo(neighbour), 1);
    const waitDuring = async (...prompt: string[]) => {
      let isSending = true;
      let longest = 0;
      const sent = sender.client.prompt(sender.sessionId, ...prompt).finally(() => {
        isSending = false;
      });
      while (isSending) longest = Math.max(longest, await echo(neighbour));
      await sent;
      return longest;
    };
    const length = size * 2 ** 20;
    const up = median(await many(5, () => waitDuring("x".repeat(length), "echo"), 1));
    const down = median(await many(5, () => waitDuring(`big ${length}`), 1));
    await stop();
    return { "From a client": figure(up, " ms"), "From an agent": figure(down, " ms") };
  });
}
