import { existsSync } from "node:fs";
import path from "node:path";
import { ignore } from "../../async/waiting.ts";
import type { AgentConfig } from "../../config/agent-schema.ts";
import { ancestors } from "../../files/programs.ts";
import type { SessionGate } from "../../policy/session-gate.ts";
import { openFile } from "../files/files.ts";

/** For all of a session's files together. */
const MAX_BYTES = 64 * 1024;
const MAX_DEPTH = 16;
const CUT = "[The rest is in the file.]";

/** A repository's instruction files, outermost first, less what the agent reads by itself. Each text comes once. */
export async function readInstructionFiles(
  { send, own }: AgentConfig["instructionFiles"],
  cwd: string,
  gate: Pick<SessionGate, "allowedFile">,
): Promise<string[]> {
  if (send.length === 0) return [];
  const seen = new Set<string>([""]);
  const sections: string[] = [];
  let room = MAX_BYTES;
  for (const folder of foldersDownTo(cwd)) {
    for (const name of [...own, ...send]) {
      const file = path.join(folder, name);
      // It may be a link, and lead to a secret or out of the workspace.
      const real = existsSync(file) && gate.allowedFile(file);
      const { text = "", isWhole } = (real && (await readStart(real).catch(ignore))) || {};
      if (seen.has(text)) continue;
      seen.add(text);
      if (own.includes(name)) continue;
      const { read, written } = new TextEncoder().encodeInto(text, new Uint8Array(room));
      const kept = isWhole && read === text.length ? text : `${text.slice(0, read)}\n${CUT}`.trimStart();
      room -= written;
      sections.push(`Instructions from ${path.relative(cwd, file)}:\n\n${kept}`);
    }
  }
  return sections;
}

/** From the top of its repository. Outside one, only the folder itself. */
function foldersDownTo(cwd: string): string[] {
  const folders = [cwd, ...ancestors(cwd)].slice(0, MAX_DEPTH);
  const top = folders.findIndex((folder) => existsSync(path.join(folder, ".git")));
  return folders.slice(0, Math.max(top, 0) + 1).reverse();
}

async function readStart(file: string): Promise<{ text: string; isWhole: boolean }> {
  await using handle = await openFile(file);
  // A CRLF becomes one byte, so twice as many may fit.
  const { buffer, bytesRead } = await handle.read(Buffer.alloc(2 * MAX_BYTES + 1), { position: 0 });
  const isWhole = bytesRead < buffer.length;
  const text = new TextDecoder().decode(buffer.subarray(0, bytesRead), { stream: !isWhole });
  return { text: text.replaceAll("\r\n", "\n").trim(), isWhole };
}
