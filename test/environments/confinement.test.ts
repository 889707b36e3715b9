import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { accessAt, planView } from "../../src/environments/local/view.ts";
import { findSystemProgram } from "../../src/files/programs.ts";
import { ENGINE, NODE } from "../support/engines/engine.ts";
import { folderWith } from "../support/folder.ts";
import { gatewayEnv, hostWith } from "../support/host.ts";
import { describeUnder, describeUnderEachSandbox } from "../support/sandboxes.ts";

const filesNamed = (names) => Object.fromEntries(names.map((name) => [name, "text\n"]));
const OWN = ["workspaces/owner/notes", "data/homes/owner/shell/history"];
const FOREIGN = ["workspaces/stranger/notes", "data/homes/stranger/shell/history", "data/gateway.db", ".env"];

test("with the sandbox off a worker reaches everything, and the operator is warned", async () => {
  const host = await hostWith({ sandbox: "off", files: filesNamed([...OWN, ...FOREIGN]) });
  expect(await host.can("read", FOREIGN)).toEqual(FOREIGN);
  expect(host.warnings).toEqual([expect.stringContaining("NOT confined")]);
});

test.runIf(process.platform === "linux")(
  "the system is read-only, and root's password file is hidden",
  () => {
    const { areas } = planView({ own: [], write: [], read: [], hide: [] });
    expect(accessAt(areas, "/usr/bin")).toBe("read");
    if (process.getuid() === 0) expect(accessAt(areas, "/etc/shadow")).toBe("hide");
  },
);

