import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { sessionOn, withRepository } from "../support/checkouts.ts";
import { report } from "../support/clients/client.ts";
import { gitIn } from "../support/servers/git-server.ts";

const read = (session, name) => readFileSync(join(session.cwd, name), "utf8");

test("two sessions that start together share a fetch, and get a clone each", async () => {
  const { remote, gateway, client, open } = await withRepository();
  const [first, second] = await Promise.all([open(), open()]);
  // Each asks what the remote has, and only the first finds something to fetch.
  expect(remote.requests.filter((line) => line.includes("info/refs")).length).toBeLessThanOrEqual(3);
  const commit = remote.git("rev-parse", "main");
  expect(first.checkout).toEqual({
    repository: "app",
    ref: "main",
    commit,
    branch: `agents/${first.id.slice(0, 8)}`,
  });
  expect((await first.json("")).checkout).toEqual(first.checkout);

  await first.shell("echo mine > a.txt && git commit -qam Mine");
  expect(read(second, "a.txt")).toBe("one\ntwo\n");
  expect(gitIn(second.cwd, "log", "--all", "--format=%H")).toBe(commit);
  const packs = join(second.cwd, ".git/objects/pack");
  expect(readdirSync(packs).map((name) => statSync(join(packs, name)).nlink)).toEqual([1, 1]);

  const steps = client.inbound.filter(({ method }) => method === "_gateway/checkout_progress");
  expect(new Set(steps.map(({ params }) => params.step))).toEqual(new Set(["fetch", "clone"]));
  expect(await (await gateway.fetch("/v2/repositories")).json()).toEqual({
    repositories: [{ name: "app", setup: false, verify: false, pushBranches: ["agents/**"] }],
  });
});

test("each turn has its changes, and a checkpoint leaves the agent's index and branch alone", async () => {
  const { open } = await withRepository();
  const session = await open();
  await session.shell("echo three >> a.txt; mkdir build; echo x > build/out");
  writeFileSync(join(session.cwd, "by-hand.txt"), "between turns\n");
  await session.shell("mv src/b.txt c.txt");

  expect(await session.changes("?turn=1")).toEqual({
    files: [{ path: "a.txt", status: "modified", additions: 1, deletions: 0 }],
    hidden: 0,
  });
  expect((await session.changes("?turn=2")).files).toEqual([
    { path: "c.txt", status: "renamed", oldPath: "src/b.txt", additions: 0, deletions: 0 },
  ]);
  expect(await session.changed()).toEqual(["modified a.txt", "added by-hand.txt", "renamed c.txt"]);
  expect(String(await session.patch("?path=c.txt"))).toMatch(/^diff --git a\/src\/b.txt b\/c.txt\n[^@]*$/);
  expect(await session.changes("?turn=3")).toMatchObject({ code: "invalid_params" });
  expect(gitIn(session.cwd, "status", "--porcelain")).toBe(
    " M a.txt\n D src/b.txt\n?? by-hand.txt\n?? c.txt",
  );
  expect(gitIn(session.cwd, "rev-parse", "HEAD")).toBe(session.checkout.commit);
});

test("an undo puts the files back, can be taken back, and is told to the agent once", async () => {
  const { client, open } = await withRepository();
  const session = await open();
  await session.shell("echo first > a.txt; mkdir build; echo kept > build/out");
  await session.shell("echo second > a.txt; rm -r src; echo new > new.txt");

  const { turn, files } = await session.undo();
  expect([turn, files.map(({ path }) => path)]).toEqual([2, ["a.txt", "new.txt", "src/b.txt"]]);
  expect([read(session, "a.txt"), read(session, "src/b.txt"), read(session, "build/out")]).toEqual([
    "first\n",
    "bee\n",
    "kept\n",
  ]);
  expect(await session.undo()).toEqual({ turn: 2, files: [] });
  await session.undo({ redo: true });
  expect(await session.undo({ redo: true })).toEqual({ turn: 2, files: [] });
  expect(await session.changed()).toEqual(["modified a.txt", "added new.txt", "deleted src/b.txt"]);

  await session.undo({ turn: 1 });
  expect(await session.changed()).toEqual([]);

  await client.prompt(session.id, "Go on");
  const { prompts } = await report(client, session.id);
  expect(prompts[2]).toMatch(/before your last 2 turns.*"a.txt".*\n\nGo on$/s);
  expect(prompts[3]).not.toContain("put the files back");
  expect(await session.undo({ redo: true })).toMatchObject({ code: "invalid_params" });
});

