import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { Deferred } from "../../client/waiting.ts";
import { startGateway } from "../../dist/routes/index.js";
import { checkoutClient, PROJECT, sessionOn, withRepository } from "../support/checkouts.ts";
import { refusal, script } from "../support/clients/client.ts";
import { check } from "../support/clients/command.ts";
import { connectRaw, promptOf } from "../support/clients/raw-client.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { exitOf, pidsIn } from "../support/processes.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { gitIn, gitServer } from "../support/servers/git-server.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";
import { site } from "../support/servers/site.ts";
import { hasSmallDisks, smallDisk } from "../support/small-disk.ts";

const read = (session, name) => readFileSync(join(session.cwd, name), "utf8");
const namesIn = (...path) => (existsSync(join(...path)) ? readdirSync(join(...path)) : []);
const checkoutsOf = ({ workspace }) =>
  namesIn(workspace, ".checkouts").filter((name) => name !== ".gitignore");
const sessionsOf = async (gateway) => (await (await gateway.fetch("/v2/sessions")).json()).sessions;
const progressOf = ({ inbound }) =>
  inbound.filter(({ method }) => method === "_gateway/checkout_progress").map(({ params }) => params);

/** One fact about each process that shows it. */
const ofProcesses = (factOf) =>
  readdirSync("/proc")
    .filter(Number)
    .flatMap((pid) => {
      try {
        return factOf(pid);
      } catch {
        return [];
      }
    });

test("a ref is a branch, a tag, a commit or a pull request's, as the remote has it now", async () => {
  const { remote, gateway, open } = await withRepository();
  const first = (await open()).checkout.commit;
  const topic = remote.commit({ "a.txt": "topic" }, "topic/é");
  const pull = remote.commit({ "a.txt": "pull" }, "gone");
  remote.git("update-ref", "refs/pull/1/head", pull);
  remote.git("branch", "-D", "gone");
  remote.git("tag", "-a", "-m", "One", "v1", first);
  for (const [ref, commit] of Object.entries({
    "topic/é": topic,
    v1: first,
    [topic.slice(0, 10)]: topic,
    "refs/pull/1/head": pull,
  })) {
    const session = await open({ ref });
    expect([session.checkout.commit, gitIn(session.cwd, "rev-parse", "HEAD")]).toEqual([commit, commit]);
  }
  remote.git("symbolic-ref", "HEAD", "refs/heads/topic/é");
  const session = await open();
  expect([session.checkout.ref, gitIn(session.cwd, "branch", "--show-current")]).toEqual([
    "topic/é",
    "topic/é",
  ]);

  const kept = checkoutsOf(gateway);
  await expect(open({ repository: "constructor" })).rejects.toMatchObject(refusal("unknown_repository"));
  for (const ref of ["nope", "f".repeat(40), "refs/pull/2/head"])
    await expect(open({ ref })).rejects.toMatchObject(refusal("unknown_ref"));
  for (const ref of ["--upload-pack=x", "", "main~1", "a:b", "a\nb", "x".repeat(300), 7])
    await expect(open({ ref })).rejects.toMatchObject(refusal("invalid_params"));
  for (const cwd of ["missing", ".."])
    await expect(open({}, { cwd })).rejects.toMatchObject(refusal("invalid_params"));
  expect(checkoutsOf(gateway)).toEqual(kept);
});

test("an empty repository, also at a local path, gets its first commit", async () => {
  const { remote, gateway, open } = await withRepository({ files: {} });
  await gateway.reload({ repositories: { app: { url: remote.dir, pushBranches: ["main"] } } });
  const session = await open();
  expect(session.checkout).toMatchObject({ ref: "main", commit: null });
  await session.shell("echo hello > README");
  expect(await session.changed()).toEqual(["added README"]);
  await session.push({ branch: "main", message: "Start" });
  expect(remote.git("log", "--format=%s", "--name-only", "main")).toBe("Start\n\nREADME");

  const inside = join(gateway.workspace, "own.git");
  gitIn(gateway.workspace, "clone", "--bare", remote.dir, inside);
  await gateway.reload({ repositories: { app: { url: inside } } });
  expect((await (await open()).push()).detail).toContain("lies in a workspace");
});

