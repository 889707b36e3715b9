import { execFile, execFileSync, spawn } from "node:child_process";
import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { PostgresDatabase, ping } from "../../src/store/postgres/database.ts";
import { parseUrl } from "../../src/store/postgres/url.ts";
import { raw } from "../../src/store/sql.ts";
import { connectRaw } from "../support/clients/raw-client.ts";
import { newFolder, removeFolder } from "../support/folder.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { hasPostgres, type Postgres, query, startPostgres } from "../support/servers/postgres.ts";
import { freePort, systemProgram } from "../support/system-programs.ts";

const [psql, openssl, pgbouncer] = ["psql", "openssl", "pgbouncer"].map((name) => systemProgram(name));

const PASSWORD = "a+b c/d@e%";
const USES_TLS = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
const HBA = `
hostssl   all tls_only   127.0.0.1/32 trust
hostnossl all plain_only 127.0.0.1/32 trust
hostssl   all certified  127.0.0.1/32 cert
host      all scram      127.0.0.1/32 scram-sha-256
host      all gateway    127.0.0.1/32 trust
`;

test.for([
  ["host=db dbname=gateway password=hunter2", "must look like postgres://"],
  ["postgres://me:hunter2@one,two/gateway", "several hosts"],
  ["postgres://me:hunter2@db/gateway?sslmod=require", 'the parameter "sslmod"'],
  ["postgres://me:hunter2@db/gateway?sslmode=on", "sslmode must be one of disable, allow"],
  ["postgres://me:hunter2%@db/gateway", "Write a % itself as %25"],
  ["postgres://me:hunter2/x@db/gateway", "Percent-encode any / in the password"],
])("%s is refused with the reason, and without its password", async ([url, reason]) => {
  const { message } = await ping(url).catch((error) => error);
  expect(message).toContain(reason);
  expect(message).not.toContain("hunter2");
});

test.for([
  ["postgresql://[::1]:5433/gateway", { host: "::1", port: "5433", dbname: "gateway" }],
  ["postgres://me@%2Frun%2Fpostgresql/gateway", { user: "me", host: "/run/postgresql" }],
  ["postgres:///gateway?host=/run/postgresql&password=a+b", { host: "/run/postgresql", password: "a+b" }],
  ["postgres://me:a#b?c@db?dbname=gateway", { password: "a#b?c", host: "db", dbname: "gateway" }],
])("%s is read by libpq's rules", ([url, parameters]) => {
  expect(parseUrl(url)).toMatchObject(parameters);
});

