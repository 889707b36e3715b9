import { posix } from "node:path";
import { pathToFileURL } from "node:url";
import { isObject } from "../../src/rpc/message.ts";

/** The fields in which ACP names a file. A tool's raw input and output are the agent's own text. */
const PATH_FIELDS = new Set(["path", "cwd", "uri"]);
const OPAQUE_FIELDS = new Set(["rawInput", "rawOutput", "_meta"]);

type Prefixes = [from: string, to: string][];

/** Respells the paths in messages, between the editor's folder and the remote one that stands for it. */
export class Folders {
  private readonly outward: Prefixes;

  constructor(local: string, remote: string) {
    this.outward = [
      [local.replace(/[/\\]$/, ""), remote],
      [pathToFileURL(local).href.replace(/\/$/, ""), pathToFileURL(remote, { windows: false }).href],
    ];
  }

  toRemote<T>(message: T): T {
    return respell(message, this.outward) as T;
  }

  toLocal<T>(message: T): T {
    const inward: Prefixes = this.outward.map(([local, remote]) => [remote, local]);
    return respell(message, inward) as T;
  }
}

function respell(value: unknown, prefixes: Prefixes, field = ""): unknown {
  if (typeof value === "string") return PATH_FIELDS.has(field) ? moved(value, prefixes) : value;
  if (Array.isArray(value)) return value.map((item) => respell(item, prefixes));
  if (!isObject(value) || OPAQUE_FIELDS.has(field)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, respell(part, prefixes, key)]));
}

function moved(path: string, prefixes: Prefixes): string {
  const [from, to] =
    prefixes.find(([prefix]) => path.startsWith(prefix) && /^([/\\]|$)/.test(path.slice(prefix.length))) ??
    [];
  if (from === undefined) return path;
  const rest = path.slice(from.length).replaceAll("\\", posix.sep);
  return to + rest;
}
