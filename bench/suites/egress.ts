import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { APIS, eventText } from "../../test/support/servers/model-apis.ts";
import { overRpc } from "../clients/transports.ts";
import { LOAD_AGENT, startGateway } from "../servers/gateway.ts";
import { afterSuite } from "../servers/scratch.ts";
import { figure, type Table } from "../table.ts";
import { median, seatOf } from "../work.ts";
import { downloadRows } from "./downloads.ts";

const CALLS = 200;
/** The gateway stores a call's usage after its answer. That time is not the next call's. */
const PAUSE = 5;
const PATH = "/v1/messages";
const KEY = "a-key-as-long-as-a-real-one-".repeat(4);

export async function egress(): Promise<Table> {
  return [
    ["Egress", "Direct", "Through the gateway", "Cost"],
    ...(await modelRows()),
    ...(await downloadRows()),
  ];
}

/** The benchmark makes the calls itself, with a worker's base URL and stand-in key. They are metered. */
async function modelRows(): Promise<Table> {
  const upstream = await startModel();
  const load = {
    command: "sh",
    args: ["-c", 'echo "$MODEL" > model.txt; exec "$@"', "sh", LOAD_AGENT.command, ...LOAD_AGENT.args],
    modelApi: { format: "anthropic", url: upstream, key: KEY },
    env: { MODEL: "{modelUrl} {modelKey}" },
    pool: { warm: 0, maxProcesses: 1 },
  };
  const { url, cwd } = await startGateway({ agents: { load } });
  await seatOf(overRpc(url, "load"), cwd);
  const [listener = "", standIn = ""] = readFileSync(join(cwd, "model.txt"), "utf8").trim().split(" ");

  const rows: Table = [];
  for (const kilobytes of [2, 100, 1000]) {
    const message = { role: "user", content: 'A line of "code".\n'.repeat(50) };
    const body = Buffer.from(JSON.stringify({ model: "stub", messages: Array(kilobytes).fill(message) }));
    const times = { direct: [] as number[], proxied: [] as number[] };
    while (times.direct.length < CALLS) {
      times.direct.push(await firstByte(upstream, KEY, body));
      times.proxied.push(await firstByte(listener, standIn, body));
    }
    const [direct, proxied] = [median(times.direct), median(times.proxied)];
    const figures = [direct, proxied, proxied - direct].map((time) => figure(time, " ms"));
    rows.push([`A model call of ${figure(kilobytes)} KB, to its first byte`, ...figures]);
  }
  return rows;
}

async function startModel(): Promise<string> {
  const { body = [], end = [] } =
    APIS.find(({ path }) => path.test(PATH))?.stream({ text: ["Hello."] }) ?? {};
  const events = [...body, ...end].map(eventText).join("");
  const server = createServer((call, response) =>
    call
      .resume()
      .on("end", () => response.writeHead(200, { "content-type": "text/event-stream" }).end(events)),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  afterSuite(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function firstByte(base: string, key: string, body: Buffer): Promise<number> {
  await sleep(PAUSE);
  const start = performance.now();
  const call = request(base + PATH, { method: "POST", headers: { "x-api-key": key } }).end(body);
  const [response] = await once(call, "response");
  if (response.statusCode !== 200) throw new Error(`${base} answered ${response.statusCode}.`);
  const ended = once(response, "end");
  await once(response, "data");
  const time = performance.now() - start;
  await ended;
  return time;
}