describe.skipIf(!hasPostgres || !psql || !openssl)("with a server whose certificate is self-signed", () => {
  let postgres: Postgres;
  let folder: string;
  let port: string;
  const pem = (name) => readFileSync(join(folder, name), "utf8");
  const urlOf = (rest) => `postgres://${rest.replace("/?", `:${port}/postgres?`).replaceAll("~", folder)}`;
  const setTls = (ssl) =>
    postgres.reconfigure({ "postgresql.auto.conf": `ssl = ${ssl}\nssl_ca_file = 'client.crt'\n` });

  beforeAll(async () => {
    folder = newFolder();
    // Both clients look for certificates in the home folder.
    vi.stubEnv("HOME", folder);
    for (const [file, name] of Object.entries({
      server: "localhost",
      other: "localhost",
      client: "certified",
    })) {
      const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2";
      const args = `${request} -subj /CN=${name} -keyout ${file}.key -out ${file}.crt`.split(" ");
      execFileSync(openssl, args, { cwd: folder, stdio: "pipe" });
    }
    postgres = await startPostgres();
    const url = await postgres.createDatabase();
    port = new URL(url).port;
    for (const role of ["tls_only", "plain_only", "certified", "scram"])
      await query(url, `create role ${role} login superuser password '${PASSWORD}'`);
    const files = ["server.crt", "server.key", "client.crt"].map((name) => [name, pem(name)]);
    await postgres.reconfigure({ ...Object.fromEntries(files), "pg_hba.conf": HBA });
    await setTls("on");
  });
  afterAll(async () => {
    await postgres?.remove();
    await removeFolder(folder);
    vi.unstubAllEnvs();
  });

  const outcomeOf = async (db) => ((await db.read(raw(USES_TLS)))[0].ssl ? "tls" : "plain");
  async function expectAsPsql(rest, expected) {
    const url = urlOf(rest);
    const theirs = await promisify(execFile)(psql, ["-XAtw", "-c", USES_TLS, url]).then(
      ({ stdout }) => (stdout.trim() === "t" ? "tls" : "plain"),
      () => "refused",
    );
    const ours = await PostgresDatabase.open(url).then(
      (db) => outcomeOf(db).finally(() => db.close()),
      (error) => error.message,
    );
    expect(theirs).toBe(typeof expected === "string" ? expected : "refused");
    expect(ours).toMatch(typeof expected === "string" ? new RegExp(`^${expected}$`) : expected);
  }

  const scram = `scram:${encodeURIComponent(PASSWORD)}`;
  test.for([
    ["gateway@127.0.0.1/?", "tls"],
    ["gateway@127.0.0.1/?sslmode=disable", "plain"],
    ["gateway@127.0.0.1/?sslmode=allow", "plain"],
    ["tls_only@127.0.0.1/?sslmode=allow", "tls"],
    ["tls_only@127.0.0.1/?sslmode=disable", /pg_hba.conf/],
    ["plain_only@127.0.0.1/?sslmode=prefer", "plain"],
    ["gateway@127.0.0.1/?sslmode=prefer&sslrootcert=~/other.crt", "plain"],
    ["gateway@127.0.0.1/?sslmode=require", "tls"],
    ["gateway@127.0.0.1/?ssl=true", "tls"],
    ["plain_only@127.0.0.1/?sslmode=require", /pg_hba.conf/],
    ["gateway@127.0.0.1/?sslmode=require&sslrootcert=~/server.crt", "tls"],
    ["gateway@127.0.0.1/?sslmode=require&sslrootcert=~/other.crt", /certificate.*sslrootcert/],
    ["gateway@127.0.0.1/?sslmode=verify-ca&sslrootcert=~/server.crt", "tls"],
    ["gateway@127.0.0.1/?sslmode=verify-ca&sslrootcert=~/other.crt", /certificate.*sslrootcert/],
    ["gateway@127.0.0.1/?sslmode=verify-ca", /certificate.*sslrootcert/],
    ["gateway@localhost/?sslmode=verify-full&sslrootcert=~/server.crt", "tls"],
    ["gateway@localhost/?sslmode=verify-full&sslrootcert=~/server.crt&hostaddr=127.0.0.1", "tls"],
    ["gateway@127.0.0.1/?sslmode=verify-full&sslrootcert=~/server.crt", /does not match/],
    ["gateway@localhost/?sslmode=verify-full&sslrootcert=~/missing.crt", /missing.crt, which does not exist/],
    ["certified@127.0.0.1/?sslmode=require&sslcert=~/client.crt&sslkey=~/client.key", "tls"],
    ["certified@127.0.0.1/?sslmode=require", /client certificate/],
    [`${scram}@127.0.0.1/?sslmode=require&channel_binding=require`, "tls"],
    [`${scram}@127.0.0.1/?sslmode=disable&channel_binding=require`, /channel_binding=require/],
    ["gateway@127.0.0.1/?sslmode=require&channel_binding=require", /channel_binding=require/],
    ["scram:wrong@127.0.0.1/?", /password authentication failed/],
  ])("%s means what it means to psql", ([rest, expected]) => expectAsPsql(rest, expected));

  test("prefer follows a server that loses TLS, and require does not", async () => {
    const db = await PostgresDatabase.open(urlOf("gateway@127.0.0.1/?sslmode=prefer"));
    onTestFinished(() => db.close());
    onTestFinished(() => setTls("on"));
    await setTls("off");
    await until(async () => expect(await outcomeOf(db)).toBe("plain"));
    await expectAsPsql("gateway@127.0.0.1/?sslmode=require", /does not support SSL/);
  });

  async function expectToServe(database) {
    const gateway = await serve({ database });
    const client = await connectRaw(gateway);
    const sessionId = await client.newSession();
    await client.run(sessionId, ["say", "stored"]);
    await gateway.restart();
    const reader = await connectRaw(gateway);
    await reader.load(sessionId);
    expect(reader.text(sessionId)).toBe("stored");
    return gateway;
  }

  test("the gateway serves with sslmode=require, and is not ready while it cannot write", async () => {
    const url = await postgres.createDatabase();
    const gateway = await expectToServe(`${url.replace("gateway@", "tls_only@")}?sslmode=require`);
    const ready = async () => (await gateway.fetch("/v2/ready")).status;
    const setReadOnly = async (value) => {
      await query(
        urlOf("gateway@127.0.0.1/?"),
        `alter role tls_only set default_transaction_read_only = ${value}`,
      );
      await query(url, "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'tls_only'");
    };
    await setReadOnly("on");
    await until(() =>
      expect(connectRaw(gateway).then((client) => client.newSession())).rejects.toThrow("read-only"),
    );
    expect(await ready()).toBe(503);
    await setReadOnly("off");
    await until(async () => expect(await ready()).toBe(200));
  });

  test.skipIf(!pgbouncer)("the gateway serves through PgBouncer with its default settings", async () => {
    const url = new URL(await postgres.createDatabase());
    url.port = String(await freePort());
    const home = scratch();
    chmodSync(home, 0o755);
    writeFileSync(join(home, "users"), '"gateway" "secret"\n');
    const settings = `[databases]
* = host=127.0.0.1 port=${port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${url.port}
unix_socket_dir =
auth_file = users
`;
    writeFileSync(join(home, "pgbouncer.ini"), settings);
    // It refuses to run as root.
    const asUser = process.getuid?.() === 0 ? ["--user", "postgres"] : [];
    const pooler = spawn(pgbouncer, [...asUser, "pgbouncer.ini"], { cwd: home, stdio: "ignore" });
    onTestFinished(() => void pooler.kill("SIGKILL"));
    url.password = "secret";
    await until(() => query(url.href, "select 1"));
    await expectToServe(url.href);
  });

  test("a transaction that stands idle loses its locks", async () => {
    const db = await PostgresDatabase.open(await postgres.createDatabase());
    onTestFinished(() => db.close());
    const { rows } = await db.transaction((client) =>
      client.query("show idle_in_transaction_session_timeout"),
    );
    expect(rows).toEqual([{ idle_in_transaction_session_timeout: "5s" }]);
  });
});
