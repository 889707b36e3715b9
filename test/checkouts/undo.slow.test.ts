import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkoutClient, contentsOf, PROJECT, reviewAndPush, withRepository } from "../support/checkouts.ts";
import { report, script } from "../support/clients/client.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { gitServer, writeFiles } from "../support/servers/git-server.ts";
import { hasSmallDisks, smallDisk } from "../support/small-disk.ts";

const has = (session, name) => existsSync(join(session.cwd, name));

test("an undo puts back the stash that a turn took work from, and a redo takes it again", async () => {
  const session = await (await withRepository()).open();
  await session.shell("echo older > a.txt; git stash -q; echo newer > a.txt; git stash -q");
  const list = session.git("stash", "list");
  await session.shell("git stash pop -q; git stash drop -q; git gc -q --prune=now");
  await session.undo();
  expect([session.git("stash", "list"), session.git("show", "stash@{1}:a.txt")]).toEqual([list, "older"]);
  await session.redo();
  expect([session.git("stash", "list"), session.read("a.txt")]).toEqual(["", "newer\n"]);
});

test("files that an undo takes out of a sparse checkout are not deleted by the push", async () => {
  const session = await (await withRepository({ files: { ...PROJECT, "lib/é.txt": "c" } })).open();
  await session.shell("git sparse-checkout set src; echo new > src/new.txt");
  await session.shell("git sparse-checkout add lib; echo changed > lib/é.txt");
  await session.undo();
  expect([has(session, "lib"), await session.changed()]).toEqual([false, ["added src/new.txt"]]);
  await session.redo();
  expect(await session.changed()).toEqual(["modified lib/é.txt", "added src/new.txt"]);
});

test("a file that a turn ignores and rewrites comes back with each undo and redo", async () => {
  const session = await (await withRepository()).open();
  await session.shell("echo first > notes.db");
  await session.shell("echo notes.db >> .gitignore; echo second > notes.db");
  await session.undo();
  expect([session.read("notes.db"), await session.changed()]).toEqual(["first\n", ["added notes.db"]]);
  await session.redo();
  expect([session.read("notes.db"), await session.changed()]).toEqual(["second\n", ["modified .gitignore"]]);
});

test("undos are a stack that redo walks back, and a turn is undone only once", async () => {
  const session = await (await withRepository()).open();
  for (const turn of [1, 2, 3])
    await session.shell(`echo ${turn} > a.txt; touch ${turn}; git add -A; git commit -qm ${turn}`);
  const whole = contentsOf(session.cwd);
  await session.undo({ turn: 3 });
  await session.undo({ turn: 2 });
  expect([(await session.redo()).turn, session.read("a.txt")]).toEqual([2, "2\n"]);
  expect([(await session.redo()).turn, contentsOf(session.cwd)]).toEqual([3, whole]);
  expect(session.git("log", "--format=%s", "origin/main..")).toBe("3\n2\n1");

  await session.undo({ turn: 1 });
  expect(await session.undo({ turn: 3 })).toEqual({ turn: 3, files: [] });
  await session.shell("echo 4 > a.txt");
  await session.undo({ turn: 2 });
  expect(await session.changes()).toMatchObject({ files: [], commits: [] });
});

test("an undo keeps what a person did since or during the turn, and names a clash", async () => {
  const lines = (...changed) => Array.from({ length: 9 }, (_, line) => `${changed[line] ?? line}\n`).join("");
  const { client, open } = await withRepository({ files: { ...PROJECT, "long.txt": lines() } });
  const session = await open();
  const go = join(scratch(), "go");
  const work = "echo agent > a.txt; sed -i 1s/.*/agent/ long.txt; rm -r src; echo new > new.txt; echo done";
  const turn = client.prompt(session.id, script(["shell", work, session.cwd], ["waitForFile", go]));
  await until(() => expect(client.text(session.id)).toBe("done\n"));
  await session.upload("during.txt", "during");
  writeFiles("/", { [go]: "" });
  await turn;
  await session.upload("after.txt", "after");
  await session.upload("a.txt", "by hand");
  await session.upload("long.txt", `${lines("agent")}by hand\n`);
  await session.upload("src", "a file in the folder's place");

  const before = contentsOf(session.cwd);
  expect(await session.undo()).toMatchObject({
    files: [{ path: "long.txt" }, { path: "new.txt" }],
    clashes: ["a.txt", "src/b.txt"],
  });
  expect(["during.txt", "after.txt", "a.txt", "long.txt"].map(session.read)).toEqual([
    "during",
    "after",
    "by hand",
    `${lines()}by hand\n`,
  ]);
  await session.redo();
  expect(contentsOf(session.cwd)).toEqual(before);

  await session.undo();
  await session.upload("new.txt", "mine now");
  expect([(await session.redo()).clashes, session.read("new.txt")]).toEqual([["new.txt"], "mine now"]);
});

