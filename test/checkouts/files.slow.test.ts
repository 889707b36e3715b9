import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { workspaceOnTheWay } from "../../src/launch/private-paths.ts";
import { contentsOf, PROJECT, withRepository } from "../support/checkouts.ts";
import { script } from "../support/clients/client.ts";
import { scratch } from "../support/gateway.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { gitIn, writeFiles } from "../support/servers/git-server.ts";

function cloneOf(remote, branch) {
  const folder = scratch();
  gitIn(folder, "clone", "--branch", branch, remote.dir, ".");
  return folder;
}

test("odd files survive a patch, an undo and a push", async () => {
  const files = {
    ...PROJECT,
    "to-folder": "x",
    "to-file/in": "y",
    "to-link/in": "z",
    "run.sh": "true\n",
    "old.bin": Buffer.alloc(4000, "\0\x01bin"),
  };
  const { remote, open } = await withRepository({ files });
  const session = await open();
  const start = contentsOf(session.cwd);
  await session.shell(String.raw`
    for name in ' lead' '-rf' 'tab	bed' 'quo"te' 'st*r' ':(top)x' 'é 漢' "$(printf 'new\nline')" "$(printf 'latin\351')"
    do echo "$name" > "./$name"; done
    printf 'crlf\r\nno end' > dos.txt; : > empty; chmod +x run.sh; mv old.bin moved.bin
    head -c 300000 /dev/urandom > random.bin; yes line | head -c 40000000 > huge.txt
    ln -s a.txt link; ln -s /no/such dangling
    rm to-folder; mkdir to-folder; echo in > to-folder/in
    rm -r to-file; echo file > to-file; rm -r to-link; ln -s src to-link`);
  const changed = contentsOf(session.cwd);
  const listed = Object.fromEntries((await session.changes()).files.map((file) => [file.path, file]));
  expect(listed).toMatchObject({
    "new\nline": { status: "added", additions: 2 },
    "é 漢": { additions: 1 },
    "random.bin": { additions: null, deletions: null },
    "moved.bin": { status: "renamed", oldPath: "old.bin" },
    "run.sh": { status: "modified", additions: 0 },
  });
  expect(String(await session.patch(`?path=${encodeURIComponent("st*r")}`))).toContain("+st*r\n");

  const laptop = cloneOf(remote, "main");
  execFileSync("git", ["apply"], { cwd: laptop, input: await session.patch(), stdio: "pipe" });
  expect(contentsOf(laptop)).toEqual(changed);
  await session.undo();
  expect(contentsOf(session.cwd)).toEqual(start);
  await session.undo({ redo: true });
  expect(contentsOf(session.cwd)).toEqual(changed);
  expect(contentsOf(cloneOf(remote, (await session.push()).branch))).toEqual(changed);
}, 120_000);

test("sensitive files are undone, but neither shown nor pushed, even in the agent's commits", async () => {
  const { remote, open } = await withRepository({ files: { ...PROJECT, "deploy/tls.key": "old decoy\n" } });
  const session = await open();
  await session.shell(
    "echo new decoy | tee .env deploy/tls.key; echo fine >> a.txt; git add -A; git commit -qm All",
  );
  for (const query of ["", "?turn=1"]) {
    expect(await session.changes(query)).toMatchObject({ files: [{ path: "a.txt" }], hidden: 2 });
    expect(String(await session.patch(query))).not.toContain("decoy");
  }
  expect(String(await session.patch("?path=.env"))).toBe("");
  const { branch } = await session.push({ leaveOut: true });
  expect(remote.git("log", "--format=", "--name-only", `main..${branch}`)).toBe("a.txt");
  expect((await session.undo()).files).toMatchObject([{ path: "a.txt" }]);
  expect([
    existsSync(join(session.cwd, ".env")),
    readFileSync(join(session.cwd, "deploy/tls.key"), "utf8"),
  ]).toEqual([false, "old decoy\n"]);
});

test("what is ignored follows the rules of the moment, and an undo spares it", async () => {
  const { open } = await withRepository({ files: { ...PROJECT, "build/tracked": "v1\n" } });
  const session = await open();
  await session.shell("mkdir cache; echo x > cache/x; rm build/tracked; echo precious > build/own");
  await session.shell("echo cache/ >> .gitignore; echo v2 > build/tracked");
  expect(await session.changed()).toEqual(["modified .gitignore", "modified build/tracked"]);
  await session.shell("rm .gitignore");
  expect(await session.changed()).toContain("added build/own");
  await session.undo();
  expect(await session.changed()).toEqual(["modified .gitignore", "modified build/tracked"]);
  expect(readFileSync(join(session.cwd, "build/own"), "utf8")).toBe("precious\n");
});

test("a deleted .git or folder loses no checkpoint", async () => {
  const { remote, open } = await withRepository();
  const session = await open();
  await session.shell("echo work > a.txt; rm -rf .git");
  expect(await session.changed()).toEqual(["modified a.txt"]);
  expect(remote.git("show", `${(await session.push()).branch}:a.txt`)).toBe("work");
  await session.shell('rm -rf "$PWD"');
  await session.undo();
  expect(readFileSync(join(session.cwd, "a.txt"), "utf8")).toBe("work\n");
});

