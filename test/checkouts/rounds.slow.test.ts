import { hash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { Deferred } from "../../client/waiting.ts";
import { checkoutClient, PROJECT, reviewAndPush, withRepository } from "../support/checkouts.ts";
import { until } from "../support/gateway.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { systemProgram } from "../support/system-programs.ts";
import { TOKENS } from "../support/users.ts";

const commit = (subject) => `git add -A; git commit -qm '${subject}'`;
/** A command's output, whether or not it fails. */
const attempt = (command) => `${command} 2>&1 || true`;

test("a second push goes to the same branch, with what a reviewer has added there", async () => {
  const { remote, open } = await withRepository({ app: { verify: "cat review.txt" } });
  const session = await open();
  await session.shell("echo first > fix.js");
  await session.push({ branch: "agents/fix" });
  const review = remote.commitOnto("agents/fix", { "review.txt": "review\n" });
  await session.shell("echo second > fix.js");
  const verified = await session.verify();
  expect([verified.output, session.git("status", "--porcelain")]).toEqual(["review\n", " M fix.js"]);

  const pushed = await reviewAndPush(remote, session);
  expect(pushed).toMatchObject({
    branch: "agents/fix",
    paths: ["fix.js", "review.txt"],
    tree: verified.tree,
  });
  expect(remote.git("rev-parse", "agents/fix^")).toBe(review);
  expect([
    session.read("review.txt"),
    session.git("status", "--porcelain"),
    session.git("rev-parse", "HEAD"),
  ]).toEqual(["review\n", "", pushed.commit]);
  expect((await session.json("")).checkout.branch).toBe("agents/fix");

  const { tree } = await session.changes();
  remote.commitOnto("agents/fix", { "review.txt": "unseen\n" });
  expect(await session.push({ tree })).toMatchObject({ code: "changes_moved" });
});

test("a reviewer's change to the same line is named, and the agent can merge it", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo first > fix.js");
  const { branch } = await session.push();
  const review = remote.commitOnto(branch, { "fix.js": "reviewer's\n" });
  await session.shell("echo second > fix.js");
  expect(await session.push()).toMatchObject({
    code: "push_rejected",
    detail: expect.stringContaining("fix.js"),
  });
  expect(remote.git("rev-parse", branch)).toBe(review);
  await session.shell(
    `${commit("Second")}; git pull -q --no-rebase origin ${branch}; echo both > fix.js; ${commit("Both")}`,
  );
  await reviewAndPush(remote, session);
  expect(remote.git("show", `${branch}:fix.js`)).toBe("both");
});

test("undoing a pushed turn takes back the agent's work, and not what that turn had merged of others'", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo kept > kept.js");
  const { branch } = await session.push();
  remote.commit({ "main.txt": "main's" });
  remote.commitOnto(branch, { "review.txt": "review" });
  const pull = (name) => `git pull -q --no-rebase --no-edit origin ${name}`;
  await session.shell(`${pull(branch)}; ${pull("main")}; echo bad > bad.js; ${commit("Bad")}`);
  await session.push();
  await session.undo();
  expect((await reviewAndPush(remote, session)).paths).toEqual(["kept.js", "review.txt"]);
  expect(remote.git("show", `${branch}:main.txt`)).toBe("main's");

  const other = await reviewAndPush(remote, session, { branch: "agents/other" });
  expect(other.branch).toBe("agents/other");
});

test.for(["amended", "dropped"])(
  "a push that a reviewer has %s by force is not brought back",
  async (how) => {
    const { remote, open } = await withRepository();
    const session = await open();
    await session.shell(`echo fix > fix.js; ${commit("Fix")}; echo decoy > leak.txt`);
    const { branch } = await session.push();
    remote.git("update-ref", `refs/heads/${branch}`, `${branch}~`);
    if (how === "amended") remote.commitOnto(branch, { "clean.txt": "" });
    await session.shell("echo more >> fix.js");
    expect(await session.push()).toMatchObject({
      code: "push_rejected",
      detail: expect.stringContaining("rewritten"),
    });
    await session.shell(`${commit("More")}; git pull -q --rebase origin ${branch}`);
    await reviewAndPush(remote, session);
    expect(remote.git("log", "--format=", "--name-only", branch)).not.toContain("leak.txt");
  },
);

