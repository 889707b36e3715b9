import { connect } from "node:net";
import { execa } from "execa";
import { spawn } from "node-pty";
import { expect, onTestFinished } from "vitest";
import { CLI, until } from "../gateway.ts";

/* `acp-gateway shell` and `forward` as real processes, until the test ends. */

function variablesFor({ url, token }) {
  return { PATH: process.env.PATH, ACP_GATEWAY_URL: url, ...(token && { ACP_GATEWAY_TOKEN: token }) };
}

/** A failure does not reject. `said` waits for a text on stdout or stderr, and gives all of that so far. */
export function startCommand(gateway, args, options = {}) {
  const env = variablesFor(gateway);
  const child = execa(process.execPath, [CLI, ...args], { env, extendEnv: false, reject: false, ...options });
  onTestFinished(() => void child.kill("SIGKILL"));
  const { add, holds } = transcript();
  for (const pipe of [child.stdout, child.stderr]) pipe.on("data", add);
  return { child, said: holds };
}

/** Pipes these commands into a shell, and gives its result. */
export function inShell(gateway, id, input) {
  return startCommand(gateway, ["shell", id], { input }).child;
}

/** A piped shell that stays open. */
export async function openShell(gateway, id) {
  const shell = startCommand(gateway, ["shell", id]);
  shell.child.stdin.write("echo is open\n");
  await shell.said("is open");
  return shell;
}

/**
 * A forward from any free port. `dial` opens a connection through it, and does not wait for that:
 * the forward's reset can come first, and then belongs to whoever reads the socket.
 */
export async function openForward(gateway, id, remote) {
  const forward = startCommand(gateway, ["forward", id, `0:${remote}`]);
  const port = Number(/127\.0\.0\.1:(\d+)/.exec(await forward.said("Forwarding"))[1]);
  const dial = () => {
    const socket = connect({ port, host: "127.0.0.1", allowHalfOpen: true });
    onTestFinished(() => void socket.destroy());
    return socket.on("error", () => {});
  };
  return { ...forward, port, dial };
}

/** Runs a line of sh on a terminal, in which "$@" is `acp-gateway shell ID`. */
export function onTerminal(gateway, id, line = 'exec "$@"') {
  // node-pty can drop the last output of a program that exits, so sh stays until the test ends.
  const args = ["-c", `${line}; read -r _`, "sh", process.execPath, CLI, "shell", id];
  const terminal = spawn("/bin/sh", args, { env: variablesFor(gateway), cols: 100, rows: 30 });
  onTestFinished(() => terminal.kill("SIGKILL"));
  const { add, holds } = transcript();
  terminal.onData(add);
  return { terminal, shows: holds };
}

function transcript() {
  let all = "";
  return {
    add(chunk) {
      all += chunk;
    },
    async holds(text) {
      await until(() => expect(all).toMatch(text));
      return all;
    },
  };
}

const SERVER = `
  const server = require("net").createServer({ allowHalfOpen: true }, (socket) => {
    socket.on("error", () => {}).pipe(socket, { end: false });
    socket.on("end", () => socket.end("bye"));
  });
  server.listen(0, "127.0.0.1", () => console.log("port", server.address().port, "."));`;

/** Starts a server in the session, from a shell that stays open. It echoes, and says "bye" after its client's end. */
export async function echoServerIn(gateway, id) {
  const shell = await openShell(gateway, id);
  shell.child.stdin.write(`node -e '${SERVER}'\n`);
  return { shell, port: Number(/port (\d+)/.exec(await shell.said(/port \d+ \./))[1]) };
}
