import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { scratch, scripted, serve, until } from "./gateway.ts";
import { hasPostgres, startPostgres } from "./servers/postgres.ts";
import { shareGateways } from "./shared-gateway.ts";
import { freePort, systemProgram } from "./system-programs.ts";

const nginx = systemProgram("nginx");

export const hasNginx = nginx !== undefined;
export const canCluster = hasPostgres && hasNginx;

const agents = {
  scripted: scripted({ env: { RESTORE: "load" }, pool: { sessionsPerProcess: 8 } }),
  mock: { preset: "mock", pool: { warm: 0 } },
};

/** Three gateways that start together on one new database and one shared folder, behind round-robin. */
export async function startCluster(postgres, config = {}) {
  const database = await postgres.createDatabase();
  const folder = scratch();
  const nodes = await Promise.all([0, 1, 2].map(() => serve({ database, agents, ...config }, { folder })));
  return { database, nodes, balancer: await startBalancer(nodes) };
}

/** Gives a function like `startCluster`, for a suite whose tests take turns on one: see shared-gateway.ts. */
export function shareCluster() {
  let postgres;
  let database;
  let gateways;
  beforeAll(async () => {
    postgres = await startPostgres();
    database = await postgres.createDatabase();
    gateways = shareGateways(3, { database, agents });
  });
  afterAll(() => gateways?.discard().finally(postgres.remove));
  return async (config = {}) => {
    const nodes = await gateways.lend(config);
    return { database, nodes, balancer: await startBalancer(nodes) };
  };
}

export async function startBalancer(nodes) {
  const folder = scratch();
  chmodSync(folder, 0o755);
  const port = await freePort();
  const temp = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (kind) => `${kind}_temp_path ${kind};`,
  );
  // The file that users deploy, with these nodes in place of Docker's names.
  const deployed = readFileSync(new URL("../../deploy/cluster/nginx.conf", import.meta.url), "utf8")
    .replace("listen 2468", `listen 127.0.0.1:${port}`)
    .replace("http://gateway:2468", "http://nodes");
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; error_log error.log; events {}
     http {
       access_log off; ${temp.join(" ")}
       upstream nodes { ${nodes.map(({ url }) => `server ${new URL(url).host} fail_timeout=1s;`).join(" ")} }
       ${deployed}
     }`,
  );
  const child = spawn(nginx, ["-p", folder, "-c", "nginx.conf", "-e", "error.log"], { stdio: "inherit" });
  const exited = once(child, "exit");
  onTestFinished(async () => {
    child.kill();
    await exited;
  });
  const url = `http://127.0.0.1:${port}`;
  await until(async () => expect((await fetch(`${url}/v2/health`)).status).toBe(200));
  return { url, token: nodes[0].token };
}
