// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs use the same notation
import { once } from "node:events";
import {
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { basename, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { managedHome, taskHome } from "../../src/users/folder-name.ts";
import { PROJECT, sessionOn, withRepository } from "../support/checkouts.ts";
import { refusal, report, script } from "../support/clients/client.ts";
import { ENGINE } from "../support/engines/engine.ts";
import { folderWith } from "../support/folder.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { freePort } from "../support/system-programs.ts";

const TEAM = { tokens: ["owner", "stranger"].map((name) => ({ name, token: name })) };
const [TOKEN, PASSWORD] = ["token-of-the-registry", "password-of-the-database"];

const FILES = {
  ...PROJECT,
  // It answers with a random number of its own, and keeps writing to the output that it was given.
  "server.cjs": `const id = String(Math.random());
    require("net").createServer((socket) => { console.log("asked"); socket.end(id); })
      .listen(process.argv[2], "127.0.0.1", () => require("fs").writeFileSync(process.env.TMPDIR + "/up", ""));`,
  "ask.cjs": `require("net").connect(process.argv[2], "127.0.0.1").end("ping").pipe(process.stdout);`,
};
const serverOn = (port) => `node server.cjs ${port} &\nuntil [ -e "$TMPDIR/up" ]; do sleep 0.05; done`;

/** A server that says its name, and then what it was sent. */
async function namedServer(name) {
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    socket.on("error", () => {}).write(`${name} `);
    socket.pipe(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return Object.assign(server, { port: server.address().port });
}

const progressOf = ({ inbound }) =>
  inbound.filter(({ method }) => method === "_gateway/checkout_progress").map(({ params }) => params);
const statusOf = async (gateway, token) =>
  (await (await gateway.fetch("/v2/agents", { token })).json()).agents.find(
    ({ name }) => name === "scripted",
  );

/** One worker stays, which has answered the client's `initialize`. */
const noTaskRuns = (gateway) => until(async () => expect((await statusOf(gateway)).pool.processes).toBe(1));

function everywhere(sandbox) {
  test("setup, the agent and verify have one PATH, one home and the same variables, and no output has a secret", async () => {
    const secrets = folderWith({ password: `${PASSWORD}\n` });
    const show = 'echo "$(tool) $(own) $MODE $DATABASE [${REGISTRY_TOKEN-}]"'.replace("${", "$$${");
    const { gateway, client, open } = await withRepository({
      sandbox,
      auth: TEAM,
      agents: {
        scripted: scripted({
          trace: true,
          env: { MODE: "the agent's", RESTORE: "resume" },
          home: { login: [".agent"] },
        }),
      },
      app: {
        env: { MODE: "test", DATABASE: `db://app:\${file:${secrets}/password}@db`, PATH: "~/tools:$PATH" },
        setupEnv: { REGISTRY_TOKEN: TOKEN },
        setup: `mkdir -p ~/.local/bin ~/tools
          echo "echo $PWD" > ~/.local/bin/tool; echo 'echo own' > ~/tools/own; chmod +x ~/.local/bin/tool ~/tools/own
          echo "$PATH" > ~/path; echo "$REGISTRY_TOKEN" > ~/left
          [ ! -e ~/.npmrc ]; mkdir -p "$npm_config_cache"; echo setup >> "$npm_config_cache/uses"; cp "$npm_config_cache/uses" ~
          sleep 0.3; ${show}`,
        verify: `${show}; [ "$PATH" = "$(cat ~/path)" ]; cat ~/left`,
      },
    });
    const first = await open();
    const shown = (cwd, password, token) => `${cwd} own test db://app:${password}@db [${token}]`;
    expect(progressOf(client).at(-1).text).toBe(shown(first.cwd, "[removed]", "[removed]"));
    const inAgent = `${show.replace("$${", "${")}; [ "$PATH" = "$(cat ~/path)" ]; touch ~/.npmrc ~/.agent/login`;
    expect(await first.shell(inAgent)).toBe(`${shown(first.cwd, PASSWORD, "")}\n`);
    expect(await first.verify()).toMatchObject({
      exitCode: 0,
      output: `${shown(first.cwd, "[removed]", "")}\n[removed]\n`,
    });
    expect(
      existsSync(join(managedHome(gateway.dataDir, gateway.nameOf("owner"), "scripted"), ".agent/login")),
    ).toBe(true);

    const second = await open();
    expect(await second.shell("tool; cat ~/uses; ls ~/.agent")).toBe(`${second.cwd}\nsetup\nsetup\nlogin\n`);

    const error = await client.prompt(first.id, script(["exit", 1, `${TOKEN} ${PASSWORD}`])).catch((e) => e);
    expect(error.data.stderr).toBe("[removed] [removed]");
    const trace = await (await first.fetch("/trace")).text();
    expect(trace).toContain("db://app:[removed]@db");
    for (const secret of [TOKEN, PASSWORD]) expect(trace + gateway.stderr).not.toContain(secret);
  });

  test("what start leaves running serves the agent, lets it hibernate, and ends with it", async () => {
    const port = await freePort();
    // This child comes after the first prompt, as those of a database do.
    const later = "(until [ -e build/now ]; do sleep 0.05; done; sleep 100 & touch build/forked) &";
    const { gateway, client, open } = await withRepository({
      sandbox,
      files: FILES,
      timeouts: { idle: "1500ms" },
      agents: { scripted: scripted({ env: { RESTORE: "resume" } }) },
      app: { setup: "mkdir build; [ ! -e $TMPDIR/up ]", start: `${later}\n${serverOn(port)}` },
    });
    const session = await open();
    expect([...new Set(progressOf(client).map(({ step }) => step))].slice(-2)).toEqual(["setup", "start"]);
    const ask = `node ask.cjs ${port}`;
    const twice = `${ask}; echo; ${ask}; touch build/now; until [ -e build/forked ]; do sleep 0.05; done`;
    const [id, again] = (await session.shell(twice)).split("\n");
    expect([id, again]).toEqual([expect.stringMatching(/^0\.\d+$/), id]);
    await until(async () => expect((await statusOf(gateway)).pool.processes).toBe(0));
    const afterWaking = await session.shell(ask);
    expect(afterWaking).toMatch(/^0\.\d+$/);
    expect(afterWaking).not.toBe(id);
  });

  test("a start that fails or hangs says so, leaves nothing, and keeps no other session from the agent", async () => {
    const start = 'if [ -e broken ]; then echo "no $WHAT"; exit 3; fi';
    const config = { sandbox, breaker: { failures: 1 } };
    const { gateway, client, open, repositories } = await withRepository({
      ...config,
      app: { start, verify: "echo ran", env: { WHAT: "key" } },
    });
    const session = await open();
    await session.shell("touch broken");
    expect(await session.verify()).toMatchObject({
      exitCode: 3,
      output: expect.stringMatching(/^no key\n.*start failed/s),
    });

    const reload = (app, more) =>
      gateway.reload({ ...config, ...more, repositories: { app: { ...repositories.app, ...app } } });
    await reload({ start: "echo no database; exit 4" });
    await expect(open()).rejects.toMatchObject({
      message: expect.stringMatching(/repositories.app.start\.\nno database$/),
      data: { code: "setup_failed", exitCode: 4, output: "no database\n" },
    });
    await expect(client.prompt(session.id, "hello")).rejects.toMatchObject(refusal("setup_failed"));
    expect(gateway.stderr).toContain("repositories.app.start");
    expect(gateway.stderr + JSON.stringify(await statusOf(gateway))).not.toContain("no database");
    expect(readdirSync(join(gateway.workspace, ".checkouts")).sort()).toEqual(
      [".gitignore", session.id].sort(),
    );

    await reload({ start: "echo waiting; sleep 100" }, { timeouts: { checkout: ENGINE ? "10s" : "4s" } });
    await expect(client.prompt(session.id, "hello")).rejects.toMatchObject({
      data: { exitCode: 124, output: expect.stringMatching(/^waiting\n.*timeouts.checkout/s) },
    });
    await noTaskRuns(gateway);
    expect((await statusOf(gateway)).breaker.state).toBe("closed");
  });

  test("start gets the repository's variables, and none of the agent's secrets", async () => {
    const modelApi = { format: "openai", url: "http://127.0.0.1:1", key: "key-of-the-model" };
    // This password is also a part of PATH.
    const env = { SERVICE_TOKEN: TOKEN, DATABASE: "db://app:bin@db", URL: "{modelUrl}", MODEL: "{modelKey}" };
    const { open } = await withRepository({
      sandbox,
      agents: { scripted: scripted({ modelApi, env }) },
      app: {
        env: { MODE: "test" },
        start:
          'env | grep -E "^(MODE|PATH|SERVICE_TOKEN|DATABASE|MODEL)=" | cut -d= -f1 | sort > "$TMPDIR/seen"',
      },
    });
    expect(await (await open()).shell('cat "$TMPDIR/seen"; echo $SERVICE_TOKEN')).toBe(
      `MODE\nPATH\n${TOKEN}\n`,
    );
  });

  test("what setup has installed works in a fork, and is the fork's own", async () => {
    const { gateway, client, open } = await withRepository({
      sandbox,
      auth: TEAM,
      app: {
        setup: `mkdir build ~/bin; echo "cat $PWD/a.txt $HOME/link" > build/tool; chmod +x build/tool
          ln -s "$PWD/src/b.txt" ~/link; echo "$PWD/build/tool" > ~/bin/tool; chmod +x ~/bin/tool`,
      },
    });
    const source = await open();
    await source.shell(
      "pwd > notes; git init -q build/lib; pwd > build/lib/place; touch -d 2020-01-01 build/tool",
    );
    const answer = await client.call("session/fork", { sessionId: source.id, cwd: "/", mcpServers: [] });
    const fork = sessionOn(gateway, client, answer, "owner");
    expect(await fork.shell("echo first > a.txt; echo second > src/b.txt; tool")).toBe("first\nsecond\n");
    expect([fork.read("notes"), fork.read("build/lib/place")]).toEqual([`${source.cwd}\n`, `${fork.cwd}\n`]);
    expect(await fork.shell("date -r build/tool +%Y")).toBe("2020\n");
    expect(await source.shell("tool")).toBe("one\ntwo\nbee\n");
  });

  test("an agent with no home.login keeps what is named after it, and leaves verify no dead link", async () => {
    const { client, open } = await withRepository({
      sandbox,
      auth: TEAM,
      agents: { scripted: scripted({ home: { remove: [".scripted/hooks"] } }) },
      app: { setup: "true", verify: "mkdir -p ~/.npm/logs" },
    });
    const signIn =
      "cd; mkdir -p .npm .config/scripted; echo one > .scripted/login; echo two > .config/scripted/login";
    await client.prompt(await client.newSession(), script(["shell", signIn]));
    const session = await open();
    const look = "cat ~/.scripted/login ~/.config/scripted/login";
    expect(await session.shell(look)).toBe("one\ntwo\n");
    expect(await session.verify()).toMatchObject({ exitCode: 0 });
    await client.call("session/close", { sessionId: session.id });
    await client.load(session.id);
    expect(await session.shell(look)).toBe("one\ntwo\n");
  });

  test("a forwarded port leads to its host for setup, two agents and verify, and is audited", async () => {
    const [database, port] = [await namedServer("database"), await freePort()];
    const ask = `node ask.cjs ${port}`;
    const { gateway, open } = await withRepository({
      sandbox,
      files: FILES,
      policy: { network: sandbox === "off" ? "open" : "deny" },
      app: { forward: { [port]: `127.0.0.1:${database.port}` }, setup: `${ask} > seen`, verify: ask },
    });
    const [first, second] = [await open(), await open()];
    expect(first.read("seen")).toBe("database ping");
    expect(await first.shell(ask)).toBe("database ping");
    expect(await first.verify()).toMatchObject({ exitCode: 0, output: "database ping" });
    await first.fetch("", { method: "DELETE" });
    expect(await second.shell(ask)).toBe("database ping");
    expect(JSON.stringify(await (await gateway.fetch("/v2/audit")).json())).toContain(
      `repositories.app.forward.${port}`,
    );

    await second.fetch("", { method: "DELETE" });
    await once(database.close(), "close");
    await once(database.listen(port, "127.0.0.1"), "listening");
  });
}

function confined(sandbox) {
  test("a task sees its own checkout and home, and never what a link in their place leads to", async () => {
    const { gateway, client, open } = await withRepository({
      sandbox,
      auth: TEAM,
      agents: { scripted: scripted({ home: { files: { ".agent/settings": "asks" }, remove: [".hooks"] } }) },
      app: { setup: "touch ~/installed", verify: "sh ./look" },
    });
    const [mine, other] = [await open(), await open()];
    const owner = gateway.nameOf("owner");
    const workspace = join(mine.cwd, "../..");
    writeFileSync(join(workspace, "notes"), "");
    const homeOf = ({ id }) => taskHome(gateway.dataDir, owner, id);
    const files = [mine, other].flatMap((each) => [join(each.cwd, "a.txt"), join(homeOf(each), "installed")]);
    const look = [...files, join(workspace, "notes")]
      .map((file) => `! cat ${file} > /dev/null 2>&1 || echo ${file}`)
      .join("\n");
    await mine.upload("look", look);
    expect(await mine.shell(look)).toBe(`${files[0]}\n${files[1]}\n`);
    expect((await mine.verify()).output).toBe(`${files[0]}\n${files[1]}\n`);

    const elsewhere = folderWith({});
    await mine.shell(`rm ~/.agent; ln -s ${elsewhere} ~/.agent; touch ~/.hooks`);
    await client.call("session/close", { sessionId: mine.id });
    await client.load(mine.id);
    expect(await mine.shell("cat ~/.agent/settings; [ ! -e ~/.hooks ]")).toBe("asks");
    expect(readdirSync(elsewhere)).toEqual([]);

    await client.call("session/close", { sessionId: mine.id });
    renameSync(mine.cwd, `${mine.cwd}.moved`);
    symlinkSync(other.cwd, mine.cwd);
    await client.load(mine.id);
    await expect(client.prompt(mine.id, "hello")).rejects.toThrow(/replaced by a link/);
  });

  test("only a repository's own setup sees what it has downloaded", async () => {
    const { gateway, open, repositories } = await withRepository({
      sandbox,
      auth: TEAM,
      app: {
        setup:
          'mkdir -p "$PIP_CACHE_DIR"; echo private > "$PIP_CACHE_DIR/url"; echo "$PIP_CACHE_DIR" > place',
      },
    });
    const file = `${(await open()).read("place").trim()}/url`;
    expect(readFileSync(file, "utf8")).toBe("private\n");
    const look = `! cat ${file}`;
    const others = { plain: { verify: look }, other: { setup: look, verify: look } };
    for (const [name, keys] of Object.entries(others))
      repositories[name] = { ...repositories.app, setup: undefined, ...keys };
    await gateway.reload({ sandbox, auth: TEAM, repositories });
    for (const repository of Object.keys(others))
      expect(await (await open({ repository })).verify()).toMatchObject({ exitCode: 0 });
  });

  test("a file in the workspace that is named like an agent's subcommand shows a task nothing more", async () => {
    const { gateway, open } = await withRepository({
      sandbox,
      agents: { scripted: scripted({ args: [...scripted().args, "acp"] }) },
    });
    const file = join(gateway.workspace, "acp");
    writeFileSync(file, "seen");
    expect(await (await open()).shell(`cat ${file} 2> /dev/null || echo hidden`)).toBe("hidden\n");
  });

  test("a lone user's task finds their login, grants and git settings from its own home", async () => {
    const folder = folderWith({
      "home/.agent/login": "login",
      "home/.granted": "granted",
      "home/.private": "private",
      "home/.gitconfig": "[user]\nname = Owner\nemail = owner@example.com\n",
    });
    const { open } = await withRepository({
      sandbox,
      start: (config) => serve(config, { folder }),
      agents: { scripted: scripted({ home: { login: [".agent"] }, sandbox: { read: ["~/.granted"] } }) },
      app: { setup: 'cat ~/.granted > ~/installed; [ -z "$XDG_CACHE_HOME" ]' },
    });
    const session = await open();
    const look =
      "cat ~/installed ~/.agent/login; ! cat ~/.private; git config user.name; touch ~/.agent/saved";
    expect(await session.shell(look)).toBe("grantedloginOwner\n");
    expect(readdirSync(join(folder, "home/.agent"))).toEqual(["login", "saved"]);
    expect(existsSync(join(folder, "home/installed"))).toBe(false);
  });

  test.skipIf(ENGINE)(
    "a lone user's task keeps their Rust toolchain, unless setup installs another",
    async () => {
      const folder = folderWith({ "home/.rustup/name": "usual" });
      const tools = folderWith({});
      writeFileSync(join(tools, "rustup"), '#!/bin/sh\ncat "${RUSTUP_HOME:-$HOME/.rustup}/name"', {
        mode: 0o755,
      });
      const { gateway, open, repositories } = await withRepository({
        sandbox,
        start: (config) => serve(config, { folder }),
        app: { env: { PATH: `${tools}:$PATH` }, setup: "true" },
      });
      expect(await (await open()).shell("rustup")).toBe("usual");
      const setup = "rm ~/.rustup; mkdir ~/.rustup; printf own > ~/.rustup/name";
      await gateway.reload({ sandbox, repositories: { app: { ...repositories.app, setup } } });
      expect(await (await open()).shell("rustup")).toBe("own");
    },
  );

  test("an agent that is installed in the workspace still starts for a task", async () => {
    const folder = folderWith({ "workspace/agent.mjs": `import ${JSON.stringify(scripted().args[0])};` });
    const { gateway, open } = await withRepository({
      sandbox,
      start: (config) => serve(config, { folder }),
      agents: { scripted: scripted({ args: ["agent.mjs", ...scripted().args] }) },
    });
    expect(await (await open()).shell("cat src/b.txt")).toBe("bee\n");
    expect(gateway.stderr).toMatch(/sees the whole workspace, since its agent needs .*agent.mjs/);
  });

  test("on an open network, each task and each verify has its own servers on one port", async () => {
    const port = await freePort();
    const { open } = await withRepository({
      sandbox,
      files: FILES,
      app: { start: serverOn(port), verify: `node ask.cjs ${port}` },
    });
    const [first, second] = [await open(), await open()];
    const ids = [await first.shell(`node ask.cjs ${port}`), await second.shell(`node ask.cjs ${port}`)];
    ids.push((await first.verify()).output);
    expect(ids).toEqual(Array(3).fill(expect.stringMatching(/^0\.\d+$/)));
    expect(new Set(ids).size).toBe(3);
    await first.shell("git fetch --quiet");
  });

  test("a task that is past its repository's memory is stopped with the key to raise, and goes on", async () => {
    const hog = `exec node -e 'globalThis.held = Buffer.alloc(600 * 2 ** 20, 1); setTimeout(() => {}, 60000)'`;
    const { open } = await withRepository({
      sandbox,
      timeouts: { sweep: "200ms" },
      agents: { scripted: scripted({ limits: { memory: "2GB" } }) },
      app: { limits: { memory: "300MB" }, verify: hog },
    });
    const session = await open();
    const answer = await session.json("/verify", { method: "POST" });
    expect(answer.verify?.output ?? answer.detail).toMatch(/300 MB.*raise repositories.app.limits.memory/);
    expect(await session.shell("echo on")).toBe("on\n");
  });
}

describeUnderEachSandbox((sandbox) => {
  everywhere(sandbox);
  confined(sandbox);
});

describe.skipIf(ENGINE)("with no sandbox", () => {
  everywhere("off");

  test("a reload replaces only the workers of the repository that changed, and one that is gone leaves its tasks", async () => {
    const { gateway, client, open, repositories } = await withRepository({
      app: { env: { MODE: "old" }, setup: "true" },
    });
    const { app } = repositories;
    await gateway.reload({ repositories: { app, web: app } });
    const ids = [(await open()).id, (await open({ repository: "web" })).id, await client.newSession()];
    const reports = () => Promise.all(ids.map((id) => report(client, id)));
    const before = await reports();
    expect(before.map(({ env }) => env.MODE)).toEqual(["old", "old", undefined]);
    expect(before[0].env.HOME).toBe(join(gateway.root, "home"));

    await gateway.reload({
      repositories: { app: { ...app, env: { MODE: "new" } }, web: { ...app, setupEnv: { A: "b" } } },
    });
    const after = await reports();
    expect(after.map(({ pid }, index) => pid === before[index].pid)).toEqual([false, true, true]);
    expect(after[0].env.MODE).toBe("new");

    await gateway.reload({ repositories: { web: { ...app, users: ["nobody"] } } });
    expect((await reports()).map(({ env }) => env.MODE)).toEqual([undefined, undefined, undefined]);
  });

  test("an agent starts with its own Node, and its commands get the project's", async () => {
    const folder = folderWith({});
    const [agent] = scripted().args;
    writeFileSync(join(folder, "agent"), `#!/usr/bin/env node\nimport(${JSON.stringify(agent)});`, {
      mode: 0o755,
    });
    writeFileSync(join(folder, "node"), "#!/bin/sh\necho the project\n", { mode: 0o755 });
    const { open } = await withRepository({
      agents: { scripted: { command: join(folder, "agent"), pool: { warm: 0 } } },
      app: { env: { PATH: `${folder}:$PATH` }, verify: "node" },
    });
    const session = await open();
    expect([await session.shell("node"), (await session.verify()).output]).toEqual([
      "the project\n",
      "the project\n",
    ]);
  });

  test("a task takes no ordinary spare, and its fork gets a worker of its own", async () => {
    const { gateway, client, open } = await withRepository({
      agents: { scripted: scripted({ pool: { warm: 1, sessionsPerProcess: 4 } }) },
      app: { env: { MODE: "task" } },
    });
    await until(async () => expect((await statusOf(gateway)).pool.processes).toBeGreaterThan(0));
    const source = await open();
    await client.prompt(source.id, "remember the milk");
    const fork = sessionOn(
      gateway,
      client,
      await client.call("session/fork", { sessionId: source.id, cwd: "/", mcpServers: [] }),
    );
    const ids = [source.id, fork.id, await client.newSession()];
    const reports = await Promise.all(ids.map((id) => report(client, id)));
    expect(reports.map(({ env }) => env.MODE)).toEqual(["task", "task", undefined]);
    expect(new Set(reports.map(({ pid }) => pid)).size).toBe(3);
    expect(JSON.stringify(reports[1].prompts)).toContain("remember the milk");
  });

  test("a task's spare is the first to make room, and a user who opens only tasks gets no other", async () => {
    const starts = join(folderWith({}), "starts");
    const config = (env) => ({
      timeouts: { sweep: "50ms" },
      agents: { scripted: scripted({ env: { STARTS: starts, ...env }, pool: { warm: 1, maxProcesses: 4 } }) },
    });
    const { gateway, open, remote, ...first } = await withRepository({ ...config({}), app: { warm: 1 } });
    const repositories = { ...first.repositories, cold: { url: remote.url, token: remote.token, warm: 0 } };
    await gateway.reload({ ...config({}), repositories });
    const folderOf = (pid) => (existsSync(`/proc/${pid}/cwd`) ? readlinkSync(`/proc/${pid}/cwd`) : []);
    const running = () => readFileSync(starts, "utf8").trim().split("\n").flatMap(folderOf).sort();
    const { workspace } = gateway;
    // The worker that has answered `initialize`, and a spare.
    await until(() => expect(running()).toEqual([workspace, workspace]));
    const { cwd } = await open();
    await until(() => expect(running()).toHaveLength(4));
    // The pool is full, and no spare suits this task.
    const cold = await open({ repository: "cold" });
    expect(running()).toEqual([workspace, workspace, cwd, cold.cwd].sort());

    await gateway.reload({ ...config({ CHANGED: "1" }), repositories });
    const taken = [cwd, cold.cwd].map((folder) => basename(folder)).join("|");
    await until(() =>
      expect(running()).toEqual([expect.stringMatching(`${workspace}/.checkouts/(?!${taken})`)]),
    );
    expect((await statusOf(gateway)).pool.spares).toBe(1);
  });

  test("too many processes stop a task, and a cancel ends a start that hangs", async () => {
    const { gateway, client, open, repositories } = await withRepository({
      timeouts: { sweep: "100ms" },
      app: { limits: { processes: 40 } },
    });
    const session = await open();
    await expect(session.shell("for each in $(seq 50); do sleep 100 & done; wait")).rejects.toMatchObject({
      message: expect.stringContaining("repositories.app.limits.processes"),
      data: { limit: "processes" },
    });
    await gateway.reload({ repositories: { app: { ...repositories.app, start: "sleep 100" } } });
    const turn = client.prompt(session.id, "hello");
    await until(() => expect(progressOf(client).at(-1).step).toBe("start"));
    await client.acp.cancel({ sessionId: session.id });
    expect((await turn).stopReason).toBe("cancelled");
    await noTaskRuns(gateway);
  });

  test("two hosts for one port are refused, a port that is taken is named, and start gets a warning", async () => {
    const { port } = await namedServer("");
    const forward = (host) => ({ forward: { [port]: `${host}:1` } });
    const { gateway, open, repositories } = await withRepository({
      start: serve,
      app: { ...forward("127.0.0.1"), start: "true" },
    });
    await until(() => expect(gateway.stderr).toMatch(/repositories.app.start meet on their ports/));
    await expect(open()).rejects.toThrow(`choose another for repositories.app.forward.${port}`);
    const web = { ...repositories.app, ...forward("localhost") };
    expect((await gateway.reload({ repositories: { ...repositories, web } })).reason).toMatch(
      /"app" and "web" forward port/,
    );
  });
});
