import { createRequire } from "node:module";
import path from "node:path";
import { packageRoot } from "../../package.ts";

export const GUEST_MAIN = path.join(packageRoot, "dist/src/environments/guest/main.js");

/** What the guest must be able to read, besides Node. */
export const GUEST_FILES = [
  path.join(packageRoot, "dist"),
  path.join(packageRoot, "package.json"),
  path.dirname(createRequire(import.meta.url).resolve("node-pty/package.json")),
];
