import { execFile, execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { freePort, systemProgram } from "./system-programs.ts";

const DEBIAN = "/usr/lib/postgresql";
const debianFolders = existsSync(DEBIAN)
  ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin"))
  : [];
const initdb = systemProgram("initdb", debianFolders);

export const hasPostgres = initdb !== undefined;

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/** A PostgreSQL server of its own, on loopback. */
export async function startPostgres() {
  const folder = mkdtempSync(join(tmpdir(), "acp-gateway-postgres-"));
  const port = await freePort();
  // It refuses to run as root.
  const id = (flag) => Number(execFileSync("id", [flag, "postgres"]));
  const owner = process.getuid() === 0 ? { uid: id("-u"), gid: id("-g") } : {};
  if (owner.uid) chownSync(folder, owner.uid, owner.gid);
  const run = (program, ...args) =>
    promisify(execFile)(join(dirname(initdb), program), args, { ...owner, cwd: folder });
  const data = join(folder, "data");
  const control = (...args) => run("pg_ctl", "-D", data, "-l", join(folder, "log"), "--wait", ...args);
  const settings = `-h 127.0.0.1 -p ${port} -k "" -c fsync=off`;
  const urlOf = (database) => `postgres://gateway@127.0.0.1:${port}/${database}`;

  await run(
    "initdb",
    "-D",
    data,
    "-U",
    "gateway",
    "--auth=trust",
    "--no-sync",
    "--encoding=UTF8",
    "--locale=C",
  );
  const server = {
    start: () => control("-o", settings, "start"),
    stop: () => control("-m", "fast", "stop"),
    /** The URL of a new, empty database. */
    async createDatabase() {
      const name = `test_${randomBytes(6).toString("hex")}`;
      await query(urlOf("postgres"), `create database ${name}`);
      return urlOf(name);
    },
    async remove() {
      await control("-m", "immediate", "stop").catch(() => {});
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await server.start();
  return server;
}

export async function query(url, sql) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}
