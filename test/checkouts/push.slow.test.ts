import { execFileSync } from "node:child_process";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PROJECT, reviewAndPush, withRepository } from "../support/checkouts.ts";
import { serve } from "../support/gateway.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { writeFiles } from "../support/servers/git-server.ts";

const MERGE_MAIN = "git pull -q --no-rebase --no-edit origin main";
const commit = (subject) => `git add -A; git commit -qm '${subject}'`;
const historyOf = (remote, branch) => remote.git("log", "--patch", "-m", "--format=", `main..${branch}`);

test("a file that main or the agent added against an ignore rule is kept", async () => {
  const { remote, open } = await withRepository({ files: { ...PROJECT, ".gitignore": "*.gz\n" } });
  const session = await open();
  const base = remote.commit({ "body.gz": "main's" });
  await session.shell(
    `${MERGE_MAIN}; echo fix > fix.js; echo own > own.gz; git add -f own.gz; echo junk > junk.gz`,
  );
  const pushed = await reviewAndPush(remote, session);
  expect(pushed).toMatchObject({ base, paths: ["fix.js", "own.gz"], leftOut: [] });
  expect(remote.git("show", `${pushed.branch}:body.gz`)).toBe("main's");
});

test("after a rebase, a colleague's files are not the task's, and the listed commits are the pushed ones", async () => {
  const { remote, gateway, open } = await withRepository();
  const session = await open();
  await session.shell(`echo mine > mine.txt; ${commit("Mine")}`);
  remote.commit({ "theirs.txt": "theirs" });
  await session.shell("git pull -q --rebase; echo rest > rest.txt");
  const { paths, commits, branch, tree } = await reviewAndPush(remote, session);
  expect(paths).toEqual(["mine.txt", "rest.txt"]);
  expect(commits.map(({ id }) => id).join("\n")).toBe(remote.git("rev-list", `main..${branch}`));
  const user = gateway.nameOf("local");
  expect(commits[1]).toMatchObject({ subject: "Mine", author: `${user} <${user}@acp-gateway.invalid>` });
  expect(await session.changes()).toMatchObject({
    commits: [],
    pushed: { branch, commit: commits[0].id, tree },
  });
});

test("a merge that brings main's change to a sensitive file stays a merge, also when the agent's own commits cannot", async () => {
  const { remote, open } = await withRepository({ files: { ...PROJECT, ".env.test": "old decoy\n" } });
  const [clean, spoiled] = [await open(), await open()];
  const base = remote.commit({ ".env.test": "new decoy\n" });
  await clean.shell(`echo 1 > one.txt; ${commit("One")}; ${MERGE_MAIN}`);
  const merged = await reviewAndPush(remote, clean);
  expect(merged).toMatchObject({ base, paths: ["one.txt"], hidden: 0, commits: [{}, { subject: "One" }] });

  await spoiled.shell(
    `echo own decoy > .env; ${commit("Key")}; rm .env; echo 2 > two.txt; ${commit("Two")}; ${MERGE_MAIN}`,
  );
  const { branch, commits } = await reviewAndPush(remote, spoiled);
  expect([commits.length, remote.git("rev-parse", `${branch}^`)]).toEqual([1, base]);
  expect(historyOf(remote, branch)).not.toContain("decoy");
});

test("a commit that was undone is not in the pushed history", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo good > good.txt");
  await session.shell(`echo decoy-password > settings.txt; ${commit("Settings")}`);
  await session.undo();
  const { branch, paths } = await reviewAndPush(remote, session);
  expect(paths).toEqual(["good.txt"]);
  expect(historyOf(remote, branch)).not.toContain("decoy-password");
});

