import { existsSync } from "node:fs";
import path from "node:path";
import type { AgentConfig } from "../config/agent-schema.ts";
import type { SessionGate } from "../policy/session-gate.ts";
import { ignore } from "../rpc/waiting.ts";
import { openFile } from "./files.ts";

/** For all of a session's files together. */
const MAX_BYTES = 64 * 1024;
const MAX_DEPTH = 16;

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
      const text = (real && (await readStart(real).catch(ignore))) || "";
      if (seen.has(text)) continue;
      seen.add(text);
      if (own.includes(name) || room <= 0) continue;
      const bytes = Buffer.from(text);
      const kept = bytes.length > room ? `${bytes.subarray(0, room)}\n[The rest is in the file.]` : text;
      room -= bytes.length;
      sections.push(`Instructions from ${path.relative(cwd, file)}:\n\n${kept}`);
    }
  }
  return sections;
}

/** From the top of its repository. Outside one, only the folder itself. */
function foldersDownTo(cwd: string): string[] {
  const folders: string[] = [];
  for (let folder = cwd; folders.length < MAX_DEPTH; folder = path.dirname(folder)) {
    folders.unshift(folder);
    if (existsSync(path.join(folder, ".git"))) return folders;
  }
  return [cwd];
}

async function readStart(file: string): Promise<string> {
  await using handle = await openFile(file);
  const { buffer, bytesRead } = await handle.read(Buffer.alloc(MAX_BYTES + 1024), { position: 0 });
  // Windows PowerShell saves UTF-16. The decoder drops the byte order mark.
  const decoder = new TextDecoder(buffer[0] === 0xff && buffer[1] === 0xfe ? "utf-16le" : "utf-8");
  return decoder.decode(buffer.subarray(0, bytesRead)).replaceAll("\r\n", "\n").trim();
}
