import {
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import fs from "node:fs/promises";
import { expect, test } from "vitest";
import { replaceBuiltin } from "../support/builtins.ts";
import { folderWith } from "../support/folder.ts";
import { until } from "../support/gateway.ts";
import { gatewayEnv, hostWith } from "../support/host.ts";
import { describeUnder, describeUnderEachSandbox } from "../support/sandboxes.ts";

const FILES = {
  ".agent/settings.json": "theirs",
  ".agent/notes.md": "notes",
  ".agent/hooks/start": "hook",
  ".agent/login.json": "first",
  ".agent/keys.json": '{"a":1}',
};
const own = {
  env: { AGENT_HOME: "{home}/own/.agent" },
  settings: [".agent/settings.json", ".agent/*.md", ".agent/hooks", ".agent/plugins", ".agent/sessions"],
  logins: [{ file: ".agent/login.json" }, { file: ".agent/keys.json", fixedKeys: true }],
};

async function loneHost(sandbox, settingsIn = (_home) => ({})) {
  const home = folderWith(FILES);
  gatewayEnv({ HOME: home });
  const agent = { home: { login: [".agent/sessions"], loginReadOnly: [".agent"], own } };
  const host = await hostWith({ sandbox, auth: {}, agent, ...settingsIn(home) });
  return {
    host,
    real: (name) => `${home}/.agent/${name}`,
    read: (name) => readFileSync(`${home}/.agent/${name}`, "utf8"),
    run: (script) => host.run(`cd "$AGENT_HOME"; ${script}`),
  };
}

/** Fails a call in one folder as a mount would, since making one takes root. */
function refuse(name, code, folder) {
  replaceBuiltin(fs, name, async (real, file, ...rest) => {
    if (String(file).startsWith(folder)) throw Object.assign(new Error(code), { code });
    return real(file, ...rest);
  });
}

describeUnderEachSandbox((sandbox) => {
  test("a lone user's agent has their settings, and what it changes lasts for no other run", async () => {
    const { run, read, real } = await loneHost(sandbox);
    const show = "cat settings.json *.md hooks/* plugins/*";
    expect((await run(show)).stdout).toBe("theirsnoteshook");
    const change = `mkdir plugins; for file in settings.json more.md hooks/start hooks/new plugins/new sessions/one
      do echo changed > $file; done`;
    await run(`${change}; cd ~/.agent; ${change}`);

    for (const [name, content] of Object.entries(FILES)) expect(read(`../${name}`)).toBe(content);
    expect(["more.md", "hooks/new", "plugins"].map(real).filter(existsSync)).toEqual([]);
    expect(readdirSync(real("sessions"))).toEqual(["one"]);
    expect((await run(show)).stdout).toBe("theirsnoteshook");
  });

  test("a login that either side renews or ends reaches the other, while the worker runs", async () => {
    const { run, read, real } = await loneHost(sandbox);
    const { launch } = await run("echo -n renamed > draft; mv draft login.json");
    const copy = `${launch.env.AGENT_HOME}/login.json`;
    await until(() => expect(read("login.json")).toBe("renamed"));
    await run("echo -n rewritten > login.json");
    await until(() => expect(read("login.json")).toBe("rewritten"));
    writeFileSync(real("login.json"), "by the user");
    await until(() => expect(readFileSync(copy, "utf8")).toBe("by the user"));
    rmSync(real("login.json"));
    await until(() => expect(existsSync(copy)).toBe(false));
    await run("echo -n signed in > login.json");
    await until(() => expect(read("login.json")).toBe("signed in"));
    await (await run("rm login.json")).launch.dispose();
    expect(existsSync(real("login.json"))).toBe(false);
  });

  test("a renewal that a crash cut off is saved at the next start, and an erased home signs nobody out", async () => {
    const { host, run, read } = await loneHost(sandbox);
    const first = await host.prepare();
    await first.dispose();
    writeFileSync(`${first.env.AGENT_HOME}/login.json`, "renewed");
    const second = await host.prepare();
    expect(read("login.json")).toBe("renewed");
    rmSync(`${host.root}/data/homes`, { recursive: true });
    await second.dispose();
    expect((await run("cat login.json")).stdout).toBe("renewed");
  });

  test("a login with fixed keys is renewed, and gains no entry", async () => {
    const { run, read } = await loneHost(sandbox);
    for (const content of ['{"a":2}', '{"a":3,"b":1}'])
      await (await run(`echo -n '${content}' > keys.json`)).launch.dispose();
    expect(read("keys.json")).toBe('{"a":2}');
  });

  test("no link that an agent can make is followed to copy a file", async () => {
    const { host, run, read, real } = await loneHost(sandbox);
    const config = `${host.root}/gateway.yaml`;
    const { launch } = await run(`ln -sf ${config} login.json; ln -s ${config} "$OLDPWD/planted"`);
    await launch.dispose();
    expect(read("login.json")).toBe("first");
    symlinkSync(`${launch.cwd}/planted`, real("linked.md"));
    expect((await run("cat linked.md login.json")).stdout).toBe("first");
  });
});

describeUnder("bubblewrap", (sandbox) => {
  /** A gateway on this data folder knows only what is in it, as after a restart. */
  async function startOn(dataDir) {
    const host = await hostWith({ sandbox, auth: {}, agent: { home: { own } }, dataDir });
    const launch = await host.prepare();
    await launch.dispose();
    return readFileSync(`${launch.env.AGENT_HOME}/login.json`, "utf8");
  }

  test("an old copy of a login replaces no later one, whatever the files' times", async () => {
    const { host, read, real } = await loneHost(sandbox);
    await (await host.prepare()).dispose();
    writeFileSync(real("login.json"), "another account");
    utimesSync(real("login.json"), 1, 1);
    const restored = folderWith();
    cpSync(`${host.root}/data/homes`, `${restored}/homes`, { recursive: true });
    expect([await startOn(restored), read("login.json")]).toEqual(["another account", "another account"]);
  });

  test("a renewal that a crash cut off is saved by the next gateway", async () => {
    const { host, read } = await loneHost(sandbox);
    const launch = await host.prepare();
    await launch.dispose();
    writeFileSync(`${launch.env.AGENT_HOME}/login.json`, "renewed");
    const moved = folderWith();
    cpSync(`${host.root}/data/homes`, `${moved}/homes`, { recursive: true });
    expect([await startOn(moved), read("login.json")]).toEqual(["renewed", "renewed"]);
  });

  test("half a login, as a kill or a full disk leaves it, does not replace the whole one", async () => {
    const { run, read, real } = await loneHost(sandbox);
    writeFileSync(real("login.json"), '{"token":"whole"}');
    await (await run(`echo -n '{"token":"ha' > login.json`)).launch.dispose();
    expect(read("login.json")).toBe('{"token":"whole"}');
    expect((await run("cat login.json")).stdout).toBe('{"token":"whole"}');
  });

  test("a mirror that is emptied under a running worker signs nobody out", async () => {
    const { run, read } = await loneHost(sandbox);
    await (await run("rm -rf ./*")).launch.dispose();
    expect(read("login.json")).toBe("first");
  });

  test("a real login that the gateway cannot read is neither a sign-out nor replaced", async () => {
    const { run, read, real } = await loneHost(sandbox);
    const large = "x".repeat(2 ** 21);
    writeFileSync(real("login.json"), large);
    await (await run("echo -n other > login.json")).launch.dispose();
    expect(read("login.json") === large).toBe(true);
  });

  test("a real login that is mounted by itself is renewed in place, and a read-only one stops no worker", async () => {
    const { run, read, real } = await loneHost(sandbox);
    refuse("rename", "EBUSY", real(""));
    await (await run("echo -n renewed > login.json")).launch.dispose();
    expect(read("login.json")).toBe("renewed");
    expect(readdirSync(real("")).filter((name) => name.startsWith("."))).toEqual([]);
    refuse("writeFile", "EROFS", real(""));
    await (await run("echo -n again > login.json")).launch.dispose();
    expect([(await run("cat login.json")).stdout, read("login.json")]).toEqual(["again", "renewed"]);
  });

  test("where the workspace is the home, no login is saved through a link that leads nowhere yet", async () => {
    const { host, run, real } = await loneHost(sandbox, (workspace) => ({ workspace }));
    const outside = `${host.root}/outside/file`;
    rmSync(real("login.json"));
    symlinkSync(outside, real("login.json"));
    const { launch, stdout } = await run("echo -n decoy > login.json; cat login.json");
    await launch.dispose();
    expect([stdout, existsSync(outside)]).toEqual(["decoy", false]);
  });
});