test("a new rule on line ends converts what the agent wrote, and no file that it left alone", async () => {
  const image = Buffer.from("\x89PNG\r\n\x1a\n\0", "latin1");
  const { remote, open } = await withRepository({ files: { ...PROJECT, "logo.png": image } });
  const session = await open();
  await session.shell(
    String.raw`echo '* text eol=lf' > .gitattributes; printf 'dos\r\n' > new.txt; touch logo.png`,
  );
  const { branch, paths } = await reviewAndPush(remote, session);
  expect(paths).toEqual([".gitattributes", "new.txt"]);
  const blob = (name) => execFileSync("git", ["cat-file", "blob", `${branch}:${name}`], { cwd: remote.dir });
  expect([blob("logo.png"), String(blob("new.txt"))]).toEqual([image, "dos\n"]);
});

test("the checkout's own ignore rules, index and settings count, as in its own git add", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell(String.raw`echo scratch > .git/info/exclude; echo x > scratch; git config core.fileMode false; chmod +x a.txt
    git rm -q --cached src/b.txt; echo b.txt >> .gitignore; git config core.autocrlf input; printf 'dos\r\n' > new.txt`);
  const { tree } = await session.changes();
  session.git("add", "--all");
  expect(session.git("write-tree")).toBe(tree);
  expect((await reviewAndPush(remote, session)).paths).toEqual([".gitignore", "new.txt", "src/b.txt"]);
});

test("files outside a sparse checkout are not deleted", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("git sparse-checkout set --sparse-index none; echo more >> a.txt; test ! -e src");
  expect((await reviewAndPush(remote, session)).paths).toEqual(["a.txt"]);
});

test("a lone user's own ignore file counts", async () => {
  const { gateway, open } = await withRepository({ start: serve });
  writeFiles(gateway.root, { "home/.config/git/ignore": ".idea/\n" });
  const session = await open();
  await session.shell("mkdir .idea; touch .idea/state new.txt");
  expect(await session.changed()).toEqual(["added new.txt"]);
});

test.for([
  ["an open merge", `${MERGE_MAIN} || true`],
  ["a conflict that is mended but not added", `${MERGE_MAIN} || echo both > a.txt`],
  ["an open rebase", "git pull -q --rebase || { echo both > a.txt; git add a.txt; }"],
  ["a commit of the markers", `${MERGE_MAIN} || { ${commit("Merge")}; }`],
])("%s is not pushed, and an undo closes it", async ([, command]) => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell(`echo mine > a.txt; ${commit("Mine")}`);
  remote.commit({ "a.txt": "theirs\n" });
  await session.shell(command);
  const status = session.git("status");
  expect((await session.changes()).refusal.code).toBe("unfinished_merge");
  expect(await session.push({ leaveOut: true })).toMatchObject({ status: 409, code: "unfinished_merge" });
  await session.undo();
  expect(session.git("status")).toContain("nothing to commit");
  await session.redo();
  expect(session.git("status")).toBe(status);
  await session.undo();
  expect((await reviewAndPush(remote, session)).paths).toEqual(["a.txt"]);
});

test("a merge whose conflicts are all added is concluded, and a fixture may hold markers if it says so", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell(`echo mine > a.txt; ${commit("Mine")}`);
  const base = remote.commit({ "a.txt": "theirs\n" });
  await session.shell(
    `${MERGE_MAIN}; cp a.txt fixture; echo 'fixture conflict-marker-size=32' > .gitattributes; echo both > a.txt; git add a.txt`,
  );
  expect(await reviewAndPush(remote, session)).toMatchObject({ base });
  expect(session.git("status")).toContain("nothing to commit");
});

test("a file that already had markers can be moved", async () => {
  const example = "<<<<<<< ours\n1\n=======\n2\n>>>>>>> theirs\n";
  const { remote, open } = await withRepository({ files: { "docs/git.md": example } });
  const session = await open();
  await session.shell("git mv docs manual");
  expect((await reviewAndPush(remote, session)).paths).toEqual(["manual/git.md"]);
});

test("no branch is made for no change, nor for files that have moved since the review", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell(`touch x; ${commit("Add")}; rm x; ${commit("Remove")}`);
  expect(await session.push()).toMatchObject({ status: 409, code: "nothing_to_push" });
  await session.upload("new.txt", "reviewed");
  const { tree } = await session.changes();
  await session.upload("new.txt", "not reviewed");
  expect(await session.push({ tree })).toMatchObject({ status: 409, code: "changes_moved" });
  expect(remote.git("branch", "--list", "agents/*")).toBe("");
});

