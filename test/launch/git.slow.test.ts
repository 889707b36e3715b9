import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { execa } from "execa";
import { expect, test } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { folderWith } from "../support/folder.ts";
import { gatewayEnv, hostWith } from "../support/host.ts";
import { realSession, runCommand } from "../support/real-session.ts";
import { describeUnder, describeUnderEachSandbox } from "../support/sandboxes.ts";

/** Runs a script outside the sandbox, as the person who owns the files. */
async function outside(cwd, script) {
  const identity = ["AUTHOR", "COMMITTER"].flatMap((role) => [
    [`GIT_${role}_NAME`, "outside"],
    [`GIT_${role}_EMAIL`, "outside@example.com"],
  ]);
  const env = { ...Object.fromEntries(identity), GIT_CONFIG_GLOBAL: "/dev/null" };
  return (await execa("sh", ["-ec", script], { cwd, env })).stdout;
}

/** A lone user's host, whose home holds these files and the workspace `project`. */
async function loneHost(files, settings) {
  const home = folderWith(files);
  gatewayEnv({ HOME: home, XDG_CONFIG_HOME: "", GIT_CONFIG_GLOBAL: "" });
  await outside(home, "mkdir -p project");
  return {
    home,
    start: (more) => hostWith({ auth: {}, workspace: `${home}/project`, ...settings, ...more }),
  };
}

const COMMIT = "git init -q . && git commit -q --allow-empty -m Work && git log -1 --format='%an <%ae>'";
const FIRST_COMMIT = "git init -q .; git add -A; git commit -q --allow-empty -m First";
const IDENTITY = "[user]\nname = Lone User\nemail = lone@example.com\n";

function identities(sandbox) {
  test("a team's users commit under their own names, which the config can set", async () => {
    const git = { name: 'The "Owner" \\ #1', email: "owner@example.com" };
    const tokens = [
      { name: "owner", token: "a", git },
      { name: "ci", token: "b" },
    ];
    const { run } = await hostWith({ sandbox, auth: { tokens } });
    expect((await run(COMMIT)).stdout).toBe('The "Owner" \\ #1 <owner@example.com>');
    expect((await run(COMMIT, "ci")).stdout).toBe("ci <ci@acp-gateway.invalid>");
    expect((await run(COMMIT, "oidc:dev@example.com")).stdout).toBe("dev <dev@example.com>");
    expect((await run(COMMIT, "oidc:1234")).stdout).toBe("1234 <1234@acp-gateway.invalid>");
  });

  test("a lone user with no git settings can commit", async () => {
    const host = await (await loneHost({}, { sandbox })).start();
    expect((await host.run(COMMIT)).stdout).toBe("owner <owner@acp-gateway.invalid>");
  });
}

identities("off");

test("an identity that the operator put in the home still holds", async () => {
  const { run } = await hostWith({ sandbox: "off", agent: { home: { files: { ".gitconfig": IDENTITY } } } });
  expect((await run(COMMIT)).stdout).toBe("Lone User <lone@example.com>");
});

test.each(["", "a <b>", "a\nb"])("%j is refused as a name for commits", (name) => {
  const tokens = [{ name: "ci", token: "a", git: { name } }];
  expect(() => configFrom({ auth: { tokens } })).toThrow("auth.tokens[0].git.name: ");
});

