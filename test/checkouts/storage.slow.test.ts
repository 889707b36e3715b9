import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { migrations } from "../../src/store/migrations.ts";
import { checkoutClient, PROJECT, reviewAndPush, sessionOn, withRepository } from "../support/checkouts.ts";
import { runCommand } from "../support/clients/command.ts";
import { removeFolder } from "../support/folder.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { gitIn, gitServer, writeFiles } from "../support/servers/git-server.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";

const DATABASES = ["SQLite", ...(hasPostgres ? ["PostgreSQL"] : [])];

async function reopen(gateway, sessionId) {
  const { client } = await checkoutClient(gateway);
  return sessionOn(gateway, client, { ...(await client.load(sessionId)), sessionId });
}

async function backUp(gateway, ...flags) {
  const file = join(scratch(), "backup");
  const { exitCode, stderr } = await runCommand(["backup", file, ...flags], gateway.root);
  expect(exitCode, stderr).toBe(0);
  return file;
}

/** As docs/operations.md says. */
async function restoreDatabase(gateway, file) {
  await gateway.stop();
  await removeFolder(gateway.dataDir);
  mkdirSync(gateway.dataDir);
  cpSync(file, join(gateway.dataDir, "gateway.db"));
  await gateway.start();
}

test.for(DATABASES)(
  "backup --all brings back a checkout with its past after all is lost, on %s",
  async (name) => {
    const postgres = name === "PostgreSQL" ? await startPostgres() : undefined;
    onTestFinished(() => postgres?.remove());
    const database = await postgres?.createDatabase();
    const { remote, gateway, repositories, open } = await withRepository({ start: serve, database });
    const { id, shell } = await open();
    await shell("echo 1 > one.txt; git add -A; git commit -qm One");
    await shell("echo 2 > two.txt");
    const restored = await postgres?.restoreDumpOf(database);
    const archive = await backUp(gateway, "--all");
    expect(statSync(archive).mode & 0o777).toBe(0o600);
    await gateway.stop();
    for (const folder of [gateway.dataDir, gateway.workspace]) await removeFolder(folder);
    execFileSync("tar", ["-xpf", archive, "-C", "/"]);
    expect(statSync(gateway.dataDir).mode & 0o777).toBe(0o700);
    gateway.configure({ repositories, database: restored });
    await gateway.start();

    const session = await reopen(gateway, id);
    await session.undo();
    expect(await reviewAndPush(remote, session)).toMatchObject({
      paths: ["one.txt"],
      commits: [{ subject: "One" }],
    });
  },
);

test("with only the database and the workspace, a checkout diffs, pushes and goes on", async () => {
  const { remote, gateway, open } = await withRepository({
    start: serve,
    app: { setup: "echo made | tee by-setup.txt >> src/b.txt" },
  });
  const { id, shell } = await open();
  await shell("echo 1 > one.txt; git add one.txt; git commit -qm One; echo 2 > two.txt");
  await restoreDatabase(gateway, await backUp(gateway));

  const session = await reopen(gateway, id);
  expect((await reviewAndPush(remote, session)).paths).toEqual(["one.txt", "two.txt"]);
  expect((await session.undo()).detail).toContain("are gone");
  await session.shell("echo 3 > three.txt");
  expect((await session.undo()).files).toMatchObject([{ path: "three.txt" }]);
});

test("a checkout that was in setup at the backup keeps its later work", async () => {
  const go = join(scratch(), "go");
  const setup = `touch ${go}.asked; until [ -e ${go} ]; do sleep 0.05; done`;
  const { gateway, open } = await withRepository({ start: serve, app: { setup } });
  const opening = open();
  await until(() => expect(existsSync(`${go}.asked`)).toBe(true));
  const backup = await backUp(gateway);
  writeFileSync(go, "");
  const session = await opening;
  await session.shell("echo later work > a.txt");
  await restoreDatabase(gateway, backup);
  await until(() =>
    expect(gateway.logs.find(({ folder }) => folder === session.cwd).msg).toContain(
      "newer than the database",
    ),
  );
  expect(session.read("a.txt")).toBe("later work\n");
});

test.skipIf(process.getuid() !== 0)(
  "files with another owner, as on some volumes, are cloned, fetched and pushed",
  async () => {
    const remote = await gitServer(PROJECT);
    const gateway = await serve({ repositories: { app: { url: remote.dir } } });
    const { open } = await checkoutClient(gateway);
    const first = await open();
    remote.commit({ "a.txt": "newer" });
    const give = (owner) =>
      execFileSync("chown", ["-R", owner, remote.dir, join(gateway.dataDir, "mirrors"), gateway.workspace]);
    give("65534");
    await first.shell("git pull -q; echo work > new.txt; git add -A; git commit -qm Work");
    const second = await open();
    const { branch } = await first.push();
    give("0");
    expect([second.read("a.txt"), remote.git("log", "--format=%s", `main..${branch}`)]).toEqual([
      "newer",
      "Work",
    ]);
  },
);

test("the gateway's own credential helper gets its variables, and no agent does", async () => {
  const [remote, folder] = [await gitServer(PROJECT), scratch()];
  writeFiles(folder, {
    "home/.gitconfig": `[credential]\n\thelper = "!f() { echo username=bot; echo password=$GH_TOKEN; }; f"\n`,
  });
  const gateway = await serve(
    { repositories: { app: { url: remote.url } } },
    { folder, env: { GH_TOKEN: remote.token } },
  );
  const session = await (await checkoutClient(gateway)).open();
  expect(await session.shell("git fetch -q; echo work > a.txt; env")).not.toContain(remote.token);
  await reviewAndPush(remote, session);
});