test("a shallow repository, as CI leaves one, takes a push", async () => {
  const { remote, gateway, open } = await withRepository();
  remote.commit({ "a.txt": "second" });
  const shallow = scratch();
  gitIn(shallow, "clone", "--depth=1", `file://${remote.dir}`, ".");
  await gateway.reload({ repositories: { app: { url: shallow } } });
  const session = await open();
  await session.shell("echo work > a.txt; git commit -qam Work");
  expect(gitIn(shallow, "log", "--format=%s", `main..${(await session.push()).branch}`)).toBe("Work");
});

test("a remote that refuses or is down loses no work, and the token shows nowhere", async () => {
  const { remote, gateway, client, open } = await withRepository();
  const session = await open();
  await session.shell("echo work > a.txt");
  for (const branch of ["-f", "+agents/x", "agents/x:main", "agents/../main"])
    expect(await session.push({ branch })).toMatchObject({ code: "invalid_params" });
  expect(await session.push({ branch: "main" })).toMatchObject({ code: "policy_denied" });
  const theirs = remote.commit({ other: "x" }, "agents/taken");
  expect(await session.push({ branch: "agents/taken" })).toMatchObject({
    code: "push_rejected",
    detail: expect.stringContaining("never forced"),
  });
  expect(remote.git("rev-parse", "agents/taken")).toBe(theirs);

  const hook = join(remote.dir, "hooks/pre-receive");
  writeFileSync(hook, `#!/bin/sh\necho "${remote.token} may not push on Fridays"; exit 1\n`, { mode: 0o755 });
  expect((await session.push()).detail).toContain("[removed] may not push on Fridays");
  rmSync(hook);

  const held = new Deferred();
  remote.hold = held.promise;
  remote.requests.length = 0;
  const pushing = session.push();
  await until(() => expect(remote.requests).not.toEqual([]));
  const commandLines = ofProcesses((pid) => readFileSync(`/proc/${pid}/cmdline`, "latin1")).filter((line) =>
    line.includes(remote.url),
  );
  expect(commandLines.length).toBeGreaterThan(0);
  await expect(client.prompt(session.id, "Hurry")).rejects.toMatchObject(refusal("session_busy"));
  held.resolve();
  expect(remote.git("show", `${(await pushing).branch}:a.txt`)).toBe("work");

  const { token } = remote;
  remote.token = "changed";
  await expect(open()).rejects.toMatchObject({
    ...refusal("checkout_failed"),
    message: expect.stringContaining("Authentication failed"),
  });
  remote.close();
  await expect(open()).rejects.toMatchObject(refusal("checkout_failed"));
  expect(await session.push()).toMatchObject({ code: "checkout_failed" });
  expect(await session.changed()).toEqual(["modified a.txt"]);
  const mirrors = namesIn(gateway.dataDir, "mirrors").filter((name) => name.endsWith(".git"));
  const configs = [
    read(session, ".git/config"),
    ...mirrors.map((name) => readFileSync(join(gateway.dataDir, "mirrors", name, "config"))),
  ];
  expect([commandLines, configs, gateway.stderr, JSON.stringify(client.inbound)].join()).not.toContain(token);
});

test("a setup shows progress, and one that fails, is cancelled or takes too long leaves nothing", async () => {
  const pids = join(scratch(), "pids");
  const setup = `echo "installing $(cat a.txt)"; grep -q broken a.txt && exit 3; sleep 100 & echo $! >> ${pids}; wait`;
  const { remote, gateway, repositories, client, open } = await withRepository({
    files: { "a.txt": "slow" },
    app: { setup },
  });
  remote.commit({ "a.txt": "broken" }, "broken");
  await expect(open({ ref: "broken" })).rejects.toMatchObject({
    data: { code: "setup_failed", exitCode: 3, output: "installing broken\n" },
  });

  const cancelled = expect(open()).rejects.toMatchObject(refusal("request_cancelled"));
  await until(() =>
    expect([progressOf(client).at(-1).text, pidsIn(pids).length]).toEqual(["installing slow", 1]),
  );
  await client.acp.extNotification("$/cancel_request", { requestId: progressOf(client).at(-1).requestId });
  await cancelled;

  await gateway.reload({ repositories, timeouts: { checkout: "3s" } });
  await expect(open()).rejects.toMatchObject({ data: { code: "setup_failed", exitCode: 124 } });
  await Promise.all(pidsIn(pids).map(exitOf));
  remote.hold = new Promise(() => {});
  await expect(open()).rejects.toThrow("raise timeouts.checkout");
  await until(() => expect(checkoutsOf(gateway)).toEqual([]));
  expect(await sessionsOf(gateway)).toEqual([]);
});

