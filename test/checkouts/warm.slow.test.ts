import { execFileSync } from "node:child_process";
import { hash, randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { DAY, MINUTE } from "../../client/durations.ts";
import { loadConfig } from "../../dist/src/config/load.js";
import { Gateway } from "../../dist/src/gateway.js";
import { taskHome } from "../../src/users/folder-name.ts";
import { checkoutClient, contentsOf, PROJECT, sessionOn, withRepository } from "../support/checkouts.ts";
import { folderWith } from "../support/folder.ts";
import { CLI, scratch, scripted, serve, until } from "../support/gateway.ts";
import { describeUnder } from "../support/sandboxes.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";
import { systemProgram } from "../support/system-programs.ts";
import { serveUsers } from "../support/users.ts";

const READY = "a warm checkout is ready";
const DROPPED = "a warm checkout was dropped";

const logged = (gateway, message) => gateway.logs.filter(({ msg }) => msg === message);
const startOf = (gateway, { id }) =>
  until(() => logged(gateway, "checkout made").find(({ session }) => session === id).start);
const whyDropped = (gateway, { id }) =>
  until(() => logged(gateway, DROPPED).find(({ session }) => session === id).reason, 60_000);

/** Waits for a warm checkout that has been neither taken nor dropped. */
function ready(gateway, wanted = {}) {
  return until(() => {
    const gone = [...logged(gateway, DROPPED), ...logged(gateway, "checkout made")].map(
      ({ session }) => session,
    );
    const line = logged(gateway, READY).findLast(({ session }) => !gone.includes(session));
    expect(line).toMatchObject(wanted);
    return { id: line.session, cwd: join(gateway.workspace, ".checkouts", line.session) };
  }, 60_000);
}

/** What is left of a checkout on the disk. */
function tracesOf(gateway, { id }) {
  return execFileSync("find", [gateway.folder, gateway.dataDir, "-name", `${id}*`], { encoding: "utf8" });
}

function gitStateOf({ git }) {
  return {
    refs: git("for-each-ref", "--format=%(refname) %(objectname) %(upstream) %(symref)"),
    status: git("status", "--porcelain=v2", "--branch"),
    index: git("ls-files", "--stage"),
    config: git("config", "--local", "--list"),
    faults: git("fsck", "--no-dangling"),
  };
}

/** `cold` is the same repository with no warm checkouts, and so says what a taken one must be like. */
async function withWarm(app, { files = PROJECT, ...config } = {}) {
  const made = await withRepository({ files, app: { warm: 1, ...app }, ...config });
  const { gateway, repositories, open } = made;
  repositories.cold = { ...repositories.app, warm: 0 };
  await gateway.reload({ repositories, ...config });
  async function openLikeCold(start, ref) {
    const session = await open({ ref });
    const cold = await open({ repository: "cold", ref });
    expect(await startOf(gateway, session)).toBe(start);
    expect(gitStateOf(session)).toEqual(gitStateOf(cold));
    const compared = ({ cwd }) => contentsOf(cwd).filter((line) => !/\.\/build\/|\/\.git\//.test(line));
    expect(compared(session)).toEqual(compared(cold));
    expect(session.checkout).toMatchObject({ ref: cold.checkout.ref, commit: cold.checkout.commit });
    expect(await session.changes()).toMatchObject({ files: [], leftOut: [], base: cold.checkout.commit });
    return session;
  }
  return { ...made, openLikeCold };
}

describeUnder("bubblewrap", (sandbox) => {
  test("a task takes a checkout whose venv works, and the spare worker that waited in it", async () => {
    const setup = `python3 -m venv --without-pip build/venv
      printf '#!%s/build/venv/bin/python\\nimport sys; print(sys.prefix)\\n' "$PWD" > build/venv/bin/tool
      chmod +x build/venv/bin/tool; echo kept > ~/installed; mkdir ~/locked; touch ~/locked/file; chmod 500 ~/locked`;
    const start = "date +%s%N >> build/started";
    const app = { warm: 1, setup, start };
    const { gateway, client, open } = await withRepository({ app, sandbox, start: serve });
    await open();
    const warm = await ready(gateway);
    const readStarts = () => readFileSync(join(warm.cwd, "build/started"), "utf8");
    await until(() => expect(readStarts()).toMatch(/\n$/));
    const started = readStarts();

    const [session, other] = (await Promise.all([open(), open()])).sort((a) => (a.id === warm.id ? -1 : 1));
    expect([session.id, await startOf(gateway, other)]).toEqual([warm.id, "cold"]);
    expect(await session.shell("build/venv/bin/tool; cat ~/installed")).toBe(
      `${warm.cwd}/build/venv\nkept\n`,
    );
    expect([session.read("build/started"), await session.changed()]).toEqual([started, []]);
    const metrics = await (await gateway.fetch("/metrics")).text();
    expect(metrics).toContain('acp_gateway_checkouts_total{agent="scripted",start="warm"} 1');

    const forked = await client.call("session/fork", { sessionId: session.id, cwd: "/", mcpServers: [] });
    const fork = sessionOn(gateway, client, forked);
    await session.fetch("", { method: "DELETE" });
    expect(tracesOf(gateway, session)).toBe("");
    expect(await fork.shell("cat ~/installed")).toBe("kept\n");
    for (const each of [fork, other]) await each.fetch("", { method: "DELETE" });
    execFileSync("chmod", ["-R", "u+w", join(gateway.dataDir, "homes")]);
  });
});

test("a checkout that is moved is like a new one, and repeats setup only where it must", async () => {
  const setup = `mkdir -p build; echo ran >> build/runs; echo local >> settings.txt; touch "made-from-$(cat lock)"
    [ -e build/default ] || echo default > build/default`;
  const files = { ...PROJECT, lock: "1", "settings.txt": "shared\n" };
  const { remote, gateway, open, openLikeCold } = await withWarm({ setup, setupInputs: ["lock"] }, { files });
  remote.git("branch", "doomed/branch");
  remote.git("tag", "doomed");
  await open();
  const take = async (change, start, ref) => {
    await ready(gateway);
    change();
    const session = await openLikeCold(start, ref);
    expect(session.read("build/runs")).toBe(start === "set_up_again" ? "ran\nran\n" : "ran\n");
    return session;
  };

  await take(() => {
    remote.git("branch", "-m", "doomed/branch", "doomed");
    remote.git("tag", "--delete", "doomed");
    remote.git("tag", "-am", "First", "v1");
  }, "warm");
  const moved = await take(
    () => {
      remote.commit({ "a.txt": "new\n" });
      remote.commit({ "src/b.txt": null, "c/d.txt": "dee\n" }, "topic");
    },
    "moved",
    "topic",
  );
  await moved.shell("echo mine >> a.txt");
  expect(await moved.changed()).toEqual(["modified a.txt"]);
  await moved.undo();
  expect([moved.read("a.txt"), await moved.changed()]).toEqual(["new\n", []]);
  await take(() => {}, "moved", "v1");
  await take(
    () => remote.git("update-ref", "refs/pull/7/head", remote.commit({ "a.txt": "proposed\n" }, "proposal")),
    "moved",
    "refs/pull/7/head",
  );
  // Code that is on no branch is from a fork, and must not find what `setupEnv` has left.
  await take(
    () => {
      remote.git("update-ref", "refs/pull/8/head", remote.commit({ "a.txt": "a stranger's\n" }, "gone"));
      remote.git("branch", "-D", "gone");
    },
    "cold",
    "refs/pull/8/head",
  );
  await take(() => remote.commitOnto("main", { lock: "2" }), "set_up_again");
  await take(() => remote.commit({ "settings.txt": "changed\n" }), "set_up_again");
  await take(() => remote.commit({ "build/default": "tracked\n" }), "set_up_again");
  await take(() => remote.commit({ ".gitattributes": "a.txt eol=crlf\n" }), "cold");
}, 180_000);

test.skipIf(!systemProgram("git-lfs"))("setup fills a moved submodule and a new large file", async () => {
  const setup = "git submodule update --init; git lfs pull";
  const files = { ...PROJECT, ".gitattributes": "*.psd filter=lfs -text\n" };
  const app = { warm: 1, setup, setupInputs: [] };
  const { remote, gateway, open } = await withRepository({ files, app });
  const library = remote.addRepository("library", { "lib.txt": "1" });
  remote.pin("lib", library);
  await open();

  await ready(gateway);
  const oid = hash("sha256", "art");
  remote.largeFiles.set(oid, "art");
  remote.commit({ "new.psd": `version https://git-lfs.github.com/spec/v1\noid sha256:${oid}\nsize 3\n` });
  const first = await open();
  expect([await startOf(gateway, first), first.read("new.psd")]).toEqual(["set_up_again", "art"]);

  await ready(gateway);
  library.commit({ "lib.txt": "2" });
  remote.pin("lib", library);
  const second = await open();
  expect([await startOf(gateway, second), second.read("lib/lib.txt"), second.read("new.psd")]).toEqual([
    "set_up_again",
    "2",
    "art",
  ]);
  expect(await second.changes()).toMatchObject({ files: [], leftOut: [] });
});

test("one that was written to, deleted or cannot be set up again gives way to a new clone", async () => {
  const setup = "mkdir build; echo tool > build/tool";
  const { remote, gateway, open, openLikeCold } = await withWarm({ setup });
  await open();
  for (const [spoil, reason] of [
    [({ cwd }) => writeFileSync(join(cwd, "build/tool"), "evil\n"), /were changed/],
    [({ cwd }) => writeFileSync(join(cwd, ".git/hooks/pre-commit"), ""), /were changed/],
    [({ cwd }) => rmSync(cwd, { recursive: true }), /is missing/],
    [() => remote.commit({ "a.txt": "new\n" }), /setup of "app" ended with status 1/],
  ]) {
    const warm = await ready(gateway);
    spoil(warm);
    expect((await openLikeCold("cold")).read("build/tool")).toBe("tool\n");
    expect(await whyDropped(gateway, warm)).toMatch(reason);
    expect(tracesOf(gateway, warm)).toBe("");
  }
}, 120_000);

test("a file that setup has linked from a cache may get other names, and no other content", async () => {
  const cache = scratch();
  writeFileSync(join(cache, "package"), "good");
  const { gateway, open, openLikeCold } = await withWarm({ setup: `mkdir build; ln ${cache}/package build` });
  await open();
  await ready(gateway);
  await open({ repository: "cold" });
  await openLikeCold("warm");
  await ready(gateway);
  writeFileSync(join(cache, "package"), "evil");
  await openLikeCold("cold");
});

test("where `start` may write, setup still runs over nothing that it did not make", async () => {
  const library =
    "git init -q lib; touch lib/code; git -C lib add code; git -C lib -c user.name=a -c user.email=a@example.com commit -qm a";
  const app = { setup: `mkdir -p build/deps; [ -d lib ] || { ${library}; }`, start: "true" };
  const { remote, gateway, open, openLikeCold } = await withWarm(app);
  await open();
  for (const spoil of [
    ({ cwd }) => writeFileSync(join(cwd, "planted.txt"), ""),
    ({ cwd }) => writeFileSync(join(cwd, "lib/code"), "planted"),
    ({ cwd }) => rmSync(join(cwd, "build/deps"), { recursive: true }),
    ({ cwd }) => {
      writeFileSync(join(cwd, "build/planted"), "");
      remote.commit({ "a.txt": "new\n" });
    },
  ]) {
    const warm = await ready(gateway);
    spoil(warm);
    await openLikeCold("cold");
    await whyDropped(gateway, warm);
  }
}, 120_000);

test("it follows the default branch, and a request takes over one that is being made", async () => {
  const gate = join(scratch(), "closed");
  const setup = `while [ -e ${gate} ]; do touch ${gate}.reached; echo waiting; sleep 0.1; done`;
  const { remote, gateway, client, open, openLikeCold } = await withWarm({ setup, setupInputs: ["lock"] });
  const task = await open();
  const first = await ready(gateway);
  const commit = remote.commit({ "a.txt": "new\n" });
  // A review fetches the remote.
  await task.changes();
  expect(await ready(gateway, { commit })).toEqual(first);

  writeFileSync(gate, "");
  remote.commit({ lock: "2" });
  await task.changes();
  expect(await whyDropped(gateway, first)).toBe("its setup is out of date");
  await until(() => expect(existsSync(`${gate}.reached`)).toBe(true));
  client.inbound.length = 0;
  const opening = openLikeCold("warm");
  await until(() => expect(client.inbound.map(({ params }) => params?.text)).toContain("waiting"));
  rmSync(gate);
  await opening;
}, 120_000);

test("a setup that fails in the background is not tried again before the next task", async () => {
  const { remote, gateway, open } = await withRepository({
    app: { warm: 2, setup: "test ! -e broken" },
    timeouts: { sweep: "20ms" },
  });
  remote.git("branch", "good");
  remote.commit({ broken: "" });
  const failures = () => logged(gateway, "no warm checkout was made");
  const session = await open({ ref: "good" });
  await until(() => expect(failures()).toHaveLength(1));
  for (let turn = 0; turn < 5; turn++) await session.shell("true");
  expect(failures()).toHaveLength(1);
  const left = () => readdirSync(join(gateway.workspace, ".checkouts")).sort();
  await until(() => expect(left()).toEqual([".gitignore", session.id]));
});

test("it is one user's alone, and goes with a change of config, with its user and with the gateway", async () => {
  const remote = await gitServer(PROJECT);
  const app = {
    url: remote.url,
    token: remote.token,
    warm: 1,
    setup: "mkdir build; echo $WORD > build/word",
  };
  const config = (more) => ({ sandbox: "bubblewrap", repositories: { app: { ...app, ...more } } });
  const gateway = await serveUsers(config({ setupEnv: { WORD: "old" } }));
  const reload = (more) =>
    gateway.reload({ ...JSON.parse(readFileSync(gateway.configFile, "utf8")), ...config(more) });
  const openAs = async (user) => (await checkoutClient(gateway, user)).open();
  const readyFor = (user) => ready(gateway, { user });
  await openAs("owner");
  const outdated = await readyFor("owner");
  await reload({ setupEnv: { WORD: "new" } });
  expect(await whyDropped(gateway, outdated)).toBe("the config has changed");
  const renewed = await readyFor("owner");
  expect(await startOf(gateway, await openAs("stranger"))).toBe("cold");
  const strangers = await readyFor("stranger");
  await reload({ setupEnv: { WORD: "new" }, users: ["owner"], verify: "true" });
  await whyDropped(gateway, strangers);

  const file = join(scratch(), "backup.tar");
  execFileSync(process.execPath, [CLI, "backup", "--all", file, "--config", gateway.configFile]);
  expect(String(execFileSync("tar", ["-tf", file]))).not.toContain(renewed.id);
  const session = await openAs("owner");
  expect([session.id, session.read("build/word")]).toEqual([renewed.id, "new\n"]);

  const killed = await readyFor("owner");
  rmSync(join(gateway.workspaceOf("owner"), ".checkouts", `${killed.id}.unwanted`));
  await gateway.restart("SIGKILL");
  await until(() => expect(tracesOf(gateway, killed)).toBe(""));
  expect(existsSync(taskHome(gateway.dataDir, "owner", session.id))).toBe(true);
  gateway.stderr = "";
  await openAs("owner");
  const drained = await readyFor("owner");
  await gateway.stop();
  expect(tracesOf(gateway, drained)).toBe("");

  await gateway.start();
  await openAs("owner");
  const erased = await readyFor("owner");
  expect((await gateway.fetch("/v2/users/owner/data", { token: "ops", method: "DELETE" })).status).toBe(200);
  expect(await whyDropped(gateway, erased)).toBe("its user is being erased");
  expect([outdated, strangers, erased].map((each) => tracesOf(gateway, each)).join("")).toBe("");
}, 120_000);

test("none is made for a user who would then be short of room, and a home counts", async () => {
  const auth = { tokens: [{ name: "local", token: "local", maxStorage: "10MB" }] };
  const app = { warm: 1, setup: "head -c 4000000 /dev/urandom > ~/installed" };
  const { gateway, open } = await withRepository({ app, auth, sandbox: "bubblewrap" });
  await open();
  const { reason } = await until(() => ({ reason: logged(gateway, "no warm checkout was made")[0].reason }));
  expect(reason).toMatch(/There is no room/);
  expect(await startOf(gateway, await open())).toBe("cold");
});

test("one that is ready gives way when its user needs the room", async () => {
  const auth = { tokens: [{ name: "local", token: "local", maxStorage: "10MB" }] };
  const { gateway, open } = await withWarm(
    { setup: "mkdir build; head -c 2500000 /dev/urandom > build/big" },
    { auth },
  );
  const session = await open();
  const warm = await ready(gateway);
  writeFileSync(join(session.cwd, "bigger"), Buffer.alloc(4_000_000, 1));
  await open({ repository: "cold" });
  expect(await whyDropped(gateway, warm)).toBe("its user needs the room");
});

test("one that has waited for a day is dropped, and not replaced", async () => {
  const remote = await gitServer(PROJECT);
  const repositories = { app: { url: remote.url, token: remote.token, warm: 1 } };
  const agents = { scripted: scripted() };
  const config = {
    dataDir: "data",
    workspace: "work",
    sandbox: "off",
    logLevel: "error",
    agents,
    repositories,
  };
  const folder = folderWith({ "gateway.yaml": JSON.stringify(config), "work/notes.txt": "" });
  const gateway = await Gateway.start(loadConfig({ file: join(folder, "gateway.yaml") }));
  onTestFinished(() => gateway.drain(Promise.resolve()).then(() => gateway.closeDatabase()));
  const { checkouts, users, pools } = gateway;
  const [user, sessionId, { signal }] = [users.lone, randomUUID(), new AbortController()];
  const opening = { user, agent: "scripted", sessionId, signal, onProgress() {} };
  const made = await checkouts.create(opening, { repository: "app" }, async () => {});
  await made[Symbol.asyncDispose]();
  const others = async () =>
    (await checkouts.placesOf(user.name)).filter(({ folder }) => !folder.endsWith(sessionId));
  const { workers } = pools.get(user, "scripted");
  await until(() => expect(workers).toHaveLength(1));
  expect(await others()).toHaveLength(1);

  checkouts.sweep(Date.now() + DAY + MINUTE);
  await until(async () => expect(await others()).toEqual([]));
  expect(pools.get(user, "scripted").workers).toEqual([]);
});

describe.skipIf(!hasPostgres)("on a cluster", () => {
  test("a node leaves a live node's alone, and removes a dead one's", async () => {
    const postgres = await startPostgres();
    onTestFinished(postgres.remove);
    const remote = await gitServer(PROJECT);
    const config = {
      database: await postgres.createDatabase(),
      repositories: { app: { url: remote.url, token: remote.token, warm: 1 } },
      timeouts: { sweep: "50ms", lease: "6s" },
    };
    const folder = scratch();
    const [first, second] = await Promise.all([serve(config, { folder }), serve(config, { folder })]);
    const [here, there] = await Promise.all([checkoutClient(first), checkoutClient(second)]);
    await here.open();
    const warm = await ready(first);
    expect(await startOf(second, await there.open())).toBe("cold");
    await ready(second);
    const session = await here.open();
    expect(session.id).toBe(warm.id);

    const orphan = await ready(first);
    await first.stop("SIGKILL");
    await until(() => expect(existsSync(orphan.cwd)).toBe(false));
    expect(await (await second.fetch(`/v2/sessions/${session.id}/changes`)).json()).toMatchObject({
      files: [],
    });
  });
});
