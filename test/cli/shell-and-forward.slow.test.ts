import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { withRepository } from "../support/checkouts.ts";
import {
  echoServerIn,
  inShell,
  onTerminal,
  openForward,
  openShell,
  startCommand,
} from "../support/clients/channels.ts";
import { connect, report, script } from "../support/clients/client.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { describeUnderEachSandbox } from "../support/sandboxes.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { freePort } from "../support/system-programs.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

const MB = 2 ** 20;

async function withSession(gateway, token = gateway.token) {
  const client = await connect(gateway, { token });
  return { gateway, client, id: await client.newSession(), as: { url: gateway.url, token } };
}

async function awake(gateway, token = gateway.token) {
  return (await (await gateway.fetch("/v2/agents", { token })).json()).agents[0].pool.sessions;
}

/** Writes until the other end has taken nothing for a second, and gives how much it took. */
async function fill(stream, limit) {
  let bytes = 0;
  for (; bytes < limit; bytes += MB) {
    if (stream.write(Buffer.alloc(MB, "\n"))) continue;
    if (!(await once(stream, "drain", { signal: AbortSignal.timeout(1000) }).catch(() => false))) break;
  }
  return bytes;
}

function inAnEnvironment(sandbox) {
  const policy = { shell: true, network: sandbox === "off" ? "open" : "deny" };

  test("a piped shell wakes the session, has its folder and no credential, and passes on all output and its status", async () => {
    const env = { ACCOUNT: "the agent's login", OTHER_TOKEN: "the agent's token", COLOUR: "green" };
    const agents = { scripted: scripted({ env, credentials: ["ACCOUNT"] }) };
    const { gateway, client, id } = await withSession(await sharedGateway({ sandbox, policy, agents }));
    await client.call("session/close", { sessionId: id });
    expect(await awake(gateway)).toBe(0);

    const commands = 'pwd; echo "[$(env | grep -e ACCOUNT -e OTHER_TOKEN)] $COLOUR"; echo oops >&2; exit 7';
    expect(await inShell(gateway, id, commands)).toMatchObject({
      stdout: `${gateway.workspace}\n[] green`,
      stderr: "oops",
      exitCode: 7,
    });
    // It ends at the end of its input, although a job still holds its output.
    const long = `node -e 'setInterval(() => {}, 1000)' &\nnode -e 'console.log("x".repeat(${5 * MB}))'`;
    const { stdout, exitCode } = await inShell(gateway, id, long);
    expect([stdout.length, exitCode]).toEqual([5 * MB, 0]);
  });

  test("a terminal follows the window, takes Ctrl+C, and is restored afterwards", async () => {
    const { gateway, id } = await withSession(await sharedGateway({ sandbox, policy }));
    const line = 'before=$(stty -g); "$@"; echo "status $?"; [ "$before" = "$(stty -g)" ] && echo restored';
    const { terminal, shows } = onTerminal(gateway, id, line);
    await shows(/[$#] $/);
    terminal.write(
      `node -e 'const { stdout } = process; const say = () => console.log("size", stdout.columns + "x" + stdout.rows); say(); stdout.on("resize", say); process.stdin.resume()'\r`,
    );
    await shows("size 100x30");
    terminal.resize(120, 40);
    await shows("size 120x40");
    terminal.write("\x03");
    await shows(/\^C.*[$#] $/s);
    terminal.write("stty -onlcr; printf 'up\\ndown'; exit 3\r");
    await shows("up\x1bDdown");
    await shows(/status 3\s+restored/);
  });

  test("closing a terminal ends what runs in its foreground", async () => {
    const { gateway, id } = await withSession(await sharedGateway({ sandbox, policy }));
    const { terminal, shows } = onTerminal(gateway, id);
    await shows(/[$#] $/);
    terminal.write(`node -e 'console.log("pid", process.pid + "."); setInterval(() => {}, 1000)'\r`);
    const [, pid] = /pid (\d+)\./.exec(await shows(/pid \d+\./));
    const isAlive = async () => (await inShell(gateway, id, `kill -0 ${pid}`)).exitCode === 0;
    expect(await isAlive()).toBe(true);
    terminal.kill("SIGKILL");
    await until(async () => expect(await isAlive()).toBe(false));
  });

  test("a forward carries bytes both ways, half-closes, holds back a writer, and says when nothing listens", async () => {
    const { gateway, id } = await withSession(await sharedGateway({ sandbox, policy }));
    const server = await echoServerIn(gateway, id);
    const forward = await openForward(gateway, id, server.port);
    const stuck = forward.dial();
    // Nobody reads the echo, so only the buffers on the way can fill.
    expect(await fill(stuck, 256 * MB)).toBeLessThan(128 * MB);

    const sent = randomBytes(3 * MB);
    const echoes = await Promise.all([1, 2, 3].map(() => buffer(forward.dial().end(sent))));
    for (const echo of echoes) expect(echo.equals(Buffer.concat([sent, Buffer.from("bye")]))).toBe(true);

    stuck.destroy();
    server.shell.child.kill();
    const isReset = () => expect(text(forward.dial().end())).rejects.toThrow("ECONNRESET");
    // The first may have met the server as it died.
    await until(isReset);
    await isReset();
    await forward.said(`Nothing listens on port ${server.port}`);
    forward.child.kill("SIGINT");
    expect((await forward.child).exitCode).toBe(0);
  });

  test("without policy.shell, a user reaches the ports of their own loopback and no others", async () => {
    const gateway = await sharedUsers({ sandbox, policy: { network: policy.network } });
    const { id, as } = await withSession(gateway, "owner");
    const refusalAt = async (port) => (await startCommand(as, ["forward", id, `0:${port}`]).child).stderr;
    expect(await inShell(as, id, "true")).toMatchObject({
      stderr: expect.stringContaining("policy.shell: true"),
      exitCode: 255,
    });
    const { port } = new URL(gateway.url);
    if (sandbox === "off") {
      expect(await refusalAt(port)).toContain("is the gateway's own");
      expect(await refusalAt(3000)).toContain("no network of its own");
    } else {
      expect(await refusalAt(24681)).toContain("is the gateway's own");
      const forward = await openForward(as, id, port);
      forward.dial();
      await forward.said("Nothing listens");
    }
    const { records } = await gateway.audit("owner", { decision: "deny" });
    expect(records.at(-1)).toMatchObject({ event: "shell", rule: "policy.shell", sessionId: id });
  });

  test("a shell finds a task's start done, and a port that leads out needs policy.shell", async () => {
    const port = await freePort();
    const app = { start: 'echo started > "$TMPDIR/mark"', forward: { [port]: "db.test:5432" } };
    const { gateway, client, open, repositories } = await withRepository({ sandbox, policy, app });
    const { id, cwd } = await open();
    await client.call("session/close", { sessionId: id });
    expect((await inShell(gateway, id, 'pwd; cat "$TMPDIR/mark"')).stdout).toBe(`${cwd}\nstarted`);
    const forward = await openForward(gateway, id, port);
    await gateway.reload({ sandbox, repositories, policy: { ...policy, shell: false } });
    expect((await forward.child).stderr).toContain("needs policy.shell: true");
  });

  test("a worker that dies ends both, with its reason", async () => {
    const { gateway, client, id } = await withSession(await sharedGateway({ sandbox, policy }));
    const open = [await openShell(gateway, id), await openForward(gateway, id, 3000)];
    await expect(client.prompt(id, script(["exit", 9]))).rejects.toThrow();
    for (const { child } of open) expect((await child).stderr).toContain("exited with status 9");
  });
}

describe("with no sandbox", () => inAnEnvironment("off"));
describeUnderEachSandbox(inAnEnvironment);

test("a forward with no connection keeps its session awake, even in a full pool, and only until it ends", async () => {
  const agents = { scripted: scripted({ env: { RESTORE: "load" }, pool: { maxProcesses: 1 } }) };
  const { gateway, client, id } = await withSession(await sharedGateway({ agents }));
  const forward = await openForward(gateway, id, 3000);
  await gateway.reload({ agents, timeouts: { idle: "300ms", queue: "1s" } });
  const { pid } = await report(client, id);
  await expect(client.newSession()).rejects.toMatchObject({ data: { code: "pool_exhausted" } });
  expect((await report(client, id)).pid).toBe(pid);
  forward.child.kill();
  await until(async () => expect(await awake(gateway)).toBe(0));
});

test("only the owner gets in, until the token is revoked, the policy changes or the session goes", async () => {
  const config = { auth: { tokens: TOKENS }, policy: { shell: true } };
  const gateway = await sharedUsers(config);
  const { id, as } = await withSession(gateway, "owner");
  for (const token of ["stranger", "ops"])
    for (const args of [
      ["shell", id],
      ["forward", id, "0:3000"],
    ])
      expect((await startCommand({ ...as, token }, args).child).stderr).toContain(
        "You have no session with this id",
      );
  const reasonsAfter = async (change, who = as) => {
    const open = await Promise.all([openShell(who, id), openForward(who, id, 3000)]);
    await change();
    const [shell, forward] = await Promise.all(open.map(({ child }) => child));
    expect([shell.exitCode, forward.exitCode]).toEqual([255, 1]);
    return [shell.stderr, forward.stderr];
  };
  const both = (text) => [expect.stringContaining(text), expect.stringContaining(text)];
  const newToken = async (json) => (await gateway.fetch("/v2/tokens", { token: "owner", json })).json();

  const { token, id: tokenId } = await newToken({ name: "laptop" });
  const revoke = () => gateway.fetch(`/v2/tokens/${tokenId}`, { token: "owner", method: "DELETE" });
  expect(await reasonsAfter(revoke, { ...as, token })).toEqual(both("Your token was revoked"));
  const { records } = await until(async () => {
    const page = await gateway.audit("owner", { event: "shell" });
    expect(page.records).toHaveLength(2);
    return page;
  });
  expect(records.map(({ subject }) => subject)).toMatchObject([
    { action: "closed", reason: "token_expired" },
    { action: "opened" },
  ]);

  const brief = await newToken({ name: "brief", expiresIn: "10s" });
  expect(await reasonsAfter(() => {}, { ...as, token: brief.token })).toEqual(both("Your token has expired"));
  expect(await reasonsAfter(() => gateway.reload({ ...config, policy: {} }))).toEqual(
    both("policy.shell: true"),
  );
  await gateway.reload(config);
  const agents = { scripted: scripted({ env: { NEW: "1" } }) };
  expect(await reasonsAfter(() => gateway.reload({ ...config, agents }))).toEqual(both("is being replaced"));
  const remove = () => gateway.fetch(`/v2/sessions/${id}`, { token: "owner", method: "DELETE" });
  expect(await reasonsAfter(remove)).toEqual(both("The session was deleted"));
});

test("a drain does not wait for a shell, and a gateway that dies is reported as lost", async () => {
  const { gateway, id } = await withSession(await serve({ timeouts: { drain: "10m" } }));
  const shell = await openShell(gateway, id);
  await gateway.restart();
  expect((await shell.child).stderr).toContain("The gateway is shutting down");
  const forward = await openForward(gateway, id, 3000);
  await gateway.stop("SIGKILL");
  expect(await forward.child).toMatchObject({
    stderr: "The connection to the gateway was lost.",
    exitCode: 1,
  });
  expect((await inShell(gateway, id, "true")).stderr).toContain("cannot be reached");
});

test("a pause in a shell's last output does not cut it off", async () => {
  const { gateway, id } = await withSession(await sharedGateway());
  expect((await inShell(gateway, id, "(sleep 0.5; echo late) &")).stdout).toBe("late");
});

test("forward names a bad port and a local port that is taken", async () => {
  const { gateway, id } = await withSession(await sharedGateway());
  const errorOf = async (ports) => (await startCommand(gateway, ["forward", id, ports]).child).stderr;
  for (const ports of ["0", "70000:80", "web"])
    expect(await errorOf(ports)).toContain("Give a port from 1 to 65535");
  const { port } = await openForward(gateway, id, 3000);
  expect(await errorOf(`${port}:3000`)).toContain(`The local port ${port} is taken`);
  expect(await errorOf(`${new URL(gateway.url).port}:3000`)).toContain("is the gateway's");
});

test("a shell has the task's variables, and its edits between turns outlast an undo and a verify", async () => {
  const app = { env: { STAGE: "test" }, verify: "cat mine.txt" };
  const { gateway, open } = await withRepository({ app });
  const session = await open();
  await session.shell("echo agent > theirs.txt");
  expect((await inShell(gateway, session.id, 'echo "$STAGE" > mine.txt')).exitCode).toBe(0);
  await session.shell("echo again >> theirs.txt");
  expect(await session.verify()).toMatchObject({ exitCode: 0, output: expect.stringContaining("test") });
  await session.undo({ turn: 1 });
  expect(existsSync(join(session.cwd, "theirs.txt"))).toBe(false);
  expect(await session.changed()).toEqual(["added mine.txt"]);
});
