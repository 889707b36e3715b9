// biome-ignore-all lint/suspicious/noTemplateCurlyInString: npm uses the same notation
import { chmodSync, mkdirSync, symlinkSync } from "node:fs";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { ENGINE } from "../support/engines/engine.ts";
import { folderWith } from "../support/folder.ts";
import { gatewayEnv, hostWith } from "../support/host.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { systemProgram } from "../support/system-programs.ts";

const python = systemProgram("python3", ["/usr/bin"]);
const hasCompiler = systemProgram("make") && systemProgram("cc");

/** Gives the gateway a home with these files. Those that start with `#!` are programs. */
function homeWith(files, links = {}) {
  const home = folderWith(files);
  for (const [name, text] of Object.entries(files))
    if (text.startsWith("#!")) chmodSync(`${home}/${name}`, 0o755);
  for (const [name, target] of Object.entries(links)) {
    mkdirSync(dirname(`${home}/${name}`), { recursive: true });
    symlinkSync(target, `${home}/${name}`);
  }
  gatewayEnv({ HOME: home, RUSTUP_HOME: "" });
  return home;
}

describeUnderEachSandbox((sandbox) => {
  // In a container the tools are the image's, and not this machine's.
  const onThisMachine = test.skipIf(ENGINE);

  onThisMachine(
    "a lone user's npm keeps their registry, and gets their token only if the config grants it",
    async () => {
      const settings = [
        "registry=https://login:canary@npm.example.com/",
        "cafile=~/company.crt",
        "//npm.example.com/:_authToken=canary",
        "//other.example.com/:_authToken=${NPM_TOKEN}",
      ];
      const home = homeWith({ ".npmrc": settings.join("\n"), "company.crt": "" });
      const host = await hostWith({ sandbox, auth: {} });
      const { stdout } = await host.run(`npm config get registry; cat ~/.npmrc
      grep -rh 'canary\\|NPM_TOKEN' "$TMPDIR/.settings"`);
      expect(stdout.split("\n")).toEqual(["https://npm.example.com/", settings[3]]);
      expect(await host.can("read", [`${home}/company.crt`])).toHaveLength(1);

      const granted = await hostWith({ sandbox, auth: {}, agent: { sandbox: { read: ["~/.npmrc"] } } });
      expect((await granted.run('cat "$(npm config get userconfig)"')).stdout).toBe(settings.join("\n"));
    },
  );

  test("a lone user's Cargo settings are readable unless they hold a token", async () => {
    for (const [text, count] of [
      ["[build]\njobs = 1", 1],
      ['[registry]\ntoken = "canary"', 0],
    ]) {
      const home = homeWith({ ".cargo/config.toml": text });
      const host = await hostWith({ sandbox, auth: {} });
      expect(await host.can("read", [`${home}/.cargo/config.toml`])).toHaveLength(count);
    }
  });

  onThisMachine(
    "programs on PATH find their own files, as installers lay them out, and no keys",
    async () => {
      const printing = (file) => `#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/${file}"`;
      const keys = { ".cargo/credentials.toml": "", ".local/share/keyrings/login": "", "code/tool/data": "" };
      const home = homeWith(
        {
          ".manager/shims/shimmed": printing("../versions/1/text"),
          ".manager/versions/1/text": "shim ",
          ".npm-global/lib/node_modules/tool/main": printing("text"),
          ".npm-global/lib/node_modules/tool/text": "npm ",
          ".local/share/pipx/venvs/tool/bin/main": printing("../lib/text"),
          ".local/share/pipx/venvs/tool/lib/text": "pipx ",
          ".cargo/bin/rustup": '#!/bin/sh\ncat "${RUSTUP_HOME:-$HOME/.rustup}/text"',
          ".rustup/text": "rustup",
          "code/tool/main.js": "#!/bin/sh",
          "code/tool/package.json": "{}",
          ...keys,
        },
        {
          ".npm-global/bin/from-npm": "../lib/node_modules/tool/main",
          ".local/bin/from-pipx": "../share/pipx/venvs/tool/bin/main",
          ".local/bin/from-checkout": "../../code/tool/main.js",
        },
      );
      const folders = [".manager/shims", ".npm-global/bin", ".local/bin", ".cargo/bin"];
      gatewayEnv({ PATH: [...folders.map((folder) => `${home}/${folder}`), process.env.PATH].join(":") });
      const host = await hostWith({ sandbox });
      expect((await host.run("shimmed; from-npm; from-pipx; rustup")).stdout).toBe("shim npm pipx rustup");
      const paths = Object.keys(keys).map((name) => `${home}/${name}`);
      expect(await host.can("read", paths)).toEqual([]);
    },
  );

  test.runIf(python && hasCompiler && !ENGINE)("make, cc and a Python virtual environment work", async () => {
    homeWith({ ".config/pip/pip.conf": "[global]\ntimeout = 77\n" });
    const files = { "workspaces/owner/main.c": 'int puts(const char*); int main() { puts("built"); }' };
    const { run } = await hostWith({ sandbox, auth: {}, files });
    const { stdout } = await run(`make -s main && ./main
      ${python} -m venv .venv && .venv/bin/pip config list | grep -F global.timeout`);
    expect(stdout).toBe("built\nglobal.timeout='77'");
  });
});