test("a shutdown stops a verify that is still running, and tells its client to send it again", async () => {
  const pids = join(scratch(), "pids");
  const { gateway, client, open } = await withRepository({
    app: { verify: `echo $$ > ${pids}; exec sleep 100` },
    timeouts: { drain: "100ms" },
    // In this process, which lives on: the end of a gateway's own process would stop the verify anyway.
    start: async (config) => {
      const own = { port: 0, dataDir: scratch(), workspace: scratch(), sandbox: "off", logLevel: "error" };
      const embedded = await startGateway({ ...own, agents: { scripted: scripted() }, ...config });
      onTestFinished(embedded.close);
      return embedded;
    },
  });
  const { id: sessionId } = await open();
  const refused = expect(client.call("_gateway/verify", { sessionId })).rejects.toMatchObject(
    refusal("shutting_down"),
  );
  await until(() => expect(pidsIn(pids)).toHaveLength(1));
  await gateway.close();
  await Promise.all([refused, ...pidsIn(pids).map(exitOf)]);
});

test("during a turn the changes can be read, but not undone or pushed", async () => {
  const { client, open } = await withRepository();
  const session = await open();
  const turn = client.prompt(
    session.id,
    script(["shell", "echo x > a.txt; echo done", session.cwd], ["waitForCancel"]),
  );
  await until(() => expect(client.text(session.id)).toBe("done\n"));
  expect(await session.changed("?turn=1")).toEqual(["modified a.txt"]);
  expect([(await session.undo()).code, (await session.push()).code]).toEqual([
    "session_busy",
    "session_busy",
  ]);
  await client.acp.cancel({ sessionId: session.id });
  expect((await turn).stopReason).toBe("cancelled");
  expect((await session.undo()).files).toHaveLength(1);
});

test("a checkout counts toward maxStorage until its session is deleted", async () => {
  const { client, open } = await withRepository({
    auth: { tokens: [{ name: "small", token: "small", maxStorage: "3MB" }] },
  });
  const session = await open();
  await session.shell("mkdir build; head -c 3300000 /dev/urandom > build/big");
  await until(async () => expect((await session.json("")).bytes).toBeGreaterThan(3_300_000));
  await expect(client.prompt(session.id, "More")).rejects.toMatchObject(refusal("quota_exceeded"));
  await expect(open()).rejects.toMatchObject(refusal("quota_exceeded"));
  expect(await session.json("/files/more", { method: "PUT", body: "x" })).toMatchObject({
    code: "quota_exceeded",
  });
  await session.fetch("", { method: "DELETE" });
  await open();
});

test("what a crash left is removed even if no repository is listed any more", async () => {
  const gateway = await serve({ timeouts: { sweep: "20ms", checkout: "10ms" } });
  mkdirSync(join(gateway.dataDir, "mirrors/.drafts/half-cloned"), { recursive: true });
  await until(() => expect(namesIn(gateway.dataDir, "mirrors/.drafts")).toEqual([]));
});