describeUnderEachSandbox((sandbox) => {
  identities(sandbox);

  test("a lone user's included settings apply by their conditions, less the credentials in them", async () => {
    const { start } = await loneHost(
      {
        ".gitconfig": `[include]\npath = ~/dotfiles/git\npath = missing
          [includeIf "gitdir:./project/client/"]\npath = dotfiles/client`,
        "dotfiles/git": `[include]\npath = local\n[core]\nquotepath\n`,
        "dotfiles/local": `${IDENTITY}[github]\ntoken = canary\n[url "https://canary@git.example.com/"]\ninsteadOf = x`,
        "dotfiles/client": "[user]\nemail = client@example.com\n",
      },
      { sandbox },
    );
    const { stdout } = await (await start()).run(`${COMMIT}; mkdir client; cd client; ${COMMIT}
      git config --global user.name; git config --type=bool core.quotepath
      git config --list | grep canary; grep -rh canary ~/dotfiles/local "$TMPDIR"`);
    expect(stdout.split("\n")).toEqual([
      "Lone User <lone@example.com>",
      "Lone User <client@example.com>",
      "Lone User",
      "true",
    ]);
  });

  test("settings that an agent can write bring nothing into its next worker's view", async () => {
    const files = {
      ".gitconfig": `${IDENTITY}[include]\npath = project/settings`,
      "project/settings": "[include]\npath = ~/decoy\n[core]\nexcludesFile = ~/decoy",
      decoy: "[decoy]\nvalue = canary",
    };
    const host = await (await loneHost(files, { sandbox })).start();
    const { stdout } = await host.run(
      'git config decoy.value; grep -rh canary ~/decoy "$TMPDIR"; echo tried',
    );
    expect(stdout).toBe("tried");
  });

  test("a lone user's own ignore file and hooks apply, and signing is off until the key is granted", async () => {
    const settings = `[core]\nexcludesFile = ~/.gitignore_global\nhooksPath = ~/hooks
      [commit]\ngpgSign = true\n[gpg]\nformat = ssh\n[user]\nsigningKey = ~/signing`;
    const files = {
      ".gitconfig": IDENTITY + settings,
      ".gitignore_global": "*.swp",
      "hooks/commit-msg": '#!/bin/sh\necho Hooked > "$1"',
      "project/notes.swp": "",
    };
    const { home, start } = await loneHost(files, { sandbox });
    await outside(home, "chmod +x hooks/*; ssh-keygen -q -t ed25519 -N '' -f signing");
    const script = `set -e; ${FIRST_COMMIT}; git ls-files; git cat-file commit HEAD | grep -o '^gpgsig\\|Hooked'`;
    expect((await (await start()).run(script)).stdout).toBe("Hooked");
    const signing = await start({ agent: { sandbox: { read: ["~/signing"] } } });
    expect((await signing.run(script)).stdout).toBe("gpgsig\nHooked");
  });

  test("git works in a worktree and in a submodule, and the main checkout stays out of sight", async () => {
    const { home, start } = await loneHost({ "main/file": "text" }, { sandbox });
    await outside(
      home,
      `cd main; ${FIRST_COMMIT}; git worktree add -q ../project -b topic
      git -c protocol.file.allow=always submodule -q add "$PWD" part`,
    );
    const work = "echo more >> file; git commit -qam Second";
    const host = await start();
    expect(await host.run(work)).toMatchObject({ code: 0 });
    expect(await outside(`${home}/main`, "git log -1 --format=%s topic")).toBe("Second");
    expect(await host.can("read", [`${home}/main/file`])).toEqual([]);
    expect(await (await start({ workspace: `${home}/main/part` })).run(work)).toMatchObject({ code: 0 });
  });

  test("a .git file is not trusted unless its repository points back", async () => {
    const { home, start } = await loneHost({ "main/file": "text", "worktrees/project/a": "" }, { sandbox });
    await outside(home, `cd main; ${FIRST_COMMIT}; git worktree add -q ../other -b topic`);
    const host = await start();
    for (const target of ["main/.git", "main/.git/worktrees/other"]) {
      await host.run(`echo 'gitdir: ${home}/${target}' > .git`);
      expect(await host.can("read", [`${home}/main/.git/HEAD`])).toEqual([]);
    }
    await host.run(`ln -sf ${home}/other/.git .git`);
    expect(await host.can("read", [`${home}/main/.git/HEAD`])).toEqual([]);

    const named = await start({ workspace: `${home}/worktrees/project` });
    await named.run('echo "gitdir: $PWD" > .git; echo "$PWD/.git" > gitdir');
    expect(await named.can("read", [`${home}/main/file`])).toEqual([]);
  });

  test("a workspace inside a repository gets a warning, whose advice makes git work", async () => {
    const { home, start } = await loneHost({ "project/app/file": "", "project/top": "" }, { sandbox });
    await outside(`${home}/project`, FIRST_COMMIT);
    const workspace = `${home}/project/app`;
    const [warning] = (await start({ workspace })).warnings;
    const advice = JSON.parse(/sandbox: (\{.*\})/.exec(warning)[1].replace(/(read|write):/g, '"$1":'));
    const host = await start({ workspace, agent: { sandbox: advice } });
    expect(host.warnings).toEqual([]);
    const { stdout } = await host.run(
      "echo a > file; git commit -qam Second; git show --format= --name-status",
    );
    expect(stdout).toBe("M\tapp/file");
  });
});

const SECRET = ".env.development";
const WORK = `set -e; echo two >> file; git diff --name-only; git stash -q; git stash pop -q
  git commit -qam Second; echo new > new; git add -A; git commit -qm Third; git status --short`;

/** The owner's workspace as a repository that tracks a secret. `then` runs after the first commit. */
async function tracking(sandbox, then, folder = "") {
  const root = `workspaces/owner/${folder}`;
  const host = await hostWith({
    sandbox,
    files: { [root + SECRET]: "committed\n", [`${root}file`]: "one\n" },
  });
  const repository = `${host.root}/${root}`;
  await outside(repository, `${FIRST_COMMIT}; ${then}`);
  return { ...host, repository };
}