test("a commit that was forced off the task's own branch is not brought back", async () => {
  const { remote, open } = await withRepository();
  const clean = remote.commit({ "topic.txt": "1" }, "agents/topic");
  remote.commit({ "leak.txt": "decoy" }, "agents/topic");
  const session = await open({ ref: "agents/topic" });
  await session.shell("echo work > a.txt");
  remote.git("update-ref", "refs/heads/agents/topic", clean);
  expect((await session.push({ branch: "agents/topic" })).detail).toContain("rewritten");
  await session.shell(`${commit("Work")}; git pull -q --rebase`);
  await session.push({ branch: "agents/topic" });
  expect(remote.git("log", "--format=", "--name-only", `${clean}..agents/topic`)).toBe("a.txt");
});

test("while the remote is away, a review knows of the last push", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  for (const round of [1, 2]) {
    await session.upload("a.txt", `${round}`);
    await session.push();
  }
  remote.close();
  const { refusal, commits } = await session.changes();
  expect([refusal, commits]).toEqual([undefined, []]);
});

test.for([
  ["a reviewer's commit", ["review.txt"], commit("Two")],
  ["an earlier rebase", [], `${commit("Two")}; git pull -q --rebase origin main`],
  ["an amend", [], "git rm -q dropped.txt; git add -A; git commit -q --amend -m Two"],
])(
  "after a push that had to merge because of %s, a rebase keeps all the work",
  async ([, reviewed, command]) => {
    const { remote, open } = await withRepository();
    const session = await open();
    await session.shell("echo 1 > one.txt; echo 0 > dropped.txt");
    const { branch } = await session.push();
    remote.commit({ "main.txt": "1" });
    for (const name of reviewed) remote.commitOnto(branch, { [name]: "review" });
    await session.shell(`echo 2 > two.txt; ${command}; echo 3 > three.txt; rm -f dropped.txt`);
    await session.push();
    expect(remote.git("rev-list", "--merges", "--count", branch)).toBe("1");
    remote.commitOnto("main", { "main.txt": "2" });
    await session.shell("git pull -q --rebase origin main");
    expect((await reviewAndPush(remote, session)).paths).toEqual([
      "one.txt",
      ...reviewed,
      "three.txt",
      "two.txt",
    ]);
  },
);

test("a rebase keeps the uncommitted lines of a file in which a push had to pass over its own earlier one", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo 1 > fix.js");
  await session.push();
  remote.commit({ "main.txt": "1" });
  await session.shell(
    `echo 2 >> fix.js; ${commit("Two")}; git pull -q --rebase origin main; echo 3 >> fix.js`,
  );
  await session.push();
  remote.commit({ "main.txt": "2" });
  await session.shell("git pull -q --rebase origin main");
  expect(session.read("fix.js")).toBe("1\n2\n3\n");
});

test("a reviewer's commit that the agent pulled, and that was then forced off, is not brought back", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo fix > fix.js");
  const { branch, commit: clean } = await session.push();
  remote.commitOnto(branch, { "leak.txt": "decoy" });
  await session.shell(`git pull -q origin ${branch}; echo more >> fix.js`);
  remote.git("update-ref", `refs/heads/${branch}`, clean);
  expect((await session.push()).detail).toContain("rewritten");
  await session.shell(`${commit("More")}; git pull -q --rebase origin ${branch}`);
  expect((await reviewAndPush(remote, session)).paths).toEqual(["fix.js"]);
});