test("a push keeps the agent's commits, adds what is left, and never needs force", async () => {
  const { remote, gateway, open } = await withRepository();
  const session = await open();
  await session.shell("echo 1 > one.txt; git add -A; git commit -qm 'Add one'; echo 2 > two.txt");
  const { branch, commit } = await session.push({ message: "Add two" });
  expect([branch, commit]).toEqual([session.checkout.branch, remote.git("rev-parse", branch)]);
  const user = gateway.nameOf("local");
  expect(remote.git("log", "--format=%an: %s", `main..${branch}`)).toBe(`${user}: Add two\n${user}: Add one`);
  expect(await session.push()).toEqual({ branch, commit });

  await session.shell("echo 3 > one.txt; git commit -qa --amend -m 'Add three'");
  await session.push();
  expect(remote.git("show", `${branch}:one.txt`, `${branch}:two.txt`)).toBe("3\n2");
  remote.git("merge-base", "--is-ancestor", commit, branch);
  const { records } = await (await gateway.fetch(`/v2/audit?sessionId=${session.id}`)).json();
  expect(records.at(-1)).toMatchObject({ event: "push", decision: "allow", subject: { branch, commit } });
});

test("a push that arrived, though its answer did not, can be sent again", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo 1 > one.txt");
  const dieOnce = `#!/bin/sh\n[ "$1" != committed ] || { rm "$0"; kill -9 $PPID; }\n`;
  writeFileSync(join(remote.dir, "hooks/reference-transaction"), dieOnce, { mode: 0o755 });
  expect(await session.push({ message: "First try" })).toMatchObject({ code: "checkout_failed" });
  const { branch } = session.checkout;
  const commit = remote.git("rev-parse", branch);
  expect(await session.push({ message: "Second try" })).toEqual({ branch, commit });
});

test("what only setup has changed is neither shown nor pushed", async () => {
  const { remote, open } = await withRepository({
    app: { setup: "echo {user} > made.txt; echo more >> a.txt" },
  });
  const session = await open();
  expect(read(session, "made.txt")).toBe("{user}\n");
  expect(await session.changed()).toEqual([]);
  await session.shell("echo agent >> a.txt");
  expect((await session.changes()).files).toMatchObject([{ path: "a.txt", additions: 2 }]);
  expect(remote.git("diff", "--name-only", "main", (await session.push()).commit)).toBe("a.txt");
});

test("a fork gets a copy of its parent's files and past, and outlives it", async () => {
  const { gateway, client, open } = await withRepository();
  const parent = await open({}, { cwd: "src" });
  await parent.shell("echo parent > b.txt; mkdir build; echo ignored > build/out");
  const answer = await client.call("session/fork", { sessionId: parent.id, cwd: "/", mcpServers: [] });
  const fork = sessionOn(gateway, client, answer);
  expect(fork.cwd).toBe(parent.cwd.replace(parent.id, fork.id));
  expect(fork.checkout).toEqual({ ...parent.checkout, branch: `agents/${fork.id.slice(0, 8)}` });
  await fork.shell("echo fork >> b.txt");
  expect([read(parent, "b.txt"), read(fork, "b.txt"), read(fork, "build/out")]).toEqual([
    "parent\n",
    "parent\nfork\n",
    "ignored\n",
  ]);

  await parent.fetch("", { method: "DELETE" });
  expect(readdirSync(join(gateway.workspace, ".checkouts")).sort()).toEqual([".gitignore", fork.id]);
  expect(existsSync(join(gateway.dataDir, "checkpoints", parent.id))).toBe(false);
  await fork.undo({ turn: 1 });
  expect(read(fork, "b.txt")).toBe("bee\n");
});