/*
 * The release of format 2 made the archive, at this path, which its sessions record. Each of its three sessions has a
 * first turn that commits a.txt and adds left.txt, and a second that changes left.txt and run.bat, whose line ends git
 * converts. One was pushed between the turns, one has its second turn undone, and one has that undone and redone.
 */
describe("checkouts of stored format 2", () => {
  const folder = "/tmp/acp-gateway-format-2";

  async function onPostgres() {
    const postgres = await startPostgres();
    onTestFinished(postgres.remove);
    const database = await postgres.createDatabase();
    const [from, to] = [new Sqlite(join(folder, "data/gateway.db")), new pg.Client(database)];
    await to.connect();
    await to.query(
      `${migrations("postgres").slice(0, 2).join(";")}; create table format (version integer primary key); insert into format values (2)`,
    );
    for (const table of ["sessions", "turns", "log", "checkouts", "checkpoints"])
      for (const row of from.prepare(`select * from ${table}`).all()) {
        const values = Object.values(row);
        await to.query(
          `insert into ${table} (${Object.keys(row)}) values (${values.map((_, index) => `$${index + 1}`)})`,
          values,
        );
      }
    from.close();
    await to.end();
    return { database };
  }

  test.for(DATABASES)("still diff, undo, redo and push, on %s", async (database) => {
    await removeFolder(folder);
    onTestFinished(() => removeFolder(folder));
    mkdirSync(folder);
    execFileSync("tar", ["-xzf", join(import.meta.dirname, "../fixtures/checkouts/v2.tar.gz")], {
      cwd: folder,
    });
    const dir = join(folder, "app.git");
    const remote = { dir, git: (...args) => gitIn(dir, ...args) };
    const config = {
      repositories: { app: { url: dir } },
      ...(database === "PostgreSQL" && (await onPostgres())),
    };
    const gateway = await serve(config, { folder });
    const ids = JSON.parse(readFileSync(join(folder, "sessions.json"), "utf8"));
    const [pushed, undone, redone] = await Promise.all(
      [ids.pushed, ids.undone, ids.redone].map((id) => reopen(gateway, id)),
    );
    const files = (session) => [session.read("left.txt"), session.read("run.bat")];
    const [afterFirst, afterSecond] = [
      ["left\n", "one\r\n"],
      ["later\n", "one\r\ntwo\r\n"],
    ];

    expect(await pushed.changed("?turn=2")).toEqual(["modified left.txt", "modified run.bat"]);
    expect(await reviewAndPush(remote, pushed)).toMatchObject({
      branch: "agents/fix",
      paths: ["a.txt", "left.txt", "run.bat"],
    });
    expect([(await pushed.undo()).clashes, files(pushed)]).toEqual([undefined, afterFirst]);
    expect((await reviewAndPush(remote, pushed)).paths).toEqual(["a.txt", "left.txt"]);

    expect([(await undone.redo()).clashes, files(undone)]).toEqual([undefined, afterSecond]);
    await undone.shell("echo new > new.txt");
    await undone.undo({ turn: 1 });
    // Those checkpoints do not say which commits a turn made, so none of the agent's is published.
    expect(await undone.changes()).toMatchObject({ files: [], commits: [] });
    expect([(await redone.undo()).clashes, files(redone)]).toEqual([undefined, afterFirst]);
    expect(readdirSync(redone.cwd)).toContain("by-setup.txt");

    const usage = { inputTokens: 60, outputTokens: 40 };
    const prompt = JSON.stringify([["result", { stopReason: "end_turn", usage }]]);
    await gateway.fetch("/v2/runs", { json: { sessionId: redone.id, prompt } });
    expect(await (await gateway.fetch("/v2/usage?groupBy=repository")).json()).toMatchObject({
      rows: [{ repository: "app", ...usage }],
    });
  });

  test.for([
    ["merge --no-edit origin/main", "before"],
    ["rebase origin/main", "before"],
    ["merge --no-edit origin/agents/fix", "before"],
    ["merge --no-edit origin/main", "after"],
  ])("undoing a turn's git %s, %s it was pushed, reverts no colleague's work", async ([command, when]) => {
    const { remote, gateway, open } = await withRepository({ start: serve });
    const { id, shell, push } = await open();
    const commitAnd = (git) => `git add -A; git commit -qm Work; git fetch -q; git ${git}`;
    remote.commit({ "first.txt": "a colleague's" });
    await shell(`echo 1 > one.txt; ${commitAnd("merge --no-edit origin/main")}`);
    await push({ branch: "agents/fix" });
    remote.commit({ "second.txt": "another", "a.txt": "changed" });
    remote.commitOnto("agents/fix", { "review.txt": "review" });
    await shell(`echo 2 > two.txt; ${commitAnd(command)}`);
    await gateway.stop();
    const database = new Sqlite(join(gateway.dataDir, "gateway.db"));
    database.exec(`
      delete from checkpoints where name in ('pushed', 'undone at push');
      update checkpoints set value = json_object('files', value ->> 'files', 'isConverted', json('true'))
      where name like 'before %' or name like 'after %'`);
    database.close();
    await gateway.start();

    const session = await reopen(gateway, id);
    if (when === "after") await session.push();
    await session.undo();
    expect((await reviewAndPush(remote, session)).paths).toEqual(["one.txt", "review.txt"]);
    await session.shell(`echo 3 > three.txt; ${commitAnd("merge --no-edit origin/main")}`);
    const { commits, paths } = await reviewAndPush(remote, session);
    expect([paths, session.read("a.txt")]).toEqual([["one.txt", "review.txt", "three.txt"], "changed"]);
    expect(commits.at(-1).subject).toBe("Work");
  });
});