describeUnderEachSandbox((sandbox) => {
  test("a worker reaches its own files, and not another user's or the gateway's", async () => {
    const host = await hostWith({ sandbox, files: filesNamed([...OWN, ...FOREIGN]) });
    const warnings = sandbox === "landlock" ? [expect.stringMatching(/^Under Landlock/)] : [];
    expect(host).toMatchObject({ launcher: { sandbox }, warnings });
    expect(await host.can("read", [...OWN, ...FOREIGN, "gateway.yaml"])).toEqual(OWN);
    expect(await host.can("write", OWN)).toEqual(OWN);
    await host.can("write", FOREIGN);
    for (const name of FOREIGN) expect(readFileSync(`${host.root}/${name}`, "utf8")).toBe("text\n");
  });

  test("granting the folder that holds them exposes no config, data or other workspace", async () => {
    const files = filesNamed([...OWN, ...FOREIGN, "readme"]);
    const host = await hostWith({ sandbox, files, agent: { sandbox: { read: ["."] } } });
    expect(await host.can("read", [...OWN, ...FOREIGN, "gateway.yaml", "readme"])).toEqual([
      ...OWN,
      "readme",
    ]);
  });

  test("everyday work succeeds: git, moving files, pipes and Node", async () => {
    const { run } = await hostWith({ sandbox, files: filesNamed(["workspaces/owner/a/.env"]) });
    const result = await run(`set -e
      git init -q .; echo one > a/file; mkdir b; git add a/file; git mv a/file b/file
      git -c user.name=owner -c user.email=owner@example.com commit -qm First
      cat b/file | ${NODE} -e 'process.stdin.pipe(process.stdout)' 2>/dev/null`);
    expect(result).toMatchObject({ code: 0, stdout: "one" });
  });

  test("a temp folder is private to its worker, and is removed with it", async () => {
    const host = await hostWith({ sandbox });
    const { launch } = await host.run('echo text > "$TMPDIR/scratch"');
    const scratch = `${launch.env.TMPDIR}/scratch`;
    expect(existsSync(scratch)).toBe(true);
    expect(await host.can("read", [scratch])).toEqual([]);
    await launch.dispose();
    expect(existsSync(launch.env.TMPDIR)).toBe(false);
  });

  test("a worker cannot read the environment of a process outside it through /proc", async () => {
    const outside = execa("cat", { env: { TOKEN: "canary" }, extendEnv: false, reject: false });
    onTestFinished(() => void outside.kill());
    // The kernel shows its environment only once it runs.
    outside.stdin.write("\n");
    await once(outside.stdout, "data");
    const script = `cat /proc/${outside.pid}/environ; echo tried`;
    expect((await (await hostWith({ sandbox: "off" })).run(script)).stdout).toContain("canary");
    expect((await (await hostWith({ sandbox })).run(script)).stdout).toBe("tried");
  });

  test("a worker reads the files that its command line names, and what its config adds", async () => {
    const granted = ["named/first", "named/second", "docs/page", "cache/entry"];
    const host = await hostWith({
      sandbox,
      files: filesNamed([...granted, "named/other"]),
      agent: {
        args: ["-s", "--", "<root>/named/first", "--rules=<root>/named/second"],
        sandbox: { read: ["docs", "not-there"], write: ["cache"] },
      },
    });
    expect(await host.can("read", [...granted, "named/other"])).toEqual(granted);
    expect(await host.can("write", granted)).toEqual(["cache/entry"]);
  });

  test("a program that npm installed runs through its link, and finds its packages", async () => {
    const prefix = folderWith({
      "lib/node_modules/agent/main.cjs": '#!/usr/bin/env node\nconsole.log(require("greeting"))',
      "lib/node_modules/greeting/index.js": 'module.exports = "hello"',
      "bin/.keep": "",
    });
    chmodSync(`${prefix}/lib/node_modules/agent/main.cjs`, 0o755);
    symlinkSync("../lib/node_modules/agent/main.cjs", `${prefix}/bin/agent`);
    gatewayEnv({ PATH: `${prefix}/bin:${process.env.PATH}` });
    const host = await hostWith({ sandbox, agent: { command: "agent" } });
    expect(await host.run("")).toMatchObject({ code: 0, stdout: "hello" });
  });

  test("a script in a checkout reads its modules, but not the checkout's dot files", async () => {
    const code = ["agent/package.json", "agent/main.js", "agent/lib/part.js"];
    const files = filesNamed([...code, "agent/.npmrc"]);
    const host = await hostWith({ sandbox, files, agent: { args: ["-s", "<root>/agent/main.js"] } });
    expect(await host.can("read", Object.keys(files))).toEqual(code);
  });

  test("a link that an agent plants does not widen its next worker's view", async () => {
    const host = await hostWith({
      sandbox,
      files: filesNamed(["outside/file"]),
      agent: { args: ["-s", "rules"], sandbox: { read: ["{home}/docs"], write: ["workspaces/{user}/out"] } },
    });
    const planted = await host.run(`for link in rules out ~/docs; do ln -s ${host.root}/outside $link; done`);
    expect(planted.code).toBe(0);
    expect(await host.can("read", ["outside/file", "workspaces/owner/rules/file"])).toEqual([]);
  });

  test.skipIf(ENGINE)(
    "nor does a program in the workspace that an agent points at something outside",
    async () => {
      const outside = ["outside/package.json", "outside/main.js", "outside/lib/file"];
      const files = { ...filesNamed(outside), "workspaces/owner/agent": "", "outside/bin/sh": "" };
      const agent = { command: "workspaces/owner/agent", args: ["main.js"] };
      const { root, prepare } = await hostWith({ sandbox, files, agent });
      writeFileSync(`${root}/workspaces/owner/agent`, `#!${root}/outside/bin/sh`);
      for (const program of ["workspaces/owner/agent", "outside/bin/sh"])
        chmodSync(`${root}/${program}`, 0o755);
      symlinkSync(`${root}/outside/main.js`, `${root}/workspaces/owner/main.js`);
      expect((await prepare()).commandLine().join("\n")).not.toContain(`${root}/outside`);
    },
  );

  test.skipIf(ENGINE)("the backend is never taken from a project's node_modules", async () => {
    const bin = `${folderWith({ "node_modules/.bin/.keep": "" })}/node_modules/.bin`;
    for (const name of ["bwrap", "setpriv"]) symlinkSync(findSystemProgram("true"), `${bin}/${name}`);
    gatewayEnv({ PATH: `${bin}:${process.env.PATH}` });
    expect((await (await hostWith({ sandbox })).prepare()).commandLine()[0]).not.toContain(bin);
  });

  test("a workspace behind a link, with odd characters in its name, works by both names", async () => {
    const host = await hostWith({ sandbox, files: filesNamed(["disk: a,b/owner/notes"]) });
    symlinkSync("disk: a,b", `${host.root}/workspaces`);
    const names = ["workspaces/owner/notes", "disk: a,b/owner/notes"];
    expect(await host.can("write", names)).toEqual(names);
  });

  test("a lone user's agent keeps their login, and sees nothing else of their home", async () => {
    const home = folderWith({ ".agent/settings": "theirs", ".ssh/id_ed25519": "key", ".gitconfig": "" });
    gatewayEnv({ HOME: home });
    const agent = { home: { login: [".agent", ".new"], files: { ".agent/settings": "managed" } } };
    const host = await hostWith({ sandbox, auth: {}, agent });
    const { stdout } = await host.run("cat ~/.agent/settings ~/.ssh/id_ed25519; echo text > ~/.new/session");
    expect(stdout).toBe("theirs");
    expect(readFileSync(`${home}/.new/session`, "utf8")).toBe("text\n");
    expect(await host.can("read", [`${home}/.gitconfig`])).toHaveLength(1);
    expect(await host.can("write", [`${home}/.gitconfig`])).toEqual([]);
  });

  test("a read-only login is a lone user's to read, and out of a team's sight", async () => {
    const home = folderWith({ ".agent.json": "theirs" });
    gatewayEnv({ HOME: home });
    const files = [`${home}/.agent.json`];
    const agent = { home: { loginReadOnly: [".agent.json"] } };
    const lone = await hostWith({ sandbox, auth: {}, agent });
    expect(await lone.can("read", files)).toEqual(files);
    expect(await lone.can("write", files)).toEqual([]);
    expect(await (await hostWith({ sandbox, agent })).can("read", files)).toEqual([]);
  });

  test("an agent that cannot start confined is told the key that mends it", async () => {
    const files = filesNamed(["models/weights"]);
    const script = (host) => host.run(`cat ${host.root}/models/weights`);
    const failed = await script(await hostWith({ sandbox, files }));
    expect(failed.code).not.toBe(0);
    expect(failed.launch.explainExit({ ...failed, started: false })).toContain("agents.shell.sandbox.read");
    expect(failed.launch.explainExit({ ...failed, started: true })).toBeUndefined();
    const mended = await script(await hostWith({ sandbox, files, agent: { sandbox: { read: ["models"] } } }));
    expect(mended.code).toBe(0);
  });

  test.skipIf(ENGINE)("naming the backend where it is missing stops the start", async () => {
    gatewayEnv({ PATH: folderWith() });
    await expect(hostWith({ sandbox })).rejects.toThrow(`${sandbox} does not work here`);
  });
});