test("submodules and LFS files stay pointers, and a nested repository is left out", async () => {
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${"a".repeat(64)}\nsize 9\n`;
  const files = {
    ...PROJECT,
    ".gitattributes": "*.psd filter=lfs diff=lfs merge=lfs -text\n",
    "art.psd": pointer,
  };
  const { remote, open } = await withRepository({ files });
  const pinned = remote.git("rev-parse", "main");
  mkdirSync(join(remote.work, "vendor"));
  gitIn(remote.work, "update-index", "--add", "--cacheinfo", `160000,${pinned},vendor`);
  remote.commit({ ".gitmodules": `[submodule "vendor"]\n\tpath = vendor\n\turl = ${remote.url}\n` });
  const session = await open();
  expect([
    readdirSync(join(session.cwd, "vendor")),
    readFileSync(join(session.cwd, "art.psd"), "utf8"),
  ]).toEqual([[], pointer]);
  await session.shell("git init -q nested; echo x > nested/x; echo more >> a.txt");
  expect(await session.changed()).toEqual(["modified a.txt"]);
  expect(remote.git("diff", "--name-only", "main", (await session.push({ leaveOut: true })).branch)).toBe(
    "a.txt",
  );
  await session.undo();
  expect(existsSync(join(session.cwd, "nested/x"))).toBe(true);
});

test("a link in one user's workspace does not put a repository in another's", () => {
  const root = scratch();
  writeFiles(root, { "ann/notes": "", "bob/app/notes": "" });
  symlinkSync(join(root, "bob/app"), join(root, "ann/app"));
  const named = ["bob", "ann"].map((name) => ({ workspace: join(root, name) }));
  for (const tokens of [named, [{}]]) {
    const config = { workspace: join(root, "{user}"), auth: { tokens } };
    expect(workspaceOnTheWay(config, join(root, "ann/app"))).toBe(join(root, "ann"));
    expect(workspaceOnTheWay(config, scratch())).toBeUndefined();
  }
});

describeUnderEachSandbox((sandbox) => {
  test("a repository in a workspace is read, but cannot be made to lead to one outside", async () => {
    const { remote, gateway, client, open } = await withRepository({ sandbox });
    const url = join(gateway.workspace, "it's mine");
    gitIn(gateway.workspace, "clone", remote.dir, url);
    await gateway.reload({ sandbox, repositories: { app: { url } } });
    await open();
    gitIn(url, "commit", "--allow-empty", "--message", "Later");
    expect((await open()).checkout.commit).toBe(gitIn(url, "rev-parse", "HEAD"));

    for (const swap of [
      `mkdir "${url}"; echo "gitdir: ${remote.dir}" > "${url}/.git"`,
      `ln -s ${remote.dir} "${url}"`,
    ]) {
      await client.prompt(await client.newSession(), script(["shell", `rm -rf "${url}"; ${swap}`]));
      await expect(open()).rejects.toMatchObject({ data: { code: "checkout_failed" } });
    }
  });

  test("hostile git settings run nothing, and setup sees no file of the gateway's", async () => {
    const outside = scratch();
    writeFiles(outside, { decoy: "decoy" });
    const setup = `#!/bin/sh\nmkdir build; env > build/env; cat ${outside}/decoy > build/seen; touch ${outside}/setup; true`;
    const { remote, gateway, client, open } = await withRepository({ sandbox, app: { setup } });
    const session = await open();
    expect(readFileSync(join(session.cwd, "build/seen"), "utf8")).toBe("");
    expect(readFileSync(join(session.cwd, "build/env"), "utf8")).not.toContain(remote.token);
    await expect(session.shell(`ls ${gateway.dataDir}/mirrors/*`)).rejects.toThrow();

    // It leaves a mark in the checkout if it runs confined, and one outside as well if it does not.
    const [trap, mark] = [join(session.cwd, "build/trap"), join(session.cwd, "build/ran")];
    writeFileSync(trap, `#!/bin/sh\ntouch ${mark} ${outside}/escaped\n`, { mode: 0o755 });
    const keys =
      "core.fsmonitor core.sshCommand core.pager core.alternateRefsCommand diff.external diff.x.textconv filter.x.clean filter.x.smudge uploadpack.packObjectsHook gpg.program credential.helper";
    const hooks = "pre-commit post-commit pre-push post-checkout post-index-change reference-transaction";
    await session.shell(`
      spoil() {
        echo '* filter=x diff=x' > .gitattributes; git add -A; git commit -qm Spoil; mkdir -p .git/hooks
        for key in ${keys}; do git config $key ${trap}; done; git config commit.gpgSign true
        for hook in ${hooks}; do ln -s ${trap} .git/hooks/$hook; done; echo changed >> a.txt
      }
      git init -q nested; (cd nested; spoil); (echo nested > .git/info-exclude; git config core.excludesFile .git/info-exclude; spoil)`);
    expect(await session.changed()).toEqual(["added .gitattributes", "modified a.txt"]);
    expect(String(await session.patch())).toContain("+changed");
    expect(
      remote.git("log", "--format=%s", `main..${(await session.push({ message: "Rest" })).branch}`),
    ).toBe("Rest\nSpoil");
    await client.call("session/fork", { sessionId: session.id, cwd: "/", mcpServers: [] });
    expect((await session.undo({ turn: 1 })).files).toHaveLength(2);
    expect([existsSync(mark), readdirSync(outside)]).toEqual([false, ["decoy"]]);

    await session.shell("git status || true");
    expect([existsSync(mark), readdirSync(outside)]).toEqual([true, ["decoy"]]);
    await session.fetch("", { method: "DELETE" });
    expect(existsSync(session.cwd)).toBe(false);
  });
});