test("an undo replaces no ignored file", async () => {
  const session = await (
    await withRepository({ files: { ...PROJECT, out: "a file\n", "local.json": "{}" } })
  ).open();
  await session.shell(
    "git rm -q out local.json; printf 'out/\nlocal.json\n' >> .gitignore; mkdir out; echo precious > out/cache",
  );
  await session.upload("local.json", "mine");
  expect((await session.undo()).clashes).toEqual(["local.json", "out"]);
  expect([session.read("out/cache"), session.read("local.json")]).toEqual(["precious\n", "mine"]);
});

test("what an undone .gitignore ignored stays on the disk, and out of the push", async () => {
  const { remote, open } = await withRepository({ files: { "a.txt": "one\n" } });
  const session = await open();
  await session.shell("echo work > a.txt");
  await session.shell(`printf 'node_modules/\n*.local\n' > .gitignore; mkdir -p node_modules/x config
    echo 1 > node_modules/x/index.js; echo mine > 'config/[my] settings.local'`);
  await session.undo();
  expect([
    has(session, ".gitignore"),
    session.read("node_modules/x/index.js"),
    session.read("config/[my] settings.local"),
  ]).toEqual([false, "1\n", "mine\n"]);
  await session.shell("echo shared > config/app.json; git add -A");
  expect((await reviewAndPush(remote, session)).paths).toEqual(["a.txt", "config/app.json"]);
});

test("an undo keeps out what was out of sight when a turn made it, and hides no later work", async () => {
  const session = await (await withRepository()).open();
  await session.shell(
    "git init -q web; touch web/index.js; printf 'local.cfg\nlib/\n' >> .gitignore; mkdir lib; touch local.cfg lib/built.js",
  );
  await session.shell("rm -rf web/.git; sed -i /local/d .gitignore");
  await session.undo({ turn: 1 });
  expect([await session.changed(), has(session, "local.cfg"), has(session, "lib/built.js")]).toEqual([
    [],
    true,
    true,
  ]);
  await session.shell("touch lib/source.js");
  expect(await session.changed()).toEqual(["added lib/source.js"]);
});

test("a folder that ignores itself keeps its files and its rule through an undo", async () => {
  const session = await (await withRepository()).open();
  await session.shell("mkdir data; echo '*' > data/.gitignore");
  await session.upload("data/mine.csv", "mine");
  await session.shell("git add -f data");
  await session.undo({ turn: 1 });
  expect([session.read("data/mine.csv"), session.read("data/.gitignore"), await session.changed()]).toEqual([
    "mine",
    "*\n",
    [],
  ]);
});

test("an undo and a redo give back exact bytes, whatever git would make of them", async () => {
  const files = {
    ".gitattributes": "* text=auto\n*.bat eol=crlf\n*.c ident\n",
    "run.bat": "one\n",
    "id.c": "$Id$\n",
    "a.txt": "one\n",
  };
  const session = await (await withRepository({ files })).open();
  await session.upload("mixed.txt", "dos\r\nunix\n");
  const start = contentsOf(session.cwd);
  await session.shell(String.raw`printf 'unix\n' >> run.bat; rm id.c mixed.txt; printf 'one\r\n' > a.txt`);
  const end = contentsOf(session.cwd);
  await session.undo();
  expect(contentsOf(session.cwd)).toEqual(start);
  await session.redo();
  expect(contentsOf(session.cwd)).toEqual(end);
});