describeUnder("bubblewrap", (sandbox) => {
  test("secrets in the workspace are masked, as the policy defines them", async () => {
    const own = (names) => names.map((name) => `workspaces/owner/${name}`);
    const secret = own([".env", "api/.env.local", "deploy/tls.key", "secrets/list"]);
    const ordinary = own([".env.example", "test/fixture.pem", ".git/HEAD", "main.js"]);
    const policy = { sensitivePaths: ["**/secrets/**"], ordinaryPaths: ["test/*.pem"] };
    const host = await hostWith({ sandbox, policy, files: filesNamed([...secret, ...ordinary]) });
    expect(await host.can("read", [...secret, ...ordinary])).toEqual(ordinary);
    await host.run("rm -f .env; mv .env moved; echo changed > .env");
    expect(readFileSync(`${host.root}/${secret[0]}`, "utf8")).toBe("text\n");
  });

  test.each([
    { limit: "100 secrets", count: 101, ending: "key" },
    { limit: "20000 entries", count: 20_000, ending: "txt" },
  ])("masking stops at $limit, says so, and has covered the top", async ({ limit, count, ending }) => {
    const host = await hostWith({ sandbox, files: filesNamed(["workspaces/owner/.env"]) });
    const deep = `${host.root}/workspaces/owner/deep`;
    mkdirSync(deep);
    for (let index = 0; index < count; index++) writeFileSync(`${deep}/${index}.${ending}`, "");
    const { stdout, launch } = await host.run("cat .env; echo tried");
    expect(stdout).toBe("tried");
    expect(launch.warning).toContain(limit);
  });

  test("config and data inside a shared workspace stay hidden, even from an agent that moves folders", async () => {
    const files = filesNamed(["state/data/gateway.db", "notes"]);
    const host = await hostWith({ sandbox, workspace: ".", dataDir: "state/data", files });
    await host.run("mv state moved; mv gateway.yaml moved.yaml");
    const hidden = ["gateway.yaml", "moved.yaml", "state/data/gateway.db", "moved/data/gateway.db"];
    expect(await host.can("read", [...hidden, "notes"])).toEqual(["notes"]);
    expect(await host.can("write", ["state/data/new"])).toEqual([]);
    expect(readFileSync(`${host.root}/state/data/gateway.db`, "utf8")).toBe("text\n");
  });

  test.skipIf(ENGINE)("auto prefers it", async () => {
    expect((await hostWith({ sandbox: "auto" })).launcher.sandbox).toBe(sandbox);
  });
});

describeUnder("landlock", (sandbox) => {
  test("a workspace that holds the config stops several users' gateway, and warns a lone user", async () => {
    await expect(hostWith({ sandbox, workspace: "." })).rejects.toThrow(/holds .*only bubblewrap can hide/);
    const lone = await hostWith({ sandbox, workspace: ".", auth: {} });
    expect(lone.warnings).toEqual([expect.stringContaining("only bubblewrap can hide")]);
  });

  test("for one user, auto takes it where bubblewrap is installed but does not work", async () => {
    const bin = folderWith();
    symlinkSync(findSystemProgram("false"), `${bin}/bwrap`);
    gatewayEnv({ PATH: `${bin}:${process.env.PATH}` });
    expect((await hostWith({ sandbox: "auto", auth: {} })).launcher.sandbox).toBe(sandbox);
  });
});

test("for one user, auto with no backend warns, and says what each one needs", async () => {
  gatewayEnv({ PATH: folderWith() });
  const { launcher, warnings } = await hostWith({ sandbox: "auto", auth: {} });
  expect(launcher.sandbox).toBe("off");
  expect(warnings).toEqual([expect.stringMatching(/NOT confined.*bubblewrap package.*util-linux/)]);
});
