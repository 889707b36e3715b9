// npm run bench [-- SUITE…]. All of it stays on loopback, and needs Linux.
import { cpus, totalmem } from "node:os";
import { endSuite } from "./servers/scratch.ts";
import { checkouts } from "./suites/checkouts.ts";
import { cluster, databaseLoad } from "./suites/cluster.ts";
import { commands } from "./suites/commands.ts";
import { idle, streaming } from "./suites/crowds.ts";
import { egress } from "./suites/egress.ts";
import { environments } from "./suites/environments.ts";
import { neighbours } from "./suites/neighbours.ts";
import { firstChunk, relay } from "./suites/peer.ts";
import { queue } from "./suites/queue.ts";
import { routes } from "./suites/routes.ts";
import { history, large, stored } from "./suites/sizes.ts";
import { soak } from "./suites/soak.ts";
import { markdownOf, type Table } from "./table.ts";

const SUITES: Record<string, () => Promise<Table>> = {
  "first-chunk": firstChunk,
  relay,
  commands,
  routes,
  egress,
  streaming,
  idle,
  stored,
  history,
  large,
  soak,
  neighbours,
  queue,
  checkouts,
  environments,
  cluster,
  "database-load": databaseLoad,
};
const LONGEST_SUITE = 15 * 60_000;

const asked = process.argv.length > 2 ? process.argv.slice(2) : ["first-chunk", "relay"];
const names = asked.includes("all") ? Object.keys(SUITES) : asked;
const unknown = names.find((name) => !Object.hasOwn(SUITES, name));
if (unknown)
  await quit(`There is no suite "${unknown}". Choose from: all, ${Object.keys(SUITES).join(", ")}.`);
process.on("SIGINT", () => quit("Stopped."));
process.on("uncaughtException", (error) => quit(error.stack));

console.log(
  `Node ${process.versions.node}, ${cpus().length} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GB`,
);
for (const name of names) {
  const limit = setTimeout(() => quit(`${name} did not end in time.`), LONGEST_SUITE);
  console.log(`\n${markdownOf((await SUITES[name]?.()) ?? [])}`);
  await endSuite();
  clearTimeout(limit);
}
process.exit();

async function quit(reason: unknown): Promise<never> {
  console.error(reason);
  await endSuite();
  process.exit(1);
}
