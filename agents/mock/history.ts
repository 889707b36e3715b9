import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { RequestError, type SessionInfo, type SessionUpdate } from "@agentclientprotocol/sdk";
import type { Settings } from "./settings.ts";

/** One line of a session's file. A later line's keys replace an earlier one's, and turns add up. */
export interface Entry {
  cwd?: string;
  title?: string;
  settings?: Settings;
  turn?: SessionUpdate[];
}

export interface History extends Omit<Entry, "turn"> {
  turns: SessionUpdate[][];
}

const STATE = process.env.XDG_STATE_HOME || join(homedir(), ".local", "state");
const FOLDER = process.env.MOCK_AGENT_HOME || join(STATE, "acp-mock-agent");

export function startHistory(sessionId: string, entry: Entry): void {
  mkdirSync(FOLDER, { recursive: true, mode: 0o700 });
  save(sessionId, entry);
}

export function save(sessionId: string, entry: Entry): void {
  // The newline comes first, so that a line cut short by a kill does not spoil the next.
  appendFileSync(fileOf(sessionId), `\n${JSON.stringify(entry)}`);
}

export function readHistory(sessionId: string): History {
  if (!/^[\w-]+$/.test(sessionId) || !existsSync(fileOf(sessionId)))
    throw RequestError.resourceNotFound(sessionId);
  const history: History = { turns: [] };
  for (const { turn, ...rest } of readFileSync(fileOf(sessionId), "utf8").split("\n").map(parseEntry)) {
    Object.assign(history, rest);
    if (turn) history.turns.push(turn);
  }
  return history;
}

/** Newest first. */
export function listSaved(): SessionInfo[] {
  const files = existsSync(FOLDER) ? readdirSync(FOLDER).filter((file) => file.endsWith(".jsonl")) : [];
  const sessions = files.map((file) => {
    const sessionId = basename(file, ".jsonl");
    const { cwd = "/", title } = readHistory(sessionId);
    return { sessionId, cwd, title, updatedAt: statSync(fileOf(sessionId)).mtime.toISOString() };
  });
  return sessions.sort((a, b) => b.updatedAt.localeCompare(a.updatedAt));
}

function fileOf(sessionId: string): string {
  return join(FOLDER, `${sessionId}.jsonl`);
}

function parseEntry(line: string): Entry {
  try {
    return JSON.parse(line);
  } catch {
    return {};
  }
}