test("kill -9 during a fetch, a clone or a checkpoint leaves nothing half done", async () => {
  const many = Array.from({ length: 3000 }, (_, index) => [`many/${index}`, `${index}`]);
  const remote = await gitServer({ ...PROJECT, ...Object.fromEntries(many) });
  const mayOpen = join(scratch(), "may-open");
  const setup = `until [ -e ${mayOpen} ]; do sleep 0.05; done`;
  const gateway = await serve({ repositories: { app: { url: remote.url, token: remote.token, setup } } });
  const crashAt = async (hasBegun) => {
    await expect.poll(hasBegun, { interval: 1, timeout: 20_000 }).toBe(true);
    await gateway.restart("SIGKILL");
  };
  const _meta = { "acp-gateway": { checkout: { repository: "app" } } };
  const open = async () =>
    (await connectRaw(gateway)).call("session/new", { cwd: "/", mcpServers: [], _meta });
  open().catch(() => {});
  await crashAt(() => namesIn(gateway.dataDir, "mirrors/.drafts").length > 0);
  open().catch(() => {});
  await crashAt(() => checkoutsOf(gateway).length > 0);
  await until(() =>
    expect([checkoutsOf(gateway), namesIn(gateway.dataDir, "checkpoints")]).toEqual([[], []]),
  );
  expect(await sessionsOf(gateway)).toEqual([]);

  // A machine that loses power leaves git's locks behind too.
  const [mirror] = namesIn(gateway.dataDir, "mirrors").filter((name) => name.endsWith(".git"));
  writeFileSync(join(gateway.dataDir, "mirrors", mirror, "refs/heads/main.lock"), "");
  remote.commit({ "a.txt": "newer" });
  writeFileSync(mayOpen, "");
  const session = sessionOn(gateway, undefined, await open());
  const [client, go] = [await connectRaw(gateway), join(scratch(), "go")];
  const write = ["shell", "head -c 60000000 /dev/urandom > big; echo done", session.cwd];
  client.call("session/prompt", promptOf(session.id, write, ["waitForFile", go])).catch(() => {});
  await client.said("done\n");
  writeFileSync(go, "");
  await crashAt(() =>
    namesIn(gateway.dataDir, "checkpoints", session.id).some((name) => name.startsWith("tmp_")),
  );
  expect((await session.json("")).state).toBe("interrupted");
  const halfWritten = () =>
    readdirSync(join(gateway.dataDir, "checkpoints"), { recursive: true }).filter((name) =>
      name.includes("tmp_"),
    );
  await until(() => expect(halfWritten()).toEqual([]));
  expect(await session.changed("?turn=1")).toEqual(["added big"]);
  // The recovery may still hold the checkout.
  await until(async () => expect(await session.undo()).toHaveProperty("files"));
  expect([existsSync(join(session.cwd, "big")), read(session, "a.txt")]).toEqual([false, "newer"]);
  expect(await session.changed("?turn=1")).toEqual(["added big"]);
}, 120_000);

test("a gateway that is told to stop finishes a push first", async () => {
  const { remote, gateway, open } = await withRepository({ start: serve });
  const session = await open();
  await session.shell("echo work > a.txt");
  const held = new Deferred();
  Object.assign(remote, { hold: held.promise, requests: [] });
  const pushing = session.push();
  await until(() => expect(remote.requests).not.toEqual([]));
  const stopping = gateway.stop();
  await until(async () => expect((await gateway.fetch("/v2/ready")).status).toBe(503));
  held.resolve();
  expect((await pushing).commit).toBe(remote.git("rev-parse", session.checkout.branch));
  expect(await stopping).toBe(0);
});

test.skipIf(!hasSmallDisks)("a full disk is named, and a deletion makes room", async () => {
  const [disk, remote] = [
    await smallDisk(24),
    await gitServer({ ...PROJECT, big: Buffer.alloc(2 ** 21, "x") }),
  ];
  const config = {
    agents: { scripted: scripted() },
    workspace: join(disk.path, "workspace"),
    dataDir: join(disk.path, "data"),
    repositories: { app: { url: remote.url, token: remote.token } },
  };
  const gateway = await disk.inside(() => serve(config));
  const { open } = await checkoutClient(gateway);
  const [session, spare] = [await open(), await open()];
  await session.shell("echo work > a.txt");
  // The gateway may be storing the checkout's size, which takes some of the room that was counted.
  await until(disk.fill);
  await expect(open()).rejects.toMatchObject(refusal("storage_failed"));
  for (const answer of [
    await session.undo(),
    await session.push(),
    await session.json("/files/a.txt", { method: "PUT", body: "x" }),
  ])
    expect(answer).toMatchObject({ code: "storage_failed" });
  expect((await spare.fetch("", { method: "DELETE" })).status).toBe(204);
  expect(remote.git("show", `${(await session.push()).branch}:a.txt`)).toBe("work");
});