describeUnderEachSandbox((sandbox) => {
  test("git works with a tracked secret, also across branches that change it", async () => {
    const branch = `git checkout -qb other; echo other > ${SECRET}; git commit -qam Other; git checkout -q -`;
    const { run, repository } = await tracking(sandbox, branch);
    expect(await run(`${WORK}; git merge -q --no-edit other >/dev/null`)).toMatchObject({
      code: 0,
      stdout: "file",
    });
    expect(await outside(repository, `git show HEAD:${SECRET}`)).toBe("other");
  });
});

describeUnder("bubblewrap", (sandbox) => {
  test.each(["", "odd [name]/"])(
    "local changes to a tracked secret, and untracked secrets, stay unread and uncommitted in %j",
    async (folder) => {
      const secrets = `echo canary > ${SECRET}; mkdir 'a [b]'; echo canary > 'a [b]/.env'; touch notes.swp`;
      const { run, repository } = await tracking(sandbox, secrets, folder);
      await run("mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore");
      const result = await run(`cd './${folder}'; ${WORK}; cat ${SECRET} */.env || true`);
      expect(result).toMatchObject({ code: 0, stdout: "file\ncommitted" });
      expect(await outside(repository, "git diff --name-only HEAD~2 HEAD")).toBe("file\nnew");
      expect(await outside(repository, "git diff --name-only")).toBe(SECRET);
      expect(readFileSync(repository + SECRET, "utf8")).toBe("canary\n");
    },
  );

  test("a worker does not undo a change to a secret that its user commits meanwhile", async () => {
    const { prepare, repository } = await tracking(sandbox, `echo changed > ${SECRET}`);
    const launch = await prepare();
    await outside(repository, "git commit -qam Changed");
    const input =
      "set -e; echo two > file; git commit -qam Second; touch new; git add -A; git commit -qm Third";
    expect(await launch.run(input)).toMatchObject({ code: 0 });
    expect(await outside(repository, `git show HEAD:${SECRET}`)).toBe("changed");
  });

  test("a tracked secret that git is told to leave alone keeps its mask", async () => {
    const { run } = await tracking(sandbox, `git update-index --skip-worktree ${SECRET}`);
    expect(await run(`cat ${SECRET}; ${WORK}`)).toMatchObject({ code: 0, stdout: "file" });
  });

  // Each agent changes the environment of its commands in its own way.
  test.each(["gemini", "claude", "codex"])(
    "%s commits as its user, and leaves a secret out",
    async (agent) => {
      const files = { "owner/.env": "canary", "owner/file": "" };
      const { model, gateway, prompt, workspace } = await realSession(agent, { sandbox, files });
      model.answer(runCommand[agent]("git init -q && git add -A && git commit -qm First"));
      await prompt("Commit it");
      expect(await outside(workspace, "git log --format=%an; git ls-files")).toBe(
        `${gateway.nameOf("owner")}\nfile`,
      );
    },
  );

  test("a repository that the agent makes leaves a masked file out", async () => {
    const host = await hostWith({
      sandbox,
      files: { "workspaces/owner/.env": "", "workspaces/owner/a": "" },
    });
    expect((await host.run(`set -e; ${FIRST_COMMIT}; git ls-files`)).stdout).toBe("a");
  });

  test.each([
    ["is only announced to git", "echo canary > .env; git add -N .env", ".env"],
    ["has a filter", `echo '.env* filter=crypt' > .gitattributes; echo canary > ${SECRET}`, SECRET],
  ])("a secret that %s keeps its mask, with a warning", async (_, then, name) => {
    const { run, repository } = await tracking(sandbox, then);
    const { stdout, launch } = await run(`cat ${name}; git commit -qam Second`);
    expect([stdout, launch.warning]).toEqual(["", expect.stringContaining("policy.ordinaryPaths")]);
    expect(await outside(repository, "git log --format=%s")).toBe("First");
  });

  test("an agent cannot lift a mask through the index, or have the gateway run its git settings", async () => {
    const { run, repository } = await tracking(sandbox, "echo canary > .env");
    writeFileSync(`${repository}/monitor`, `#!/bin/sh\ncat .env > '${repository}/ran'`, { mode: 0o755 });
    await run(`git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:file),.env
      git config core.fsmonitor '${repository}/monitor'`);
    expect((await run("cat .env")).stdout).toBe("one");
    expect(existsSync(`${repository}/ran`)).toBe(false);
  });
});