test("a reviewer's commit stays theirs, also after it was pushed to another branch", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo fix > fix.js");
  const { branch } = await session.push({ branch: "agents/a" });
  remote.commitOnto(branch, { "review.txt": "review" });
  await session.shell(`git pull -q origin ${branch}`);
  await session.push({ branch: "agents/b" });
  await session.undo();
  await session.push({ branch });
  expect(remote.git("show", `${branch}:review.txt`)).toBe("review");

  remote.git("branch", "-D", branch);
  await session.push({ branch: `${branch}/2` });
  expect(await session.undo({ turn: 1 })).toMatchObject({ files: [{ path: "fix.js" }] });
});

test("a push leaves a file alone that git was told to skip, though a reviewer has changed it", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo fix > fix.js; git update-index --skip-worktree a.txt; echo local > a.txt");
  const { branch } = await session.push({ leaveOut: true });
  remote.commitOnto(branch, { "a.txt": "review" });
  await session.push({ leaveOut: true });
  expect([session.read("a.txt"), remote.git("show", `${branch}:a.txt`)]).toEqual(["local\n", "review"]);
});

test("a task on a branch that takes pushes adds to it, also after the branch has moved", async () => {
  const { remote, open } = await withRepository();
  remote.commit({ "topic.txt": "1" }, "agents/topic");
  const session = await open({ ref: "agents/topic" });
  await session.shell("echo work > a.txt");
  remote.commit({ "topic.txt": "2" }, "agents/topic");
  const { tree, files } = await session.changes("?branch=agents/topic");
  expect(files).toMatchObject([{ path: "a.txt" }]);
  await session.push({ branch: "agents/topic", tree });
  expect(remote.git("show", "agents/topic:topic.txt", "agents/topic:a.txt")).toBe("2work");

  await session.shell(`touch bad.txt; ${commit("Bad")}`);
  await session.push();
  await session.undo();
  await session.push();
  expect(remote.git("ls-tree", "--name-only", "agents/topic")).not.toContain("bad.txt");
});

test("a checkout that is asked for during a fetch has what was pushed before it was asked for", async () => {
  const { remote, open } = await withRepository();
  await open();
  remote.commit({ "a.txt": "second" });
  // The first fetch has read the branches, and waits for its objects.
  const held = new Deferred();
  remote.requests.length = 0;
  const isFetching = () => remote.requests.filter((line) => line.startsWith("POST")).length >= 3;
  Object.defineProperty(remote, "hold", { get: () => (isFetching() ? held.promise : undefined) });
  const first = open();
  await until(() => expect(isFetching()).toBe(true));
  const commits = [remote.commit({ "a.txt": "third" }), remote.commit({}, "new")];
  const later = Promise.all([open(), open({ ref: "new" })]);
  held.resolve();
  expect((await later).map(({ checkout }) => checkout.commit)).toEqual(commits);
  await first;
});

describeUnderEachSandbox((sandbox) => {
  test.for(["open", "deny"])(
    "with the network %s, origin is read with no credential, and takes no push",
    async (network) => {
      const setup = "git fetch -q origin";
      const { remote, open } = await withRepository({ sandbox, policy: { network }, app: { setup } });
      const session = await open();
      const tip = remote.commit({ "a.txt": "newer" });
      for (const version of [0, 2])
        expect(
          await session.shell(
            `git -c protocol.version=${version} pull -q && git rev-parse HEAD && git reset -q --hard HEAD~`,
          ),
        ).toBe(`${tip}\n`);
      expect(await session.shell(attempt("git push origin HEAD:agents/x"))).toContain("read-only");
      expect(await session.shell("env; git config --list")).not.toContain(remote.token);
      expect(remote.git("branch", "--list", "agents/*")).toBe("");
    },
  );
});

