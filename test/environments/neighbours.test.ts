import { once } from "node:events";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import fs from "node:fs/promises";
import { createConnection, createServer } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { chooseBackend } from "../../src/environments/backends.ts";
import { callerCheck } from "../../src/environments/local/processes/callers.ts";
import { replaceBuiltin } from "../support/builtins.ts";
import { checkoutClient, withRepository } from "../support/checkouts.ts";
import { connect, script } from "../support/clients/client.ts";
import { ENGINE, NODE } from "../support/engines/engine.ts";
import { folderWith } from "../support/folder.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { hostWith } from "../support/host.ts";
import { describeUnder } from "../support/sandboxes.ts";
import { freePort } from "../support/system-programs.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

/** Takes back the tests' usual `sandbox: off`. */
const DEFAULTS = { sandbox: undefined };

const node = (code) => `${NODE} -e '${code}'`;

async function shellOf(gateway, token) {
  const client = await connect(gateway, { token });
  const sessionId = await client.newSession();
  return async (command) => (await client.prompt(sessionId, script(["shell", command]))).text;
}

/** A `verify` that serves its checkout on a fixed port, and passes if what it gets from there is its own file. */
function verifyOn(port) {
  return node(`
    const own = fs.readFileSync("a.txt", "utf8");
    http.createServer((_, response) => response.end(own)).on("error", () => {}).listen(${port}, "127.0.0.1");
    setTimeout(async () => {
      const served = await (await fetch("http://127.0.0.1:${port}")).text();
      setTimeout(() => process.exit(served === own ? 0 : 1), 700);
    }, 300);`);
}

async function verifyAtOnce(sessions) {
  for (const session of sessions) await session.upload("a.txt", session.id);
  return (await Promise.all(sessions.map((session) => session.verify()))).map(({ exitCode }) => exitCode);
}

describeUnder("bubblewrap", (sandbox) => {
  const settings = ENGINE ? { sandbox } : DEFAULTS;

  describe("with several users and nothing else set", () => {
    test("an agent reaches its own server on loopback, and not another user's", async () => {
      const gateway = await sharedUsers(settings);
      const [owner, stranger] = [await shellOf(gateway, "owner"), await shellOf(gateway, "stranger")];
      const port = await freePort();
      const server = node(`http.createServer((_, response) => response.end("private")).listen(${port})`);
      const get = `curl --silent http://127.0.0.1:${port} || echo unreachable`;

      await owner(`${server} > /dev/null 2>&1 &`);
      await until(async () => expect(await owner(get)).toBe("private"));
      expect(await stranger(get)).toBe("unreachable\n");
      expect(await stranger(`curl --silent --noproxy '' http://127.0.0.1:${port}`)).toContain(
        "not a public address",
      );
    });

    test("an agent can neither signal the gateway nor change the mode of another user's file", async () => {
      const gateway = await sharedUsers(settings);
      await (await shellOf(gateway, "owner"))("touch decoy; chmod 600 decoy");
      const decoy = join(gateway.workspaceOf("owner"), "decoy");

      const stranger = await shellOf(gateway, "stranger");
      expect(await stranger(`kill -0 ${gateway.pid} || echo no; chmod 666 ${decoy} || echo no`)).toBe(
        "no\nno\n",
      );
      expect(statSync(decoy).mode & 0o777).toBe(0o600);
    });

    test("verify commands that use one port each judge their own files", async () => {
      const app = { verify: verifyOn(await freePort()) };
      const { gateway, open } = await withRepository({ ...settings, auth: { tokens: TOKENS }, app });
      const stranger = await checkoutClient(gateway, "stranger");
      expect(await verifyAtOnce([await open(), await open(), await stranger.open()])).toEqual([0, 0, 0]);
    });
  });
});

describe("with several users and no bubblewrap", () => {
  const withoutBubblewrap = () => {
    const folder = scratch();
    writeFileSync(join(folder, "bwrap"), '#!/bin/sh\necho "No permissions" >&2; exit 1', { mode: 0o755 });
    return { env: { PATH: `${folder}:${process.env.PATH}` } };
  };

  test.each([
    ["tokens", { tokens: TOKENS }],
    ["an issuer", { oidc: { issuer: "https://login.example.test", audience: "gateway" } }],
  ])("a gateway with %s does not start, and names the choices", async (_, auth) => {
    await expect(serve({ ...DEFAULTS, auth }, withoutBubblewrap())).rejects.toThrow(
      /only bubblewrap keeps their agents apart.*No permissions.*"sandbox: landlock".*"sandbox: off"/s,
    );
  });

  test("a reload that adds a second user is refused", async () => {
    const gateway = await serve({ ...DEFAULTS, auth: { tokens: [TOKENS[0]] } }, withoutBubblewrap());
    const { reason } = await gateway.reload({ ...DEFAULTS, auth: { tokens: TOKENS } });
    expect(reason).toContain("only bubblewrap");
    expect((await gateway.fetch("/v2/sessions", { token: "stranger" })).status).toBe(401);
  });
});

test.each([
  [{}, "open"],
  [{ auth: { tokens: [TOKENS[0]] } }, "open"],
  [{ auth: { tokens: TOKENS } }, "allow"],
  [{ auth: { tokens: TOKENS }, sandbox: "landlock" }, "allow"],
  [{ auth: { tokens: TOKENS }, sandbox: "off" }, "open"],
  [{ auth: { tokens: TOKENS }, policy: { network: "open" } }, "open"],
])("the network of %j is %s", (config, network) => {
  const file = join(folderWith({ "gateway.yaml": JSON.stringify(config) }), "gateway.yaml");
  expect(loadConfig({ file }).policy.network).toBe(network);
});

