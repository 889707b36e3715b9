import { tmpdir } from "node:os";
import type { FastifyInstance } from "fastify";
import type { Gateway } from "../src/gateway.ts";
import { workspaceRoots } from "../src/launch/private-paths.ts";
import { diskLevels, isExhausted } from "../src/resources/disk-levels.ts";
import { sql } from "../src/store/sql.ts";
import { Problem } from "./problem.ts";

export async function healthRoutes(app: FastifyInstance, { gateway }: { gateway: Gateway }): Promise<void> {
  const { db } = gateway.store;
  const open = (summary: string) => ({ config: { public: true }, schema: { summary } });
  for (const path of ["/v2/health", "/v1/health"])
    app.get(path, open("The process is alive"), async () => ({ status: "ok" }));

  app.get("/v2/ready", open("This node takes new work"), async () => {
    if (gateway.draining) throw new Problem(503, "The gateway is shutting down.");
    await db.read(sql`select 1`).catch(() => {
      throw new Problem(503, "The gateway cannot reach its database.");
    });
    if (db.faults.writesFail)
      throw new Problem(503, "The gateway cannot write to its database. Its log says why.");
    // The database needs no new file, and can reuse its own room. No worker can start without either.
    const { config } = gateway;
    const lasting = diskLevels([config.dataDir, ...workspaceRoots(config)]);
    const needed = [...lasting.filter(({ unit }) => unit === "files"), ...diskLevels([tmpdir()])];
    const full = needed.find(isExhausted);
    if (!full) return { status: "ready" };
    const what = full.unit === "files" ? "inodes" : "room";
    throw new Problem(503, `A disk of the gateway's has no free ${what}. Delete some sessions or files.`);
  });
}