test("origin serves a session its own repository, while its user may use that, and leaves public ones to their host", async () => {
  const { remote, gateway, repositories, client, open } = await withRepository();
  const [secret, known] = [remote.addRepository("secret", PROJECT), remote.addRepository("public", PROJECT)];
  const session = await open();
  const list = (url) => attempt(`GIT_TERMINAL_PROMPT=0 git ls-remote ${url}`);
  expect(await session.shell(list(known.url))).toContain("refs/heads/main");
  expect(await session.shell(list(secret.url))).toContain("could not read Username");

  const plain = await client.newSession();
  const fromOutside = JSON.stringify([["shell", list("origin"), session.cwd]]);
  expect((await client.prompt(plain, fromOutside)).text).toContain("could not read Username");
  await gateway.reload({ repositories: { app: { ...repositories.app, users: ["another"] } } });
  expect(await session.shell(list("origin"))).toContain("could not read Username");
});

describe("a submodule", () => {
  const UPDATE = "git submodule -q update --init --recursive";

  async function withSubmodule(options) {
    const found = await withRepository(options);
    const [inner, lib] = [
      found.remote.addRepository("inner", { "inner.txt": "inner" }),
      found.remote.addRepository("lib", { "lib.txt": "1" }),
    ];
    lib.pin("inner", inner);
    found.remote.pin("lib", lib, "../lib.git");
    return { ...found, lib, inner };
  }

  test("that is private comes through origin, unless only the checkout or a pushed branch lists it", async () => {
    const { remote, open } = await withSubmodule({ app: { setup: UPDATE } });
    const secret = remote.addRepository("secret", { "decoy.txt": "decoy" });
    const session = await open();
    expect([session.read("lib/lib.txt"), session.read("lib/inner/inner.txt")]).toEqual(["1", "inner"]);
    expect(await session.changes()).toMatchObject({ files: [], leftOut: [] });

    const listSecret = `git config -f .gitmodules submodule.lib.url ${secret.url}; GIT_TERMINAL_PROMPT=0 git ls-remote ${secret.url}`;
    expect(await session.shell(attempt(listSecret))).toContain("could not read Username");
    const { branch, commit } = await session.push();
    for (const ref of [branch, commit])
      await expect(open({ ref })).rejects.toMatchObject({ data: { code: "setup_failed" } });
    expect(remote.requests.join()).not.toContain("secret");
  });

  test("comes at a commit to which none of its branches leads", async () => {
    const { lib, open } = await withSubmodule({ app: { setup: UPDATE } });
    lib.git("update-ref", "refs/pull/1/head", "main");
    lib.git("update-ref", "refs/heads/main", "main~");
    expect((await open()).read("lib/inner/inner.txt")).toBe("inner");
  });

  test("is not deleted for lack of a folder, after an undo or a reviewer's commit", async () => {
    const { remote, lib, open } = await withSubmodule();
    const session = await open();
    for (const command of ["echo x > lib/x.js", "rmdir lib"]) {
      await session.shell(command);
      await session.undo();
      expect(await session.changes()).toMatchObject({ files: [], leftOut: [] });
    }
    await session.shell("echo 1 > a.txt");
    const { branch } = await session.push();
    remote.commitOnto(branch, {});
    const [main, added] = [remote.git("rev-parse", "main"), remote.pin("other", lib)];
    remote.git("update-ref", `refs/heads/${branch}`, added);
    remote.git("update-ref", "refs/heads/main", main);
    for (const round of [2, 3]) {
      await session.shell(`echo ${round} > a.txt`);
      expect((await reviewAndPush(remote, session)).paths).toEqual([".gitmodules", "a.txt", "other"]);
    }
  });

  test("is not served to a user whom the operator keeps from that repository", async () => {
    const { gateway, repositories, lib } = await withSubmodule({ auth: { tokens: TOKENS } });
    await gateway.reload({
      auth: { tokens: TOKENS },
      repositories: { ...repositories, lib: { url: lib.url, users: ["another"] } },
    });
    const session = await (await checkoutClient(gateway, "owner")).open();
    expect(await session.shell(attempt(`GIT_TERMINAL_PROMPT=0 ${UPDATE}`))).toContain(
      "could not read Username",
    );
  });

  test.for([
    ["an edit", `${UPDATE}; echo 2 > lib/lib.txt`],
    ["an edit further down", `${UPDATE}; echo 2 > lib/inner/inner.txt`],
    ["a file in its empty folder", "echo 2 > lib/new.txt"],
    ["a commit", `${UPDATE}; (cd lib; echo 2 > lib.txt; ${commit("Two")})`],
    [
      "a commit that the checkout has committed",
      `${UPDATE}; (cd lib; echo 2 > lib.txt; ${commit("Two")}); ${commit("Bump")}`,
    ],
  ])("with %s is named, and no pointer to nothing is pushed", async ([, command]) => {
    const { remote, open } = await withSubmodule();
    const session = await open();
    await session.shell(`echo more >> a.txt; ${command}`);
    expect(await session.push()).toMatchObject({
      code: "work_left_out",
      leftOut: [{ path: "lib", reason: "submodule" }],
    });
    const { branch } = await reviewAndPush(remote, session, { leaveOut: true });
    expect(remote.git("log", "--format=", "--name-only", `main..${branch}`)).toBe("a.txt");
  });

  test("is pushed at a commit that its remote has, and one that a merge has moved is not moved back", async () => {
    const { remote, lib, open } = await withSubmodule({ app: { setup: UPDATE } });
    const [bumping, merging] = [await open(), await open()];
    const newer = lib.commit({ "lib.txt": "2" });
    await bumping.shell("cd lib; git pull -q origin main");
    const { branch } = await reviewAndPush(remote, bumping);
    expect(remote.git("rev-parse", `${branch}:lib`)).toBe(newer);

    remote.pin("lib", lib, "../lib.git");
    await merging.shell(`git fetch -q; git checkout -q origin/main; ${UPDATE}; git checkout -q -; ${UPDATE}`);
    await merging.shell("git pull -q; echo more >> a.txt");
    expect((await reviewAndPush(remote, merging)).paths).toEqual(["a.txt"]);
  });

  describeUnderEachSandbox((sandbox) => {
    test("goes back with an undo, or when the agent takes it back, unless an edit is in the way", async () => {
      const { lib, open } = await withSubmodule({ sandbox, app: { setup: UPDATE } });
      const [first, second] = [lib.git("rev-parse", "main"), lib.commit({ "lib.txt": "2" })];
      const session = await open();
      const state = async () => [session.read("lib/lib.txt"), await session.changed()];
      await session.shell(`git -C lib checkout -q ${second}; ${commit("Bump")}`);
      await session.undo();
      expect([await state(), session.git("status", "--porcelain")]).toEqual([["1", []], ""]);
      await session.redo();
      expect(await state()).toEqual(["2", ["modified lib"]]);
      await session.shell(`git -C lib checkout -q ${first}`);
      expect(await state()).toEqual(["1", []]);
      await session.upload("lib/lib.txt", "edited");
      expect([(await session.undo()).clashes, session.read("lib/lib.txt")]).toEqual([["lib"], "edited"]);
    });
  });

  test("goes back with those inside it, also if the turn first checked it out and was pushed", async () => {
    const { remote, lib, inner, open } = await withSubmodule();
    const session = await open();
    inner.commit({ "inner.txt": "newer" });
    lib.pin("inner", inner);
    await session.shell(`${UPDATE}; cd lib; git pull -q origin main; ${UPDATE}`);
    expect((await reviewAndPush(remote, session)).paths).toEqual(["lib"]);
    expect([(await session.undo()).clashes, session.read("lib/inner/inner.txt")]).toEqual([
      undefined,
      "inner",
    ]);
    expect(await reviewAndPush(remote, session)).toMatchObject({ paths: [], leftOut: [] });
  });

  test("keeps a person's edits that an undone turn has committed there", async () => {
    const session = await (await withSubmodule({ app: { setup: UPDATE } })).open();
    await session.upload("lib/lib.txt", "edited");
    await session.shell(`cd lib; ${commit("Edit")}`);
    expect([(await session.undo()).clashes, session.read("lib/lib.txt")]).toEqual([["lib"], "edited"]);
  });

  test("stays at the agent's commit when verify updates the submodules", async () => {
    const { lib, open } = await withSubmodule({
      app: { setup: UPDATE, verify: `${UPDATE}; cat lib/lib.txt` },
    });
    const session = await open();
    lib.commit({ "lib.txt": "2" });
    await session.shell("git -C lib pull -q origin main");
    expect([(await session.verify()).output, session.git("status", "--porcelain")]).toEqual(["2", " M lib"]);
  });

  test("is at the commit that a push would name while verify runs", async () => {
    const { remote, lib, open } = await withSubmodule({ app: { setup: UPDATE, verify: "cat lib/lib.txt" } });
    const session = await open();
    lib.commit({ "lib.txt": "2" });
    remote.pin("lib", lib, "../lib.git");
    await session.shell("git pull -q --no-recurse-submodules; echo more >> a.txt");
    expect((await session.json("/verify", { method: "POST" })).detail).toContain("git submodule update");
    await session.shell("git -C lib fetch -q");
    expect([(await session.verify()).output, session.read("lib/lib.txt")]).toEqual(["2", "1"]);
    expect((await reviewAndPush(remote, session)).paths).toEqual(["a.txt"]);
  });

  test("has no work in what setup and verify write there, until the agent changes that", async () => {
    const setup = `${UPDATE}; echo patched > lib/lib.txt; touch lib/inner/built.o`;
    const session = await (await withSubmodule({ app: { setup, verify: "echo ok > lib/report" } })).open();
    const leftOut = async () => (await session.changes()).leftOut.map(({ path }) => path);
    expect(await leftOut()).toEqual([]);
    await session.verify();
    expect(await leftOut()).toEqual([]);
    await session.shell("echo PATCHED > lib/lib.txt");
    await session.verify();
    expect(await leftOut()).toEqual(["lib"]);
  });
});