describeUnder("landlock", (sandbox) => {
  test("an agent's signal opens no debugger in the gateway, which would run any code outside the sandbox", async () => {
    const gateway = await serve({ sandbox });
    const shell = await shellOf(gateway);
    expect(await shell(`kill -USR1 ${gateway.pid}; echo sent`)).toBe("sent\n");
    await gateway.stop();
    expect(gateway.stderr).not.toMatch(/debugger|inspector/i);
  });

  test("a team gets the weaker settings that it writes, and is told where its users then meet", async () => {
    const { launcher, warnings } = await hostWith({ sandbox, policy: { network: "open" } });
    expect(launcher).toMatchObject({ sandbox, backend: { isolatesNetwork: false } });
    expect(warnings).toEqual([
      expect.stringContaining("can stop another's programs"),
      expect.stringContaining("reaches the servers that another's has started"),
    ]);
  });
});

describe("with one user and nothing set", () => {
  test("verify commands that use one port each judge their own files", async () => {
    const { open } = await withRepository({ ...DEFAULTS, app: { verify: verifyOn(await freePort()) } });
    expect(await verifyAtOnce([await open(), await open()])).toEqual([0, 0]);
  });

  test.runIf(process.platform === "linux").each([undefined, "off"])(
    "a gateway with no token refuses its own agents, and serves its user (sandbox: %s)",
    async (sandbox) => {
      const gateway = await serve({ sandbox });
      const shell = await shellOf(gateway);
      const { port } = new URL(gateway.url);
      const curl = (url) => `curl --silent --output /dev/null --write-out '%{http_code} ' ${url}`;
      const upgrade = "-H 'connection: upgrade' -H 'upgrade: websocket' -H 'sec-websocket-version: 13'";
      const calls = [
        curl(`${gateway.url}/v2/approvals`),
        curl(`--globoff http://[::ffff:127.0.0.1]:${port}/v2/approvals -H 'host: localhost'`),
        curl(
          `--max-time 5 ${upgrade} -H 'sec-websocket-key: ${btoa("sixteen letters!")}' ${gateway.url}/acp`,
        ),
        `env -i setsid --wait ${curl(`${gateway.url}/v2/approvals`)}`,
      ];
      expect(await shell(calls.join("; "))).toBe("403 ".repeat(calls.length));
      expect(await shell(`curl --silent ${gateway.url}/v2/audit`)).toContain(
        "may not call the gateway that runs it",
      );
      await shell(`(sleep 0.2; ${curl(`${gateway.url}/v2/approvals`)} > status) > /dev/null 2>&1 &`);
      await until(() => expect(readFileSync(join(gateway.workspace, "status"), "utf8")).toBe("403 "));
      expect((await gateway.fetch("/v2/approvals")).status).toBe(200);
    },
  );

  test.runIf(process.platform === "linux")(
    "it refuses a verify command too, which an agent can change",
    async () => {
      const { open, gateway } = await withRepository({
        ...DEFAULTS,
        start: serve,
        app: { verify: "sh check.sh" },
      });
      const session = await open();
      await session.upload("check.sh", `curl --silent ${gateway.url}/v2/approvals`);
      expect((await session.verify()).output).toContain("may not call the gateway that runs it");
    },
  );

  test.runIf(process.platform === "linux")(
    "an agent's request is refused also if it does not wait for the answer",
    async () => {
      const gateway = await serve(DEFAULTS);
      const client = await connect(gateway);
      const [kept, working] = [await client.newSession(), await client.newSession()];
      const request = `DELETE /v2/sessions/${kept} HTTP/1.1\\r\\nhost: localhost\\r\\n\\r\\n`;
      const send = (leave) =>
        node(
          `const socket = net.connect(${new URL(gateway.url).port}, "127.0.0.1"); socket.write("${request}", () => socket.${leave}())`,
        );
      await client.prompt(working, script(["shell", `${send("destroy")}; ${send("resetAndDestroy")}`]));
      // A new connection is looked into after those before it.
      const { stdout } = await execa("curl", ["--silent", "--fail", `${gateway.url}/v2/sessions`]);
      expect(stdout).toContain(kept);
    },
  );
});

test.runIf(process.platform === "linux")(
  "a caller that resets while the kernel lists its sockets is not taken for another machine",
  async () => {
    const server = createServer().listen(0, "127.0.0.1");
    onTestFinished(() => void server.close());
    await once(server, "listening");
    const caller = createConnection(server.address().port, "127.0.0.1");
    const [[accepted]] = await Promise.all([once(server, "connection"), once(caller, "connect")]);
    const ownRow = new RegExp(`^ *\\d+: \\w+:${caller.localPort.toString(16).toUpperCase()} .*\n`, "gm");
    replaceBuiltin(fs, "readFile", async (real, file, ...rest) => {
      const content = await real(file, ...rest);
      if (file !== "/proc/net/tcp" || caller.destroyed) return content;
      caller.resetAndDestroy();
      await once(accepted, "error");
      return content.replace(ownRow, "");
    });
    const environment = await (await chooseBackend("off")).backend.open({ cwd: "/", variables: {} });
    expect(await callerCheck(() => [environment])(accepted)).toBe(true);
  },
);