test.for([
  ["git init -q web; echo x > web/index.js", "web", "nested_repository"],
  [
    `git init -q web; (cd web; echo x > index.js; ${commit("Web")}); ${commit("Add web")}`,
    "web",
    "nested_repository",
  ],
  ["echo changed decoy > .env.test", ".env.test", "sensitive"],
  ["git update-index --assume-unchanged src/b.txt; echo x > src/b.txt", "src/b.txt", "assumed_unchanged"],
  ["git update-index --assume-unchanged src/b.txt; rm src/b.txt", "src/b.txt", "assumed_unchanged"],
  ["git config filter.crypt.clean rev; echo plain decoy > new.secret", "new.secret", "filter"],
])("after `%s`, a push names what it would lack", async ([command, path, reason]) => {
  const files = { ...PROJECT, ".env.test": "decoy\n", ".gitattributes": "*.secret filter=crypt\n" };
  const { remote, open } = await withRepository({ files });
  const session = await open();
  await session.shell(`echo more >> a.txt; ${command}`);
  const leftOut = [{ path, reason }];
  expect(await session.push()).toMatchObject({
    code: "work_left_out",
    leftOut,
    detail: expect.stringContaining(path),
  });
  const pushed = await reviewAndPush(remote, session, { leaveOut: true });
  expect(pushed).toMatchObject({ leftOut, paths: ["a.txt"] });
  expect(historyOf(remote, pushed.branch)).not.toContain(path);
  expect((await session.changes()).leftOut).toEqual(leftOut);
});

test("a checkout whose folder is missing is named, and deletes nothing", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo work > a.txt");
  renameSync(session.cwd, `${session.cwd}-away`);
  const missing = { code: "checkout_failed", detail: expect.stringContaining("is missing") };
  expect([await session.changes(), await session.push()]).toMatchObject([missing, missing]);
  renameSync(`${session.cwd}-away`, session.cwd);
  expect((await reviewAndPush(remote, session)).paths).toEqual(["a.txt"]);
});

test("a history that the agent began anew goes as one commit on the project's", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell(`rm -rf .git; git init -q; echo work > a.txt; ${commit("Everything")}`);
  expect(await reviewAndPush(remote, session)).toMatchObject({ paths: ["a.txt"], commits: [{}] });
});

test("a refusal keeps its cause, however many lines follow that", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo work > a.txt");
  const hook = join(remote.dir, "hooks/pre-receive");
  writeFileSync(
    hook,
    "#!/bin/sh\necho GH013: Repository rule violations found; seq 2000; echo The end; exit 1\n",
    { mode: 0o755 },
  );
  const { code, detail } = await session.push();
  expect([code, detail]).toEqual(["push_rejected", expect.stringMatching(/GH013.*The end/s)]);
  expect(detail.length).toBeLessThan(9000);
  rmSync(hook);
  await reviewAndPush(remote, session);
});

// A confined root has no right to read such a file either.
describeUnderEachSandbox((sandbox) => {
  test("a file or folder that cannot be read is named, and stops neither a review, an undo nor a push", async () => {
    const { remote, open } = await withRepository({ sandbox });
    const session = await open();
    await session.shell(
      "echo x > locked; mkdir closed; echo y > closed/y; chmod 0 locked closed; mkfifo pipe; echo 1 > one.txt",
    );
    await session.shell("echo 2 > two.txt");
    expect((await session.undo()).files).toMatchObject([{ path: "two.txt" }]);
    const leftOut = ["closed", "locked"].map((path) => ({ path, reason: "unreadable" }));
    expect(await reviewAndPush(remote, session, { leaveOut: true })).toMatchObject({
      leftOut,
      paths: ["one.txt"],
    });

    await session.shell("chmod 700 locked closed");
    await session.undo();
    expect([session.read("locked"), session.read("closed/y")]).toEqual(["x\n", "y\n"]);
  });
});