test("an undo puts back HEAD, the branches and the index, also where the turn removed .git", async () => {
  const session = await (await withRepository()).open();
  await session.shell(
    "echo 1 > one; git add one; git commit -qm One; echo staged > a.txt; git add a.txt; echo later > a.txt",
  );
  const state = () =>
    ["status --short --branch", "show-ref --heads", "diff --cached", "fsck --no-dangling"].map((command) =>
      session.git(...command.split(" ")).replace(/\.\.\.origin.*/, ""),
    );
  const before = state();
  for (const turn of [
    "git commit -qam Two; git checkout -qb other HEAD~2; git reflog expire --expire=now --all; git gc -q --prune=now",
    "rm -rf .git",
  ]) {
    await session.shell(turn);
    await session.undo();
    expect(state()).toEqual(before);
  }
});

test("a person's commit on top of an undone one is named, and its changes stay", async () => {
  const session = await (await withRepository()).open();
  await session.shell("echo agent > a.txt; git commit -qam Agent");
  writeFiles(session.cwd, { "src/b.txt": "by hand" });
  session.git("commit", "--all", "--message", "By hand");
  expect((await session.undo()).clashes).toEqual(["HEAD"]);
  expect(await session.changed()).toEqual(["modified src/b.txt"]);
  await session.redo();
  expect(session.git("log", "--format=%s", "origin/main..")).toBe("By hand\nAgent");
});

test("an undo that kill -9 cuts is finished when it is sent again, and keeps the way back", async () => {
  const { gateway, open } = await withRepository({ start: serve });
  const session = await open();
  await session.shell("for n in $(seq 600); do mkdir -p many/$n; echo $n > many/$n/file; done");
  const start = contentsOf(session.cwd);
  await session.shell(
    "for file in many/*/file; do echo more >> $file; done; touch last; git add -A; git commit -qm All",
  );
  const end = contentsOf(session.cwd);
  for (const [send, expected] of [
    [session.undo, start],
    [session.redo, end],
  ]) {
    const wasThere = has(session, "last");
    // The file system decides their order, so any one file might be the last.
    const moved = () =>
      readdirSync(join(session.cwd, "many")).filter(
        (folder) => session.read(`many/${folder}/file`).includes("more") !== wasThere,
      ).length;
    send().catch(() => {});
    await expect.poll(moved, { interval: 1, timeout: 20_000 }).toBeGreaterThan(0);
    expect(moved()).toBeLessThan(600);
    await gateway.restart("SIGKILL");
    expect(await send()).toMatchObject({ turn: 2 });
    expect(contentsOf(session.cwd)).toEqual(expected);
  }
  expect(session.git("log", "-1", "--format=%s")).toBe("All");
  const { client } = await checkoutClient(gateway);
  expect((await report(client, session.id)).prompts.at(-1)).toMatch(
    /put the files back.*taken back their last undo/s,
  );
}, 120_000);

test.skipIf(!hasSmallDisks)(
  "an undo that finds no room changes nothing, and works once there is some",
  async () => {
    const [disk, remote] = [
      await smallDisk(8),
      await gitServer({ ...PROJECT, big: Buffer.alloc(2 ** 21, "x") }),
    ];
    const repositories = { app: { url: remote.url, token: remote.token } };
    const agents = { scripted: scripted() };
    const gateway = await disk.inside(() =>
      serve({ agents, workspace: join(disk.path, "workspace"), repositories }),
    );
    const session = await (await checkoutClient(gateway)).open();
    const contents = () => contentsOf(session.cwd.replace(disk.path, disk.fromOutside));
    const start = contents();
    await session.shell("echo small > big; echo work > a.txt");
    const end = contents();
    disk.fill();
    expect([await session.undo(), contents()]).toMatchObject([{ code: "storage_failed" }, end]);
    rmSync(join(disk.fromOutside, "filler"));
    await session.undo();
    expect(contents()).toEqual(start);
    await session.redo();
    expect(contents()).toEqual(end);
  },
);

test("the versions of a large file are packed into little more than one", async () => {
  const { gateway, open } = await withRepository();
  const session = await open();
  await session.shell("head -c 34000000 /dev/urandom > big");
  const first = contentsOf(session.cwd);
  for (const line of [1, 2]) await session.shell(`echo ${line} >> big`);
  const megabytes = () =>
    Number.parseInt(execFileSync("du", ["-sm", join(gateway.dataDir, "checkpoints", session.id)]), 10);
  await until(() => expect(megabytes()).toBeLessThan(36), 60_000);
  await session.undo({ turn: 2 });
  expect(contentsOf(session.cwd)).toEqual(first);
}, 120_000);
