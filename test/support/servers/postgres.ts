import { execFile, execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { chownSync, existsSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { removeFolder } from "../folder.ts";
import { freePort, systemProgram } from "../system-programs.ts";

const DEBIAN = "/usr/lib/postgresql";
const debianFolders = existsSync(DEBIAN)
  ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin"))
  : [];
const initdb = systemProgram("initdb", debianFolders);

export const hasPostgres = initdb !== undefined;

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/** A PostgreSQL server of its own, on loopback. */
export async function startPostgres({ fsync = false } = {}) {
  if (!initdb) throw new Error("PostgreSQL is not installed.");
  const folder = mkdtempSync(join(tmpdir(), "acp-gateway-postgres-"));
  const port = await freePort();
  // It refuses to run as root.
  const id = (flag: string) => Number(execFileSync("id", [flag, "postgres"]));
  const owner = process.getuid?.() === 0 ? { uid: id("-u"), gid: id("-g") } : {};
  if (owner.uid) chownSync(folder, owner.uid, owner.gid);
  const run = (program: string, ...args: string[]) =>
    promisify(execFile)(join(dirname(initdb), program), args, { ...owner, cwd: folder });
  const data = join(folder, "data");
  const control = (...args: string[]) =>
    run("pg_ctl", "-D", data, "-l", join(folder, "log"), "--wait", ...args);
  const settings = `-h 127.0.0.1 -p ${port} -k "" -c fsync=${fsync}`;
  const urlOf = (database: string) => `postgres://gateway@127.0.0.1:${port}/${database}`;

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
    /** Writes files into its data folder, such as a certificate or pg_hba.conf, and restarts it. */
    async reconfigure(files: Record<string, string>) {
      for (const [name, text] of Object.entries(files)) {
        writeFileSync(join(data, name), text, { mode: 0o600 });
        if (owner.uid) chownSync(join(data, name), owner.uid, owner.gid);
      }
      await control("-m", "fast", "-o", settings, "restart");
    },
    pid: () => Number.parseInt(readFileSync(join(data, "postmaster.pid"), "utf8"), 10),
    stop: () => control("-m", "fast", "stop"),
    /** The URL of a new, empty database. */
    async createDatabase() {
      const name = `test_${randomBytes(6).toString("hex")}`;
      await query(urlOf("postgres"), `create database ${name}`);
      return urlOf(name);
    },
    /** The URL of a new database, restored from a `pg_dump` of this one. */
    async restoreDumpOf(url: string) {
      const [dump, restored] = [join(folder, "dump"), await server.createDatabase()];
      await run("pg_dump", "--format=custom", "--file", dump, url);
      await run("pg_restore", "--dbname", restored, dump);
      return restored;
    },
    async remove() {
      await control("-m", "immediate", "stop").catch(() => {});
      await removeFolder(folder);
    },
  };
  await server.start();
  return server;
}

export async function query(url: string, sql: string) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}