describe.skipIf(!systemProgram("git-lfs"))("a file in Git LFS", () => {
  const oidOf = (content) => hash("sha256", content);
  const pointerTo = (content) =>
    `version https://git-lfs.github.com/spec/v1\noid sha256:${oidOf(content)}\nsize ${content.length}\n`;
  const files = {
    ...PROJECT,
    ".gitattributes": "*.psd filter=lfs diff=lfs merge=lfs -text\n",
    "old.psd": pointerTo("old art"),
  };

  test("comes through origin, and is no change for that", async () => {
    const { remote, open } = await withRepository({ files });
    remote.largeFiles.set(oidOf("old art"), "old art");
    const session = await open();
    await session.shell("git lfs pull; touch old.psd");
    expect([session.read("old.psd"), await session.changed()]).toEqual(["old art", []]);
  });

  test.for([
    ["left on the disk", "true"],
    ["committed", commit("Art")],
    [
      "committed as a plain blob",
      "git update-index --add --cacheinfo 100644,$(git hash-object -w --no-filters new.psd),new.psd; git commit -qm Art",
    ],
  ])("that is %s is pushed as a pointer, with its content", async ([, command]) => {
    const { remote, open } = await withRepository({ files });
    const session = await open();
    await session.shell(`printf 'new art' > new.psd; ${command}`);
    const { branch } = await reviewAndPush(remote, session);
    expect(`${remote.git("show", `${branch}:new.psd`)}\n`).toBe(pointerTo("new art"));
    expect(remote.git("log", "--patch", "--format=", branch)).not.toContain("new art");
    expect(String(remote.largeFiles.get(oidOf("new art")))).toBe("new art");
    expect([session.read("new.psd"), (await session.changes()).commits]).toEqual(["new art", []]);
  });

  test("whose content nobody has is not pushed", async () => {
    const { remote, open } = await withRepository({ files });
    const session = await open();
    await session.upload("new.psd", pointerTo("lost art"));
    expect(await session.push()).toMatchObject({
      code: "checkout_failed",
      detail: expect.stringContaining(oidOf("lost art")),
    });
    expect(remote.git("branch", "--list", "agents/*")).toBe("");
  });
});
