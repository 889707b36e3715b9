#!/bin/sh
// 2>/dev/null; exec "${ACP_GATEWAY_NODE:-node}" "$0" "$@"
// The shell reads only the line above, which starts the gateway's Node. In a task, the one on PATH is the project's.
/*
 * Codex's ACP adapter starts this in place of Codex, because the preset names it in CODEX_PATH.
 *
 * In every mode the adapter picks an approval policy under which Codex runs commands unasked, and no setting
 * overrides that. This starts the real Codex, and changes the policy in the adapter's requests to `untrusted`.
 * The adapter also trusts every session's folder, whose .codex can start programs. This takes that trust back.
 * Where the gateway makes the model calls, it also has the whole process use the gateway's address.
 */
import { spawn } from "node:child_process";
import { readFileSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { pipeline } from "node:stream";

const ASKING = { approvalPolicy: "untrusted" };
const OPENS_THREAD = ["thread/start", "thread/resume", "thread/fork"];

const [program, ...args] = [...findCodex(), ...process.argv.slice(2)];
const isServer = args.includes("app-server");
if (isServer && process.env.CODEX_KEY_IS_STAND_IN)
  args.push(...gatewaySettings().flatMap((each) => ["-c", each]));
// Debian's /etc/profile would replace the task's PATH, or the image's. Only a container has the gateway's Node there.
const hasOwnPath = process.env.ACP_GATEWAY_REPOSITORY || process.execPath.startsWith("/.acp-gateway/");
if (isServer && hasOwnPath) args.push("-c", "allow_login_shell=false");
// By default, a turn starts without the tools of an MCP server that takes over a second to answer.
if (isServer) args.push("-c", "mcp_optional_startup_grace_ms=10000");
const codex = spawn(program, args, { stdio: isServer ? ["pipe", "pipe", "inherit"] : "inherit" });

codex.on("error", ({ message }) => {
  console.error(`Codex cannot start (${message}). Set REAL_CODEX_PATH in the agent's env to its program.`);
  process.exit(127);
});
codex.on("close", (code) => process.stdout.write("", () => process.exit(code ?? 1)));
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => codex.kill(signal));

if (isServer) {
  // A pipe breaks only when one side has gone, which its exit reports.
  pipeline(process.stdin, eachLine(withAsking), codex.stdin, () => {});
  pipeline(codex.stdout, eachLine(withDecline), process.stdout, () => {});
}

/** The adapter gives CODEX_CONFIG to its sessions, and not to the threads that it starts for their titles. */
function gatewaySettings() {
  const { openai_base_url, model_providers = {} } = JSON.parse(process.env.CODEX_CONFIG ?? "{}");
  const quote = JSON.stringify;
  const providers = Object.entries(model_providers)
    .filter(([, { base_url }]) => /^http:\/\/127\.0\.0\.1:\d+$/.test(base_url))
    .map(
      ([id, { base_url, name }]) =>
        `${quote(id)}={base_url=${quote(base_url)}${name ? `,name=${quote(name)}` : ""}}`,
    );
  return [
    // A stand-in that it saved in a lone user's home would be used again, when its worker is gone.
    'cli_auth_credentials_store="ephemeral"',
    openai_base_url ? `openai_base_url=${quote(openai_base_url)}` : `model_providers={${providers}}`,
  ];
}

/** Not with readline, which also ends a line at the Unicode separators that JSON leaves as they are. */
function eachLine(change) {
  return async function* (stream) {
    let rest = "";
    for await (const text of stream.setEncoding("utf8")) {
      const lines = text.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      if (lines.length > 0) yield `${lines.map((line) => line && change(line)).join("\n")}\n`;
    }
  };
}

function withAsking(line) {
  const message = JSON.parse(line);
  const withParams = (more) => JSON.stringify({ ...message, params: { ...message.params, ...more } });
  // Goals and reviews take these from the thread. A review never asks, so it must not be able to write.
  if (OPENS_THREAD.includes(message.method))
    return withParams({ ...ASKING, sandbox: "read-only", config: withoutTrust(message.params) });
  // Any other turn is in a mode that the operator has allowed to skip asking.
  return message.params?.sandboxPolicy?.type === "readOnly" ? withParams(ASKING) : line;
}

/** A lone user's own settings may trust a folder above, such as the top of the repository. */
function withoutTrust({ cwd, config }) {
  if (process.env.CODEX_TRUST_WORKSPACE === "true") return config;
  const folders = [cwd ?? process.cwd(), ...Object.keys(config?.projects ?? {})].flatMap(upFrom);
  const projects = Object.fromEntries(folders.map((folder) => [folder, { trust_level: "untrusted" }]));
  return { ...config, projects };
}

function upFrom(folder) {
  const parent = path.dirname(folder);
  return parent === folder ? [folder] : [folder, ...upFrom(parent)];
}

/** The only refusal that Codex offers ends the turn. With this one the model is told, and goes on. */
function withDecline(line) {
  if (!line.includes('"item/commandExecution/requestApproval"')) return line;
  const message = JSON.parse(line);
  const decisions = message.params?.availableDecisions;
  if (!decisions || decisions.includes("decline")) return line;
  decisions.unshift("decline");
  return JSON.stringify(message);
}

/** The Codex that was installed with the adapter. */
function findCodex() {
  if (process.env.REAL_CODEX_PATH) return [process.env.REAL_CODEX_PATH];
  const onPath = (process.env.PATH ?? "")
    .split(path.delimiter)
    .map((folder) => path.join(folder, "codex-acp"));
  for (const adapter of [...parentScript(), ...onPath]) {
    try {
      return [process.execPath, createRequire(realpathSync(adapter)).resolve("@openai/codex/bin/codex.js")];
    } catch {}
  }
  return ["codex"];
}

function parentScript() {
  try {
    return readFileSync(`/proc/${process.ppid}/cmdline`, "utf8").split("\0").slice(1, 2);
  } catch {
    return [];
  }
}