describe.skipIf(!hasPostgres)("on PostgreSQL", () => {
  test("any node shows, undoes, pushes and deletes a checkout", async () => {
    const postgres = await startPostgres();
    onTestFinished(postgres.remove);
    const [remote, folder] = [await gitServer(PROJECT), scratch()];
    const config = {
      database: await postgres.createDatabase(),
      repositories: { app: { url: remote.url, token: remote.token } },
    };
    const nodes = await Promise.all([serve(config, { folder }), serve(config, { folder })]);
    const [one, two] = await Promise.all(nodes.map((node) => checkoutClient(node)));
    const [here, other] = await Promise.all([one.open(), two.open()]);
    const there = sessionOn(nodes[1], two.client, {
      ...(await two.client.load(here.id)),
      sessionId: here.id,
    });
    await here.shell("echo good > a.txt");
    const turn = one.client.prompt(
      here.id,
      script(["shell", "echo bad > bad.txt; echo done", here.cwd], ["waitForCancel"]),
    );
    await until(() => expect(one.client.text(here.id)).toBe("done\n"));
    expect(await there.undo()).toMatchObject({ code: "session_busy" });
    await one.client.acp.cancel({ sessionId: here.id });
    await turn;

    expect(await there.changed("?turn=2")).toEqual(["added bad.txt"]);
    expect((await there.undo()).turn).toBe(2);
    const { branch } = await there.push();
    await here.undo({ redo: true });
    await here.push();
    expect(remote.git("log", "--format=", "--name-only", `main..${branch}`)).toBe("bad.txt\na.txt");
    const fork = await two.client.call("session/fork", { sessionId: here.id, cwd: "/", mcpServers: [] });
    expect(await sessionOn(nodes[0], one.client, fork).changed("?turn=1")).toEqual(["modified a.txt"]);
    await there.fetch("", { method: "DELETE" });
    expect(checkoutsOf(nodes[0]).sort()).toEqual([other.id, fork.sessionId].sort());
  }, 120_000);
});

describeUnderEachSandbox((sandbox) => {
  test("setup reaches only the hosts that the policy allows, and leaves nothing running", async () => {
    const [allowed, asked] = [await site(), await site()];
    const get = (url) => `git ls-remote ${url}/x.git 2>&1 || true;`;
    const daemon =
      "setsid sh -c 'echo > up; exec sleep 100' > /dev/null 2>&1 & until [ -e up ]; do sleep 0.05; done";
    const setup = `(${get(allowed.url)} ${get(asked.url)} unset http_proxy HTTP_PROXY; ${get(asked.url)}) > log; ${daemon}`;
    const policy = { network: "ask", rules: [{ host: allowed.host, action: "allow" }] };
    const { remote, open } = await withRepository({ sandbox, policy, app: { setup } });
    const session = await open();
    expect([allowed.requests.length > 0, asked.requests]).toEqual([true, []]);
    expect(read(session, "log")).toMatch(/error: 403.*Could(n't| not) connect/s);
    // The agent runs in the checkout too.
    const placeOf = (pid) =>
      `${readFileSync(`/proc/${pid}/comm`, "utf8").trim()} ${readlinkSync(`/proc/${pid}/cwd`)}`;
    await until(() => expect(ofProcesses(placeOf)).not.toContain(`sleep ${session.cwd}`));
    await session.shell("echo work > a.txt");
    expect(remote.git("show", `${(await session.push()).branch}:a.txt`)).toBe("work");
  });
});

test("check names a repository that cannot be read", async () => {
  const { url, token } = await gitServer(PROJECT);
  const repositories = { good: { url, token: `${token}\n` }, bad: { url, token: "wrong-token" } };
  const { stdout, exitCode } = await check({ agents: { scripted: scripted() }, repositories });
  expect(stdout).toMatch(/^repository bad: .*Authentication failed.*^good +readable\nbad +FAILS$/ms);
  expect(exitCode).toBe(1);
});
